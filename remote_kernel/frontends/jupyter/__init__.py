"""The wrapper kernel, and the magics in an ordinary one."""
