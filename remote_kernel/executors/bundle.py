"""Packs the runner for the trip, with only the modules that a call can need.

A wrong guess is loud: a value is lost by name, and from then on every module is sent.
"""

import re
import sys
from functools import cache
from importlib.resources import files

from ..runner import envelope
from ..state.reach import Reach
from .minify import minify

CORE = frozenset(
    "loader wire process supervisor worker channel compiler shell placeholder "
    "imports tracebacks pretty formatting".split()
)
STATE = frozenset({"keeper", "pickling", "libraries", "reducers", "guard"})
CODEC = frozenset({"codec", "codec_arrays"})
# What a plain cell (see `Reach.is_plain`) has to mention to need each of these
_ON_MENTION = {
    "display": "display",
    "files": "open|.*save.*|.*file.*|dump|memmap",
    "classes": r"class|type|try|\w*(Error|Exception|Warning)",
    "oddities": r"yield|keys|values|items|open|load|memoryview|data|property|\w+method|vars|__\w+__",
    "salvage": "class",  # instances can link up deeper than pickle can follow
    "setorder": "set|frozenset|keys|items",
}
_FOR_STATE = {"files", "classes", "oddities", "setorder", "settings", "salvage", "own_modules"}
EVERYTHING = CORE | STATE | CODEC | _FOR_STATE | {"display", "magics", "plots", "arrays", "frames", "packages"}


def modules_for(reach: Reach, markers: set[str] | None, moves_values: bool) -> frozenset[str]:
    """`markers` names the modules that the snapshot needs, or is None for a call that keeps no state."""
    needed = set(CODEC if moves_values else ())
    if reach.is_plain:
        words = "\n".join(reach.words)
        needed |= {module for module, signs in _ON_MENTION.items() if re.search(f"(?m)^({signs})$", words)}
        needed |= {"arrays"} if "numpy" in reach.modules else set()
    else:
        needed |= _FOR_STATE | {"display"}
        if reach.is_dynamic or {name for name in reach.modules - sys.stdlib_module_names if name[0] != "_"}:
            needed |= {"plots", "arrays", "frames"}  # any library may draw, or make arrays
        if reach.is_dynamic or "get_ipython" in reach.words:
            needed |= {"magics"}
    needed = needed - _FOR_STATE - {"arrays", "frames"} if markers is None else needed | STATE | (markers & EVERYTHING)
    return CORE | needed | {"oneshot"}


@cache
def stripped(module: str) -> str:
    source = files("remote_kernel.runner").joinpath(f"{module}.py").read_text(encoding="utf-8")
    return minify(source, module)


@cache
def packed(modules: frozenset[str], use_bzip2: bool) -> bytes:
    return envelope.pack_modules({module: stripped(module) for module in sorted(modules)}, use_bzip2)
