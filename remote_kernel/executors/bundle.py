"""Packs the runner's source for the trip: only the modules a call can need, without what is only for readers."""

import ast
import re
import sys
from functools import cache
from importlib.resources import files
from typing import Any

from ..runner import envelope
from ..state.reach import Reach

CORE = frozenset(
    "loader wire supervisor worker channel compiler shell placeholder imports tracebacks pretty formatting display".split()
)
STATE = frozenset(
    "keeper pickling libraries settings reducers classes oddities salvage setorder files guard".split()
)
CODEC = frozenset({"codec", "codec_arrays"})
EVERYTHING = CORE | STATE | CODEC | {"magics", "plots", "arrays", "packages"}


def modules_for(reach: Reach, keeps_state: bool, moves_values: bool) -> frozenset[str]:
    needed = CORE | {"oneshot"} | (STATE if keeps_state else set()) | (CODEC if moves_values else set())
    unseen = reach.is_dynamic or {"__import__", "import_module"} & reach.words
    if unseen or reach.modules - sys.stdlib_module_names - {
        "_sandbox"
    }:  # any library may draw, or make arrays
        needed |= {"plots", "arrays"}
    return needed | {"magics"} if unseen or "get_ipython" in reach.words else needed


class _Strip(ast.NodeTransformer):
    """Removes docstrings, annotations and their imports."""

    def visit_Expr(self, node: ast.Expr) -> Any:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        return None if node.module in ("__future__", "typing") else node

    def visit_If(self, node: ast.If) -> Any:
        return None if getattr(node.test, "id", "") == "TYPE_CHECKING" else self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return (
            ast.copy_location(ast.Assign([node.target], self.visit(node.value)), node) if node.value else None
        )

    def visit_arg(self, node: ast.arg) -> Any:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        node.returns = None
        self.generic_visit(node)
        node.body = node.body or [ast.Pass()]
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef


@cache
def stripped(module: str) -> str:
    source = files("remote_kernel.runner").joinpath(f"{module}.py").read_text(encoding="utf-8")
    text = ast.unparse(_Strip().visit(ast.parse(source)))
    # `unparse` writes no string over several lines but docstrings, so this touches only indentation.
    return re.sub(r"(?m)^(?:    )+", lambda found: " " * (len(found[0]) // 4), text).replace("\n\n", "\n")


@cache
def packed(modules: frozenset[str]) -> bytes:
    return envelope.pack_modules({module: stripped(module) for module in sorted(modules)})
