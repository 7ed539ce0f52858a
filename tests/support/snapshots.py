"""Snapshots made by hand, as a runner would have reported them."""

import random

from remote_kernel.state.snapshot import Snapshot


def saved(size=10, reads="", modules=""):
    return {"blob": random.Random(size).randbytes(size), "size": size, "reads": reads, "modules": modules}


def changes(**groups):
    """Each name in a group of its own."""
    return {
        "names": {name: (f"group {name}", 0) for name in groups},
        "groups": {f"group {name}": group for name, group in groups.items()},
    }


def snapshot_of(**groups):
    snapshot = Snapshot()
    snapshot.apply(changes(**groups), 1, live=False)
    return snapshot
