"""What a command gives its front end, in the order in which it is to be shown."""

from dataclasses import dataclass
from typing import ClassVar

from .results import Output, Result


@dataclass(frozen=True)
class Shown:
    """Something that the user's code showed, already made safe."""

    output: Output


@dataclass(frozen=True)
class Line:
    """Words of our own."""

    kind: ClassVar[str]
    text: str = ""
    html: str = ""


class Notice(Line):
    kind = "notice"


class Receipt(Line):
    kind = "receipt"


class Progress(Line):
    """It takes the place of the previous one."""

    kind = "progress"


class Answer(Line):
    """To a `%sandbox` command."""

    kind = "answer"

    def __add__(self, other: "Answer") -> "Answer":
        return Answer("\n\n".join(filter(None, (self.text, other.text))), self.html + other.html)


@dataclass(frozen=True)
class Finished:
    """The last event of a cell, unless that ends in an error of ours."""

    result: Result


Event = Shown | Line | Finished
