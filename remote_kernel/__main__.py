"""`python -m remote_kernel -f CONNECTION_FILE [--practice]` starts the kernel, as the kernelspecs do."""

from .frontends.jupyter.kernel import launch

launch()
