"""One sandbox that was paid for, and what is known of it.

Only proof makes a sandbox GONE: its time is up, or the provider says so. A call that merely fails puts it in
doubt, from which any answer brings it back. It is given up in doubt only by the user's command.
"""

import statistics
import time
from collections import deque
from enum import Enum, auto

from ...payment.clock import Clock
from .store import Store

ASSUMED_PACE = 3.0  # seconds for a paid call, until some have been timed


class Standing(Enum):
    STARTING = auto()  # paid for, and its id has not arrived
    READY = auto()
    IN_DOUBT = auto()
    GONE = auto()


class News(Enum):
    ANSWERED = auto()
    FAILED = auto()
    ENDED = auto()
    GIVEN_UP = auto()


TRANSITIONS = {
    Standing.STARTING: {News.ANSWERED: Standing.READY, News.FAILED: Standing.GONE},
    Standing.READY: {News.ANSWERED: Standing.READY, News.FAILED: Standing.IN_DOUBT, News.ENDED: Standing.GONE},
    Standing.IN_DOUBT: {
        News.ANSWERED: Standing.READY,
        News.FAILED: Standing.IN_DOUBT,
        News.ENDED: Standing.GONE,
        News.GIVEN_UP: Standing.GONE,
    },
    Standing.GONE: dict.fromkeys(News, Standing.GONE),  # replies can arrive out of order
}


class Lease:
    def __init__(self, clock: Clock, gpu: str, lifetime: float) -> None:
        """The lifetime runs from now."""
        self.clock, self.gpu, self.lifetime = clock, gpu, lifetime
        self.standing = Standing.STARTING
        self.sandbox_id = ""
        self.expires = clock.now() + lifetime
        self._expires_awake = time.monotonic() + lifetime
        self.predecessor = ""  # the token of a kernel that had this sandbox before a restart
        self.was_entered = False  # the session has had its working directory here
        self.store = Store()
        self.was_given_up = False
        self.last_heard = float("-inf")

    def hear(self, news: News) -> None:
        self.standing = TRANSITIONS[self.standing][news]
        if news is News.ANSWERED:
            self.last_heard = time.monotonic()

    def postpone(self, seconds: float) -> None:
        self.expires += seconds
        self._expires_awake += seconds

    @property
    def is_usable(self) -> bool:
        return self.standing in (Standing.READY, Standing.IN_DOUBT)

    @property
    def left_if_awake(self) -> float:
        """What is left if this machine has not slept. It is never too little."""
        return max(0.0, self._expires_awake - time.monotonic())

    @property
    def left(self) -> float:
        return max(0.0, min(self.expires - self.clock.now(), self.left_if_awake)) if self.is_usable else 0.0

    @property
    def has_run_out(self) -> bool:
        """For certain. This machine's wall clock alone is no proof."""
        return not self.left_if_awake or (not self.left and self.clock.is_confirmed and not self.clock.needs_setting)

    def distrust_wall_clock(self) -> None:
        self.expires = self.clock.now() + self.left_if_awake


class Pace:
    """How long the provider takes over a call, apart from the work in it."""

    def __init__(self) -> None:
        self._samples: deque[float] = deque(maxlen=5)

    def note(self, seconds: float) -> None:
        self._samples.append(max(0.0, seconds))

    @property
    def seconds(self) -> float:
        if len(self._samples) < 2:  # one slow call proves nothing
            return min([ASSUMED_PACE, *(1.25 * sample for sample in self._samples)])
        return 1.25 * statistics.median_low(self._samples)
