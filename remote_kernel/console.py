"""What a session needs from a front end. This one shows nothing and says no to everything."""

import time
from typing import Any

from .errors import Interrupted

Output = dict[str, Any]  # shaped like an output in a notebook file
QUIET_SECONDS = 1.0


class Console:
    can_ask = False

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.activity = ""
        self.tab: Any = None  # a console lasts one cell, whose commands and code share its cap
        self.prompts = 0
        self._next_report = self.started + QUIET_SECONDS

    def output(self, output: Output) -> None:
        """Something that the user's code showed, already made safe."""

    def say(self, kind: str, text: str, html: str = "") -> None:
        """A line of our own: a `notice`, a `receipt` or an `answer` to a command."""

    def progress(self, text: str) -> None:
        """Show `text` in place of the previous progress line."""

    def finish(self) -> None:
        """Nothing more will be shown for this cell."""

    def prompt(self, text: str, secret: bool) -> str | None:
        """What the user types, or None where nobody can."""
        return None

    def read(self, prompt: str, secret: bool = False) -> str | None:
        """Time at a prompt is the user's, and does not count as the cell's."""
        asked = time.monotonic()
        try:
            return self.prompt(prompt, secret)
        except KeyboardInterrupt:
            raise Interrupted from None
        finally:
            self.prompts += 1
            self.started += time.monotonic() - asked

    def ask(self, question: str) -> bool:
        return is_yes(self.read(f"{question} [y/N] "))

    def tick(self) -> None:
        """Called often during a wait. A quick cell shows no progress at all."""
        now = time.monotonic()
        if self.activity and now >= self._next_report:
            self._next_report = now + 0.5
            self.progress(f"{self.activity} · {now - self.started:.0f} s")


def is_yes(answer: str | None) -> bool:
    return (answer or "").strip().lower() in ("y", "yes")


def bar(done: int, total: int) -> str:
    filled = 20 * done // max(total, 1)
    return f"{'█' * filled}{'░' * (20 - filled)} {done:,}/{total:,}"
