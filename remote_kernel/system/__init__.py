"""The local process: threads, interrupts, imports and files."""
