"""The kernel, the magics and the command line. They only translate; `session` does the work."""
