"""Runs the bundled tour through the real kernel, on practice providers."""

import os
import tempfile
from pathlib import Path
from typing import Any

from ... import settings
from ...errors import SandboxError, UsageError
from ...model.events import Answer, Notice, Receipt
from ...practice.machine import bubblewrap_works
from ...providers import registry
from ..ambient import TerminalConsole
from ..jupyter.install import bundled, install


def demo(page: Path) -> None:
    try:
        import matplotlib  # noqa: F401
        import nbconvert
        import pandas  # noqa: F401
    except ImportError as error:
        raise UsageError(
            f'The demo needs {error.name}. From the project\'s folder: pip install ".[practice]"'
        ) from error
    import nbformat
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient

    console = TerminalConsole()
    notebook = nbformat.read(bundled("notebooks/tour.ipynb"), 4)
    if not bubblewrap_works():
        console.say(Notice("bubblewrap is not available, so the bundled tour, and nothing else, runs unisolated."))

    def announce(cell: Any, **details: Any) -> None:
        console.say(Answer("\n" + "\n".join(f">>> {line}" for line in cell.source.split("\n"))))

    def show(cell: Any, **details: Any) -> None:
        for output in cell.outputs:
            own = output.get("metadata", {}).get("sandbox_kernel")
            if own:
                line = {"notice": Notice, "receipt": Receipt}.get(own["kind"], Answer)
                console.say(line(output["data"]["text/plain"]))
            else:
                console.output(output)

    with tempfile.TemporaryDirectory() as folder:
        home, work = Path(folder, "home"), Path(folder, "work")
        work.mkdir()
        registry.config(home).store("practice_unisolated", "on")
        specs = KernelSpecManager(kernel_dirs=[str(Path(install(folder)[0]).parent)])
        manager = AsyncKernelManager(kernel_name="sandbox-practice", kernel_spec_manager=specs)
        if os.name == "posix":  # sockets in a private folder, rather than open ports
            manager.transport = "ipc"
            manager.ip = str(Path(folder, "kernel"))
        env = {key: value for key, value in os.environ.items() if not key.startswith(settings.PREFIX)}
        client = NotebookClient(
            notebook, km=manager, allow_errors=True, on_cell_execute=announce, on_cell_executed=show
        )
        client.execute(cwd=str(work), env=env | {f"{settings.PREFIX}HOME": str(home)}, cleanup_kc=True)
    for cell in notebook.cells:
        failed = any(output.output_type == "error" for output in cell.get("outputs", ()))
        if failed and "raises-exception" not in cell.metadata.get("tags", ()):
            raise SandboxError("A cell of the tour failed that should not have. `sandbox-kernel doctor` may say why.")
    page.write_text(nbconvert.HTMLExporter().from_notebook_node(notebook)[0], encoding="utf-8")
    console.say(Answer(f"\nThat was play money. The same notebook, with its plot: {page.resolve()}"))
