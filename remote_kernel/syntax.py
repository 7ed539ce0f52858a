"""Parses Python source, one thread at a time: in CPython 3.11, two parses at once can fail each other."""

import ast
import threading

parsing = threading.RLock()


def parse(source: str) -> ast.Module | None:
    """None if this Python cannot read it. The sandbox's may, and otherwise reports the error."""
    with parsing:
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
