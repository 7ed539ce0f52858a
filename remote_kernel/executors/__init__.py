"""The two ways to run a cell: one call with the snapshot, or a resident interpreter."""
