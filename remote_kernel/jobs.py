"""A program for a provider to run as it is, and what came of it."""

from dataclasses import dataclass, field
from typing import Any

from .errors import RemoteError, expect


@dataclass(frozen=True)
class Job:
    source: str
    lang: str = "python"
    stdin: str | bytes | None = None
    args: str = ""
    compiler_options: str = ""
    env: dict[str, str] = field(default_factory=dict)
    timeout: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "lang", str(self.lang))  # execbox's ids are numbers
        expect(
            self,
            source=str,
            stdin=str | bytes | None,
            args=str,
            compiler_options=str,
            env=dict,
            timeout=float | int | None,
        )


@dataclass(frozen=True)
class RunnerJob(Job):
    """Starts our runner, whose reply may be left in files."""


@dataclass
class Completed:
    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    error: RemoteError | None = None
    bundles: list[dict[str, Any]] = field(default_factory=list)
    spilled: bytes = b""
    ran: bool = True
