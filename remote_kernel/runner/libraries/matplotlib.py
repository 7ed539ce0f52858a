"""matplotlib's settings. Its figures pickle themselves, and `display.plots` shows them."""

from __future__ import annotations

import sys
from typing import Any

from ..pickling.reducing import Notes


def reduce(value: Any, notes: Notes) -> None:
    artist = sys.modules.get("matplotlib.artist")
    if artist and notes.thrifty and isinstance(value, artist.Artist):
        raise TypeError("a figure is kept only under a name of its own")


def read_matplotlib(matplotlib: Any) -> dict[str, Any]:
    named = matplotlib.colors.get_named_colors_mapping()  # seaborn's themes change the one-letter colours
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    # pyplot takes up again, as they load, the figures that were open.
    figures = [manager.canvas.figure for manager in helpers.Gcf.get_all_fig_managers()] if helpers else []
    letters = {letter: named[letter] for letter in "bgrmyck"}
    return dict(dict.items(matplotlib.rcParams), letters=letters, figures=figures)


def apply_matplotlib(matplotlib: Any, settings: dict[str, Any]) -> None:
    matplotlib.colors.get_named_colors_mapping().update(settings.get("letters", {}))
    dict.update(
        matplotlib.rcParams, {name: value for name, value in settings.items() if name not in ("letters", "figures")}
    )
