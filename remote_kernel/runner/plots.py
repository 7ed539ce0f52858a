"""A matplotlib backend that shows figures as Jupyter's inline backend does."""

from __future__ import annotations

import io
from typing import Any

import matplotlib
from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

from .display import display
from .shell import shell


class FigureManager(FigureManagerBase):
    def show(self) -> None:
        display(self.canvas.figure)


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager

    def draw_idle(self, *arguments: Any, **keywords: Any) -> None:
        """Showing a figure draws it, so drawing it beforehand would only double the time."""


def show(*arguments: Any, **keywords: Any) -> None:
    try:
        for manager in Gcf.get_all_fig_managers():
            display(manager.canvas.figure)
    finally:
        Gcf.destroy_all()


def render(figure: Any, kind: str) -> Any:
    formats = shell.config.get("figure_formats", ["png"])
    scale = 2 if kind == "png" and "retina" in formats else 1
    if (kind not in formats and scale == 1) or not (figure.axes or figure.lines):
        return None
    picture = io.BytesIO()
    colours = {"facecolor": figure.get_facecolor(), "edgecolor": figure.get_edgecolor()}
    figure.canvas.print_figure(picture, format=kind, dpi=figure.dpi * scale, bbox_inches="tight", **colours)
    data = picture.getvalue()
    if scale > 1:
        width, height = (int.from_bytes(data[at : at + 4], "big") // scale for at in (16, 20))
        return data, {"width": width, "height": height}
    return data.decode() if kind == "svg" else data


def _show_open_figures() -> None:
    if matplotlib.is_interactive() and matplotlib.get_backend().endswith(__name__):
        show()


matplotlib.interactive(shell.config.get("interactive", True))
shell.events.register("post_execute", _show_open_figures)
