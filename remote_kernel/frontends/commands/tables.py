"""An answer to a command, as plain text for a terminal and as HTML for a notebook."""

import html
import re
from collections.abc import Sequence

from ...model.events import Answer
from ...outputs.text import safe_text, without_colour


def _escaped(text: str) -> str:
    if re.fullmatch(r"https://basescan\.org/\w+/0x\w+", text):
        return f'<a href="{text}" target="_blank" rel="noopener">{text.rpartition("/")[2][:12]}…</a>'
    return html.escape(text).replace("$", "<span>$</span>")


def paragraph(text: str) -> Answer:
    return Answer(text, f'<p style="white-space: pre-wrap; font-size: 0.95em">{_escaped(text)}</p>')


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Answer:
    if not rows:
        return Answer()
    cells = [[" ".join(without_colour(safe_text(str(cell))).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]
    head, *body = (
        "<tr>" + "".join(f'<{tag} style="text-align: left">{_escaped(cell)}</{tag}>' for cell in row) + "</tr>"
        for tag, row in zip(["th", *["td"] * len(rows)], cells, strict=True)
    )
    return Answer(
        "\n".join(lines), f'<table style="margin-left: 0"><thead>{head}</thead><tbody>{"".join(body)}</tbody></table>'
    )
