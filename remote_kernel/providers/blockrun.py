"""BlockRun: a sandbox bought for a fixed lifetime, then commands of 32 strings of 2,000 characters."""

import base64
import json
import math
import re
from dataclasses import dataclass

from ..errors import ProviderError, RemoteError, UsageError
from ..jobs import Completed, Job
from ..payment.call import Call, Response
from ..runner import envelope
from .base import Provider, arguments, as_json, exit_error, stdin_text

STRING, STRINGS = 2000, 29  # what is left after `python`, `-c` and a program
CHUNK_BYTES = STRING * STRINGS * 4 // 5  # under base85
FLAT_SECONDS, MAX_LIFETIME = 300, 86_400
_FEE = 1_000
# The flat price up to 300 s, and the hourly rate beyond it
RATES = {
    "": (11_000, 100_000),
    "T4": (51_000, 1_500_000),
    "L4": (81_000, 2_000_000),
    "A10G": (101_000, 2_500_000),
    "A100": (201_000, 4_000_000),
    "H100": (401_000, 8_000_000),
}
_PATH = "/api/v1/modal/sandbox/"
# `exec` has no stdin, environment or working directory, so a few lines supply them.
_STARTER = """import json,os,subprocess,sys,tempfile
head,_,text=''.join(sys.argv[1:]).partition('\\n');command,length,env,folder=json.loads(head)
if folder:folder=('/workspace' if os.access('/workspace',os.W_OK) else '/tmp')+'/sandbox-'+folder
with tempfile.TemporaryDirectory() as here:
 open(here+'/main','w',encoding='utf-8').write(text[:length]);os.makedirs(folder or here,exist_ok=True)
 command[:1]=[sys.executable if command[0]=='python' else command[0],here+'/main']
 done=subprocess.run(command,input=text[length:].encode(),cwd=folder or here,env=dict(os.environ,**env))
sys.exit(done.returncode if done.returncode>=0 else 128-done.returncode)"""


@dataclass
class _Created:
    sandbox_id: str


@dataclass
class _Reply:
    stdout: str | None
    stderr: str | None = None
    returncode: int | None = None
    exit_code: int | None = None  # the catalogue card's word for it


class BlockRun(Provider):
    name = "blockrun"
    price = 2_000
    python, packages, network = "3.11", "any, with pip", True
    languages = dict.fromkeys(("python", "bash", "sh"))
    default_seconds, max_seconds = 53, 53  # of one `exec`; a resident interpreter outlasts it
    memory = 1_024_000_000
    request_bytes = 44_000
    reply_bytes = 5_000_000  # no limit is published, and more could not be sent back within the default caps

    def runner_job(self, cargo: bytes, seconds: float, seeded: bool) -> Job:
        program = envelope.one_shot_program("__import__('base64').b85decode(sys.stdin.read())")
        return Job(program, stdin=base64.b85encode(cargo), env={"PYTHONHASHSEED": "0"}, timeout=seconds)

    def request(self, jobs: list[Job], sandbox_id: str = "", folder_token: str = "") -> Call:
        (job,) = jobs
        self._refuse(job, compiler_options="execbox")
        head = json.dumps([[job.lang, *arguments(job)], len(job.source), job.env, folder_token])
        text = f"{head}\n{job.source}{stdin_text(job)}"
        if "\0" in text:
            raise UsageError("blockrun cannot take a NUL character in a source or its stdin. Use sandboxd.")
        step = STRING if max(text) <= "\uffff" else STRING // 2  # JavaScript counts an emoji as two
        self._check_size("The source with its stdin", len(text), step * STRINGS)
        return self.execute(sandbox_id, _STARTER, text, job.timeout or self.default_seconds, step)

    def execute(self, sandbox_id: str, program: str, text: str, seconds: float, step: int = STRING) -> Call:
        command = ["python", "-c", program, *(text[at : at + step] for at in range(0, len(text), step))]
        body = {"sandbox_id": sandbox_id, "command": command, "timeout": min(60, math.ceil(seconds))}
        return Call(self.name, _PATH + "exec", as_json(body), self.price, seconds)

    def read(self, response: Response, jobs: list[Job]) -> list[Completed]:
        reply = self._parse(response, _Reply)
        code = reply.exit_code if reply.returncode is None else reply.returncode
        error = exit_error(code, jobs[0].timeout or self.default_seconds if jobs else 60, timeout_code=-1)
        if code == 127 and re.search("python.*(not found|No such file)", reply.stderr or ""):
            error = RemoteError("NoPythonError", "There is no Python in blockrun's sandbox. Use another provider.")
        return [Completed(reply.stdout or "", reply.stderr or "", code, error)]

    def create(self, lifetime: int, gpu: str = "") -> Call:
        flat, hourly = RATES[gpu]
        price = flat if lifetime <= FLAT_SECONDS else math.ceil(hourly * lifetime / 3600) + _FEE
        # The most that is allowed costs no more than the least.
        machine = {"gpu": gpu, "cpu": 8, "memory": 32_768} if gpu else {"cpu": 1, "memory": 1024}
        body = as_json({"timeout": lifetime, **machine})
        return Call(
            self.name, _PATH + "create", body, price, seconds=15, terms=body.decode(), patience=150
        )  # its gateway waits 120 s

    def lifetime_of(self, create: Call) -> int:
        return int(json.loads(create.body)["timeout"])

    def read_created(self, response: Response) -> str:
        sandbox_id = self._parse(response, _Created).sandbox_id
        if not re.fullmatch("[!-~]{1,200}", sandbox_id):
            raise self.unexpected("a strange sandbox_id", response.body)
        return sandbox_id


def is_unknown_sandbox(error: ProviderError) -> bool:
    """Whether a refusal proves that the sandbox is gone, and so that the command did not run."""
    words = "not.?found|unknown|expired|terminated|finished|no such|not running|invalid.sandbox|Bad Request"
    return error.status in (404, 410) or (
        error.status in (400, 403, 409, 422) and bool(re.search(words, error.body, re.IGNORECASE))
    )
