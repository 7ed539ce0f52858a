"""Takes the user's secrets out of whatever is shown."""

import html
import json
import re
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

T = TypeVar("T")
MASK = "***"
SHORTEST_START = 8  # of a secret that was cut off with dots, as in a table's cell


class Redactor:
    def __init__(self) -> None:
        self._forms: list[str] = []  # the longest first

    def add(self, secret: str) -> None:
        forms = {secret, repr(secret)[1:-1], repr(secret.encode())[2:-1], json.dumps(secret)[1:-1]}
        forms |= {html.escape(form, with_quotes) for form in forms for with_quotes in (True, False)}
        forms |= {quote(secret), quote(secret, safe=""), quote_plus(secret)}
        self._forms = sorted({*self._forms, *forms}, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        for form in self._forms:
            if len(form) > SHORTEST_START and form[:SHORTEST_START] in text:
                text = _hide_starts(form, text)
        return text

    def hide_within(self, value: T) -> T:
        """In each string of nested lists and dicts."""
        if not self._forms:
            return value
        hidden: Any = value
        if isinstance(value, str):
            hidden = self.hide(value)
        elif isinstance(value, list):
            hidden = list(map(self.hide_within, value))
        elif isinstance(value, dict):
            hidden = {self.hide(key): self.hide_within(item) for key, item in value.items()}
        return hidden

    def split(self, text: str) -> tuple[str, str]:
        """What of a stream can be shown now, and an ending that may turn out to be a secret."""
        text = self.hide(text)
        lengths = (
            length
            for form in self._forms
            for length in range(1, min(len(form), len(text) + 1))
            if text.endswith(form[:length])
        )
        end = len(text) - max(lengths, default=0)
        return text[:end], text[end:]


def _hide_starts(form: str, text: str) -> str:
    def hide(found: re.Match[str]) -> str:
        return MASK if form.startswith(found[0]) else found[0]

    return re.sub(rf"{re.escape(form[:SHORTEST_START])}.{{0,{len(form)}}}?(?=['\"]?(\.\.\.|…))", hide, text)
