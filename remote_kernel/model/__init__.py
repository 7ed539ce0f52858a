"""Data, and what a front end must offer. Nothing here does I/O."""
