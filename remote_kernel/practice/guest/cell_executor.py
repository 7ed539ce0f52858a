"""Runs stdin as an IPython cell and prints one JSON answer, with the quirks of PayWeave's likely back end."""

import base64
import contextlib
import io
import json
import os
import sys
import traceback
from typing import Any

_METHODS = {"html": "_repr_html_", "png": "_repr_png_", "latex": "_repr_latex_", "markdown": "_repr_markdown_"}


def results_for(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, dict | list):
        return [{"json": json.loads(json.dumps(value))}]
    shown = {key: getattr(value, method, lambda: None)() for key, method in _METHODS.items()}
    items = [
        {key: base64.b64encode(data).decode() if isinstance(data, bytes) else data}
        for key, data in shown.items()
        if data
    ]
    return [*items, {"text": repr(value)}]


def figures() -> list[dict[str, Any]]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if not pyplot:
        return []
    pictures = []
    for number in pyplot.get_fignums():
        picture = io.BytesIO()
        pyplot.figure(number).savefig(picture, format="png", bbox_inches="tight")
        pictures.append({"png": base64.b64encode(picture.getvalue()).decode()})
    return pictures


def run(code: str) -> dict[str, Any]:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager=Config(enabled=False)), colors="nocolor")
    stdout = io.StringIO()
    stderr = io.StringIO()
    results = []
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        outcome = shell.run_cell(code)
        failure = outcome.error_in_exec  # so a syntax error counts as a success
        try:
            results = figures() + ([] if outcome.result is None else results_for(outcome.result))
        except TypeError as error:
            failure = error
    described = failure and {
        "name": type(failure).__name__,
        "message": str(failure),
        "traceback": traceback.format_exception(failure),
    }
    return {"stdout": stdout.getvalue(), "stderr": stderr.getvalue(), "results": results, "error": described}


if __name__ == "__main__":
    os.environ.update(MPLBACKEND="Agg", IPYTHONDIR=".")
    print(json.dumps(run(sys.stdin.read())), flush=True)
    os._exit(0)
