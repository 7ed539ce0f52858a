"""Makes reading a lost name raise, even where no method of its placeholder would run (`x is None`)."""

from __future__ import annotations

import ast
from typing import Any

from . import compiler


class _Guard(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> Any:
        if node.id not in compiler.guarded_names or not isinstance(node.ctx, ast.Load):
            return node
        check = ast.copy_location(ast.Name("_sandbox_present", ast.Load()), node)
        return ast.copy_location(ast.Call(check, [node], []), node)

    def visit_match_case(self, node: Any) -> Any:
        node.body = [self.visit(statement) for statement in node.body]  # a pattern may hold no call
        return node


def guard(tree: ast.AST) -> None:
    _Guard().visit(tree)
