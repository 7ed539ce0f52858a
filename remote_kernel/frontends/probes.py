"""Paid experiments that settle what no source says about a provider. Each reports what it saw."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from .. import variables
from ..cells import Cell, Options
from ..console import Console
from ..errors import ProviderError, excerpt
from ..executors.base import RUNNER_BYTES, Estimate
from ..executors.resident.executor import Resident
from ..jobs import Completed, Job
from ..payment.call import Call
from ..payment.exchange import pay
from ..providers.base import Provider
from ..providers.blockrun import BlockRun
from ..session import Session
from ..units import duration, size

# It looks for a route out rather than calling anyone.
_SURVEY = """
import importlib.util, json, platform, socket, tempfile

def works(action):
    try:
        return action()
    except OSError:
        return None

def bind():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(folder + "/socket")
        return True

print(json.dumps({
    "python": platform.python_version(),
    "packages": [name for name in ("numpy", "pandas", "matplotlib", "pip") if importlib.util.find_spec(name)],
    "network": works(lambda: "00000000" in [line.split()[1] for line in open("/proc/net/route").readlines()[1:]]),
    "a writable /tmp": works(lambda: bool(tempfile.TemporaryFile(dir="/tmp"))),
    "Unix sockets": works(bind),
}))
"""


@dataclass
class Finding:
    facts: str
    differences: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Probe:
    subject: str
    calls: int  # at most
    run: Callable[[Session, Console], Finding]


def probes_for(provider: Provider) -> list[Probe]:
    is_leased = isinstance(provider, BlockRun)
    probes = [
        Probe("sandbox", 2 if is_leased else 1, _survey),
        Probe("largest request", 3 if is_leased else 1, _largest_request),
        Probe("longest output", 1, _longest_output),
    ]
    if is_leased:
        return [*probes, Probe("time-out", 1, _late_command), Probe("ended sandbox", 3, _ended_sandbox)]
    return [*probes, Probe("time-out", 1, _time_out)]


def _survey(session: Session, console: Console) -> Finding:
    provider, result = session.provider, session.run(Cell(_SURVEY), console)
    result.raise_for_error()
    found = json.loads(result.stdout)
    python, packages, network = str(found["python"]), [str(name) for name in found["packages"]], found["network"]
    differences = []
    if provider.python != "unknown" and not python.startswith(f"{provider.python}."):
        differences.append(f"Python is not {provider.python}")
    for name in ("numpy", "pandas", "matplotlib"):
        if name in provider.packages.split(", ") and name not in packages:
            differences.append(f"{name} is missing")
    if None not in (network, provider.network) and network != provider.network:
        differences.append(f"the network is not {'on' if provider.network else 'off'}")
    features = ("a writable /tmp", "Unix sockets")
    differences += [f"it lacks {name}" for name in features if not found[name]]
    route = {True: "a route out", False: "no route out"}.get(network, "unknown")
    return Finding(
        f"Python {python:.20}; packages: {' '.join(packages) or 'none':.100}; network: {route}; "
        f"has {' and '.join(name for name in features if found[name]) or 'no /tmp'}; {duration(result.seconds)}",
        differences,
    )


def _largest_request(session: Session, console: Console) -> Finding:
    provider = session.provider
    length = 2 * provider.chunk_bytes if isinstance(provider, BlockRun) else provider.request_bytes - RUNNER_BYTES
    inputs = variables.encode({"data": os.urandom(length)})
    result = session.run(Cell("length = len(data); del data; length", Options(), 0, *inputs), console)
    result.raise_for_error()
    if result.text != str(length):
        return Finding(f"sent {size(length)}", [f"{excerpt(str(result.text), 20)} bytes arrived"])
    return Finding(f"{size(length)} of random bytes arrived", result.notices)


def _run_program(session: Session, console: Console, source: str, timeout: float | None = None) -> Completed:
    executor = session.executor().fresh()
    with session.spending(executor, console, receipt=False) as purse:
        job = session.job_for(Job(source, timeout=timeout), executor, console)
        executor.prepare(Estimate("This probe", 1, executor.provider.price, 10, timeout), purse)
        return executor.submit([job], purse)[0]


def _longest_output(session: Session, console: Console) -> Finding:
    length = min(session.provider.stdout_bytes, session.provider.reply_bytes) * 4 // 3
    source = f"import sys\nfor _ in range({length // 1000}): sys.stdout.write('x' * 1000)"
    done = _run_program(session, console, source)
    printed, received = length // 1000 * 1000, done.stdout.count("x")
    differences = [f"only {received:,} came back, ending {excerpt(done.stdout[-60:])}"] if received < printed else []
    return Finding(f"printed {printed:,} characters", differences)


def _time_out(session: Session, console: Console) -> Finding:
    done = _run_program(session, console, "import time; print('early', flush=True); time.sleep(100)", timeout=2)
    seen = f"{done.error.name}, {excerpt(done.error.value, 100)}" if done.error else "no error"
    is_known = bool(done.error and done.error.name in ("TimeLimitError", "KilledError"))
    return Finding(
        f"read as {seen}; exit code {done.exit_code}; output {excerpt(done.stdout, 20)}",
        [] if is_known else ["it is not recognised as a time-out"],
    )


def _raw_answer(call: Call, session: Session, console: Console) -> tuple[str, bool]:
    """The reply as it came, and whether it is taken as proof that the sandbox has ended."""
    provider, sandbox_id = _sandbox(session)
    with session.spending(session.executor(), console, receipt=False) as purse:
        try:
            response = pay(call, purse)
            status, body, is_proof = response.status, response.body.decode(errors="replace"), False
            if call.path == provider.status(sandbox_id).path:
                is_proof = provider.read_status(response) is False
        except ProviderError as error:
            status, body, is_proof = error.status, error.body or str(error), provider.says_gone(error)
    return f"HTTP {status} {excerpt(body.replace(sandbox_id, 'ID'), 200)}", is_proof


def _sandbox(session: Session) -> tuple[BlockRun, str]:
    executor = session.executor()
    assert isinstance(executor, Resident)
    lease = executor.leases.longest_lived()
    if not lease:
        raise ProviderError("There is no sandbox to try this on.")
    return executor.provider, lease.sandbox_id


def _late_command(session: Session, console: Console) -> Finding:
    provider, sandbox_id = _sandbox(session)
    call = provider.execute(sandbox_id, "import time; time.sleep(4)", "", 5)
    call = replace(call, body=json.dumps(json.loads(call.body) | {"timeout": 1}).encode())
    answer, _ = _raw_answer(call, session, console)
    is_known = answer.startswith("HTTP 200") and ("-1" in answer or "137" in answer)
    return Finding(answer, [] if is_known else ["it is not return code -1 or 137"])


def _ended_sandbox(session: Session, console: Console) -> Finding:
    provider, sandbox_id = _sandbox(session)
    _raw_answer(provider.terminate(sandbox_id), session, console)
    to_exec, exec_proves = _raw_answer(provider.execute(sandbox_id, "pass", "", 5), session, console)
    to_status, status_proves = _raw_answer(provider.status(sandbox_id), session, console)
    differences = [] if exec_proves or status_proves else ["neither is taken as proof that it has ended"]
    return Finding(f"exec answers {to_exec}; status answers {to_status}", differences)
