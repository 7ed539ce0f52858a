"""Runs each command that arrives on stdin, side by side, and answers on stdout. One JSON line each."""

import ctypes
import json
import subprocess
import sys
import threading

PR_SET_CHILD_SUBREAPER = 36
_printing = threading.Lock()


def execute(identity: str, command: list[str], timeout: float) -> None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
        code = 128 - done.returncode if done.returncode < 0 else done.returncode
        stdout = done.stdout
        stderr = done.stderr
    except subprocess.TimeoutExpired as late:
        code = -1
        stdout = late.stdout or b""
        stderr = late.stderr or b""
    except (OSError, ValueError) as error:
        code = 127
        stdout = b""
        stderr = f"{command[0]}: not found ({error})".encode()
    streams = {"stdout": stdout.decode(errors="replace"), "stderr": stderr.decode(errors="replace")}
    # A buffered file of its own: with PYTHONUNBUFFERED, one write to stdout may take only a part.
    with _printing, open(1, "w", closefd=False) as answers:
        print(json.dumps({"id": identity, "returncode": code, **streams}), file=answers)


if __name__ == "__main__":
    if sys.platform == "linux":  # so that without bubblewrap, too, detached processes are limited and ended
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for line in sys.stdin:
        threading.Thread(target=execute, args=json.loads(line), daemon=True).start()
