"""How `libraries` tells the layers below it about each library, without their importing it."""

from __future__ import annotations

from typing import Any, Callable

reducers: dict[str, Callable[..., Any]] = {}  # by the package of a value's class, or of a base class
printers: dict[str, dict[tuple[str, str], Any]] = {}  # by MIME type, then by a class's module and name
settings: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {}  # by module: to read them, and to apply them
shown_unasked: list[str] = []  # modules whose settings matter even to a cell that does not import them
after_restore: list[Callable[[], None]] = []
carried_calls: set[tuple[str, str]] = set()  # a package and a word: what `settings` covers
watch: Callable[..., Any] = lambda statements, names, scope, run: run()  # noqa: E731  For what they do to libraries.
