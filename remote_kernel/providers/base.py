"""What every provider states about itself, and the two translations it makes."""

import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import RemoteError, TooLargeError, UnexpectedReplyError, UsageError, excerpt
from ..jobs import Completed, Job
from ..payment.call import Call, Response
from ..units import size

_ALIASES = {
    **dict.fromkeys(("py", "python3"), "python"),
    **dict.fromkeys(("js", "node", "nodejs", "node.js"), "javascript"),
    **dict.fromkeys(("cpp", "cxx"), "c++"),
    "ts": "typescript",
    "shell": "sh",
    "golang": "go",
    "csharp": "c#",
    "rs": "rust",
    "rb": "ruby",
    "sqlite": "sql",
}


def canonical(language: str) -> str:
    name = str(language).strip().lower()
    return _ALIASES.get(name, name)


class Provider(ABC):
    """Each session has a copy of its own, whose limits it lowers as refusals teach it the real ones."""

    name: str
    price: int  # list price of a call
    python: str
    packages: str
    network: bool | None  # None: not known
    closed = False
    languages: Mapping[str, Any]

    default_seconds: float  # a cell's allowance; below the maximum, so that cells can share a call
    max_seconds: float
    grace = 5.0  # after the allowance, for saving the variables
    margin = 2.0  # after the grace, for starting and answering
    cpu_share = 1e6  # CPU seconds allowed for each second of wall time
    memory = 512_000_000
    request_bytes: int  # of cargo
    reply_bytes: int
    stdout_bytes = 10**9  # of a reply; a longer one is left in files, or read in parts
    window = float("inf")  # the longest run that its payment window allows
    spill_files: tuple[str, ...] = ()
    spill_bytes = 0
    jobs_per_call = 1
    calls_in_flight = 4

    @abstractmethod
    def runner_job(self, cargo: bytes, seconds: float, seeded: bool) -> Job:
        """The job that starts our runner on `cargo`. If `seeded`, strings must hash as on every other call."""

    @abstractmethod
    def request(self, jobs: list[Job], sandbox_id: str = "") -> Call:
        """The call for up to `jobs_per_call` jobs. Refuses what the provider could not run."""

    @abstractmethod
    def read(self, response: Response, jobs: list[Job]) -> list[Completed]:
        pass

    @property
    def safe_request_bytes(self) -> int:
        """To fill with what is not strictly needed. A refusal shows only that the real limit is somewhere below."""
        was_lowered = self.request_bytes < type(self).request_bytes
        return self.request_bytes // 2 if was_lowered else self.request_bytes

    @property
    def one_reply_bytes(self) -> int:
        """What a single call can bring back."""
        return self.reply_bytes if self.spill_files else min(self.reply_bytes, self.stdout_bytes)

    def shared_seconds(self, allowance: float) -> float:
        """How long a call may run cells, given the first one's allowance."""
        return self.max_seconds

    def find_language(self, language: str, fetch: Callable[[str], Response]) -> str | None:
        """What to put in `Job.lang` for this language, if the provider has it."""
        return language if language in self.languages else None

    def _refuse(self, job: Job, **alternatives: str) -> None:
        for option, others in alternatives.items():
            if getattr(job, option):
                raise UsageError(f"{self.name} has no --{option.replace('_', '-')} for this job. Use {others}.")

    def _check_size(self, what: str, length: int, limit: int) -> None:
        if length > limit:
            from . import advice_for_size

            advice = advice_for_size(length, self.name)
            raise TooLargeError(f"{what} is {size(length)}, but {self.name} takes {size(limit)}. {advice}")

    def _parse(self, response: Response, shape: Any) -> Any:
        from pydantic import ValidationError

        from .replies import adapter

        try:
            return adapter(shape).validate_json(response.body)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            where = excerpt(".".join(map(str, problem["loc"])), 60) if problem["loc"] else "the reply"
            raise self.unexpected(f"{where}: {problem['msg']}", response.body) from None

    def unexpected(self, problem: str, received: str | bytes) -> UnexpectedReplyError:
        return UnexpectedReplyError(
            f"{self.name} sent a reply of an unexpected shape ({problem}): {excerpt(received)}. "
            "Please report it, with the output of `sandbox-kernel doctor --paid`."
        )


def as_json(body: Any) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


def stdin_text(job: Job) -> str:
    try:
        return job.stdin.decode() if isinstance(job.stdin, bytes) else job.stdin or ""
    except UnicodeDecodeError:
        raise UsageError("This provider takes only text as stdin. Encode the bytes, as base64 say.") from None


def arguments(job: Job) -> list[str]:
    try:
        return shlex.split(job.args)
    except ValueError as error:
        raise UsageError(f"--args cannot be split into words: {error}.") from None


def exit_error(code: int | None, seconds: float | None, timeout_code: int | None = None) -> RemoteError | None:
    if code and code == timeout_code:
        return RemoteError("TimeLimitError", f"The program was stopped after {seconds:g} s. Give a longer --timeout.")
    if code in (137, -9):
        return RemoteError("KilledError", "The sandbox killed the program, at its limit on time, memory or output.")
    return RemoteError("ExitError", f"The program exited with code {code}.") if code else None
