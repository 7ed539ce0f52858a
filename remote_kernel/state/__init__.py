"""The snapshot as opaque blobs with a manifest, and what a cell needs of it. Nothing here is unpickled."""
