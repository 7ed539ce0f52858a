"""What an executor has in the sandbox that it works in, and so what a request to it must carry."""

from dataclasses import dataclass, field
from enum import Enum, auto

from .lease import Lease
from .relay import Relay


class Runner(Enum):
    ABSENT = auto()
    IDLE = auto()  # the supervisor, with no interpreter that knows the session's names
    LIVE = auto()


@dataclass
class Interior:
    """Each sandbox gets a new one, so nothing known of the last can carry over by mistake."""

    relay: Relay | None = None  # None while there is no sandbox
    runner: Runner = Runner.ABSENT
    groups: set[str] = field(default_factory=set)  # of the snapshot
    stale_files: set[str] = field(default_factory=set)  # the snapshot has them from elsewhere
    has_old_files: bool = False  # from before a reset, or from an earlier stay
    has_unseen_files: bool = False  # programs have run there since the files were last looked at

    @property
    def lease(self) -> Lease | None:
        return self.relay.lease if self.relay else None

    @property
    def left(self) -> float:
        return self.lease.left if self.lease else 0.0

    def successor(self, relay: Relay | None = None) -> "Interior":
        was_entered = bool(relay and relay.lease.was_entered)
        return Interior(relay, stale_files=set(self.stale_files), has_old_files=self.has_old_files or was_entered)
