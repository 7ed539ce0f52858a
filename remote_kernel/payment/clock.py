"""The time by which authorizations lapse and sandboxes end, which need not be this machine's.

A wall clock that leaps ahead of the monotonic one may have been set wrongly, or the laptop may have slept.
Only another clock can tell: the `Date` of a provider's quote, and the chain's where those two disagree.
"""

import statistics
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz

from .call import Response

TOLERANCE = 10


class Clock:
    def __init__(self) -> None:
        self.ahead = 0.0  # how far this machine's clock is ahead of the true time
        self.is_confirmed = False  # another clock has agreed with `now` since the last leap
        self._epoch: float | None = None

    def now(self) -> float:
        return time.time() - self.ahead

    @property
    def needs_setting(self) -> bool:
        return self._epoch is None or abs(time.time() - time.monotonic() - self._epoch) > TOLERANCE

    def set(self, quote: Response, chain_time: Callable[[], float | None]) -> None:
        stated = _date_of(quote)
        if stated is not None and abs(stated - self.now()) <= TOLERANCE:
            self.is_confirmed = True
        elif stated is not None or self.needs_setting:
            others = [other for other in (stated, chain_time()) if other is not None]
            local = time.time()
            # The lower of two, so that no single party can make an authorization last longer.
            true = statistics.median_low([local, *others])
            self.ahead = local - true if abs(local - true) > TOLERANCE else 0.0
            self.is_confirmed = any(abs(other - true) <= TOLERANCE for other in others)
        self._epoch = time.time() - time.monotonic()


def _date_of(response: Response) -> float | None:
    try:
        fields = parsedate_tz(response.headers.get("date", ""))
        return mktime_tz(fields) if fields else None
    except (ValueError, OverflowError):
        return None
