"""What an executor has in the sandbox that it works in, and so what a request to it must carry."""

from dataclasses import dataclass, field
from enum import Enum, auto

from ...state.snapshot import Snapshot
from ...wire.messages import Place, Report
from ...wire.names import HELD, is_file
from ..packing import Load
from .lease import Lease
from .relay import Relay

_UNSAVED: Place = ("", "")  # a file that is there, and not in the snapshot


class Runner(Enum):
    ABSENT = auto()
    IDLE = auto()  # the supervisor, with no interpreter that knows the session's names
    LIVE = auto()


@dataclass
class Interior:
    """Each sandbox gets a new one, so nothing known of the last can carry over by mistake."""

    relay: Relay | None = None  # None while there is no sandbox
    runner: Runner = Runner.ABSENT
    groups: set[str] = field(default_factory=set)  # of the snapshot's variables
    files: dict[str, Place] = field(default_factory=dict)  # in its working directory
    held: set[str] = field(default_factory=set)  # files that are only listed there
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
        return Interior(relay, has_old_files=self.has_old_files or was_entered)

    def outdated(self, snapshot: Snapshot) -> dict[str, str]:
        """The files that the snapshot no longer has as they are here, each with its digest."""
        outdated = dict.fromkeys(self.held - snapshot.files.keys(), "")
        if self.files != snapshot.files:
            for name, place in self.files.items():
                is_only_here = place == _UNSAVED and name in snapshot.lost and not snapshot.lost[name].advice
                if place != snapshot.files.get(name) and not is_only_here:
                    outdated[name] = place[0]
        return outdated

    def receive(self, load: Load) -> None:
        shipment = load.shipment
        for name in load.removed:
            self.files.pop(name, None)
        self.files.update((name, place) for name, place in shipment.names.items() if is_file(name))
        self.held = (self.held - load.removed - shipment.names.keys()) | set(shipment.held)
        for name in filter(is_file, shipment.lost):
            self.files.setdefault(name, _UNSAVED)
        self.groups |= shipment.blobs.keys()
        self.has_old_files = False

    def follow(self, reply: Report, snapshot: Snapshot) -> None:
        """Take in what cells did, as `snapshot` has."""
        changes = reply["changes"]
        self.groups = (self.groups | changes.get("groups", {}).keys()) & snapshot.groups.keys()
        for name, place in changes.get("names", {}).items():
            if is_file(name):
                self.files.pop(name, None)
                self.held.discard(name)
                if place and place[0] == HELD:
                    self.held.add(name)
                elif place or name in snapshot.lost:
                    self.files[name] = snapshot.files.get(name, _UNSAVED)
        for event in reply["events"]:
            if event["kind"] == "wanted" and event["name"] in self.files:  # a cell that died had removed it
                del self.files[event["name"]]
                self.held.add(event["name"])
