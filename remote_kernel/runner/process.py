"""Starts the worker. Apart from `supervisor`, so that the two processes can compile their code side by side."""

from __future__ import annotations

import os
import sys
from typing import Any


def fork_worker(sockets: Any = ()) -> tuple[int, ...]:
    """Its pid, and the pipes for orders, reports, stdout and stderr. It closes `sockets`, which are not its own."""
    (orders, order_end), (reports, report_end) = os.pipe(), os.pipe()
    (stdout, stdout_end), (stderr, stderr_end) = os.pipe(), os.pipe()
    pid = os.fork()
    if not pid:
        try:
            os.setsid()
            os.dup2(stdout_end, 1)
            os.dup2(stderr_end, 2)
            os.close(order_end)
            for socket in sockets:
                socket.close()
            from .worker import serve

            serve(orders, report_end, (stdout, stderr))
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        os._exit(1)
    for descriptor in (orders, report_end, stdout_end, stderr_end):
        os.close(descriptor)
    os.set_blocking(reports, False)
    return pid, order_end, reports, stdout, stderr
