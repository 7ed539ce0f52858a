"""Has Jupyter reach its kernels through sockets in a folder.

It picks TCP ports before the kernel binds them, and meanwhile another test's connection can take one.
"""

import atexit
import secrets
import shutil
import sys
import tempfile

from jupyter_client.manager import KernelManager


def use_for_kernels():
    folder, construct = tempfile.mkdtemp(), KernelManager.__init__
    atexit.register(shutil.rmtree, folder)

    def on_sockets(manager, **options):
        construct(manager, **options | {"transport": "ipc", "ip": f"{folder}/{secrets.token_hex(4)}"})

    KernelManager.__init__ = on_sockets


def command(module, *arguments):
    """Like `python -m`, for a program that starts kernels."""
    setup = f"import runpy; runpy.run_path({__file__!r})['use_for_kernels']()"
    return [sys.executable, "-c", f"{setup}; runpy.run_module({module!r}, run_name='__main__')", *arguments]
