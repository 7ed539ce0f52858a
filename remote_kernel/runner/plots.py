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


def draw(figure: Any, kind: str, **options: Any) -> Any:
    picture = io.BytesIO()
    defaults = {"facecolor": figure.get_facecolor(), "edgecolor": figure.get_edgecolor(), "dpi": figure.dpi}
    figure.canvas.print_figure(picture, format=kind, **{"bbox_inches": "tight", **defaults, **options})
    return picture.getvalue().decode() if kind == "svg" else picture.getvalue()


def render(figure: Any, kind: str) -> Any:
    formats = shell.config.get("figure_formats", ["png"])
    if not (figure.axes or figure.lines):
        return None
    if kind == "png" and "retina" in formats:
        data = draw(figure, kind, dpi=figure.dpi * 2)
        width, height = (int.from_bytes(data[at : at + 4], "big") // 2 for at in (16, 20))
        return data, {"width": width, "height": height}
    return draw(figure, kind) if kind in formats else None


def _show_open_figures() -> None:
    if matplotlib.is_interactive() and matplotlib.get_backend().endswith(__name__):
        show()


if "interactive" not in shell.config:
    shell.config["interactive"] = True
    matplotlib.interactive(True)
shell.events.register("post_execute", _show_open_figures)
