"""The `sandbox-kernel` command."""

from .main import main as main
