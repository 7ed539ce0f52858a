"""Restores the namespace from a snapshot and reports what each cell changed.

Every name has a *place*, `[group, detail]`:

    x           [id, index]                      a value in a group of values pickled together
    np, pi      ["import", "module attribute"]   carried as an import
    <random>    [id, index]                      a library's settings (see `libraries`)
    ./a.csv     see `files`

Values that share a mutable object are in one group, so groups load and change independently.
"""

from __future__ import annotations

import _ast
import os
import sys
from typing import Any

from . import compiler, imports, libraries, pickling
from .channel import channel
from .placeholder import Placeholder
from .shell import shell

IMPORT, LOST = "import", "lost"
RESULT_BYTES = 256_000  # `_` is rarely used, so it may not cost much
Module = type(sys)
_NOT_SAVED = {*vars(Module("")), "__builtins__", "__builtin__", "__warningregistry__"}


def is_result(name: str) -> bool:
    return name in ("_", "__", "___") or (name[:1] == "_" and name[1:].isdecimal())


class Keeper:
    def __init__(self) -> None:
        self.places: dict[str, list[Any]] = {}  # as the client knows them
        self.library_places: dict[str, list[Any]] = {}  # as they arrived
        self.blobs: dict[str, bytes] = {}  # arrived, not yet loaded
        self.waiting: dict[str, list[Any]] = {}  # the placeholders of each unloaded group
        self.known: dict[Any, str] = {}  # group ids by content and identity, to tell what is unchanged
        self.imported: dict[str, tuple[str, str]] = {}
        self.settled: dict[int, tuple[Any, list[Any]]] = {}  # small immutable values, by id, with their places
        self.lost_identities: dict[str, int] = {}
        self.oversized: dict[bytes, int] = {}
        self.touched: set[str] = set()  # errors raised by placeholders in this cell
        self.described: set[str] = set()  # types whose attributes the client knows
        self.files: Any = None
        self.limit = 0
        libraries.watch(self.load_library)

    def receive(self, state: dict[str, Any], blobs: dict[str, bytes], limit: int) -> None:
        self.limit = limit
        self.blobs.update(blobs)
        places = {**state["names"], **{name: [LOST, why] for name, why in state["lost"].items()}}
        for name, place in places.items():
            if name.startswith("./"):
                self.folder().restore(name, place, self.blobs.get(place[0]))
            elif name in self.places:
                continue
            elif name[0] == "<":
                self.library_places[name] = place
            else:
                shell.user_ns[name] = Placeholder(self, name, place)
            self.places[name] = place
            if place[0] == LOST:
                compiler.guarded_names.add(name)
        for name, place in state["names"].items():
            if name.startswith("./"):
                self.blobs.pop(place[0], None)

    def folder(self) -> Any:
        if not self.files:
            from .files import Folder

            self.files = Folder()
        return self.files

    def restore(self, names: list[str] | None) -> None:
        """Load the values of `names`, or all that have arrived."""
        with channel:
            for name in self.library_places:
                if libraries.is_due(name):
                    self.load_library(name)
            for name in list(shell.user_ns) if names is None else names:
                value = shell.user_ns.get(name)
                if type(value) is Placeholder:
                    self.load(Placeholder.state(value))
            self.swap_in()
            libraries.reassert()

    def load_library(self, name: str) -> None:
        if name in self.library_places:
            with channel:
                self._load_group(self.library_places[name][0])
                self.swap_in()

    def load(self, state: Any) -> None:
        group, detail = state.place
        if group == IMPORT and not state.loaded:
            module, _, attribute = detail.partition(" ")
            try:
                value = imports.load(module)
                if attribute:
                    value = getattr(__import__(module, fromlist=[attribute]), attribute)
                    self.imported[state.name] = (module, attribute)
                state.value, state.loaded = value, True
            except Exception as error:
                self._fail(state, error)
        self._load_group(group)

    def _fail(self, state: Any, error: BaseException) -> None:
        state.problem = f"it does not load in this sandbox ({type(error).__name__}: {error})"
        compiler.guarded_names.add(state.name)

    def _load_group(self, group: str) -> None:
        if group not in self.blobs:
            return
        values = pickling.loads(self.blobs.pop(group))
        failed = {index for index, value in enumerate(values) if isinstance(value, pickling.Failure)}
        for state in self.waiting.pop(group, ()):
            value = values[min(state.place[1], len(values) - 1)]
            if not isinstance(value, pickling.Failure):
                state.value, state.loaded = value, True
                continue
            self._fail(state, value.error)
            if len(failed) < len(values):  # the rest may change now, so this one could only go stale
                state.place = [LOST, state.problem]
        identities: list[Any] = [id(value) for value in values]
        for name, (other, index) in self.library_places.items():
            if other == group and index not in failed:
                libraries.apply(name, values[index])
                identities[index] = name
        try:
            # Some values pickle differently once loaded, so changes are judged against a dump made now.
            self.known[pickling.dump(values, self.limit, set(map(id, values))).digest, tuple(identities)] = group
        except Exception:
            pass

    def swap_in(self) -> None:
        for name, value in list(shell.user_ns.items()):
            if type(value) is Placeholder and Placeholder.state(value).loaded:
                shell.user_ns[name] = Placeholder.state(value).value

    def finish(self, cell: dict[str, Any], failure: type | None, save: bool) -> dict[str, Any]:
        if not failure or not failure.__name__.startswith("Lost"):
            for message in self.touched:  # the cell swallowed the error; it must not pass in silence
                channel.notice(message)
        self.touched = set()
        if not save:
            return {}
        with channel:
            return Save(self, cell["source"]).changes(cell["number"])


class Save:
    """One pass over the namespace after a cell."""

    def __init__(self, keeper: Keeper, source: str) -> None:
        self.keeper, self.source = keeper, source
        self.places: dict[str, list[Any]] = {}
        self.lost: dict[str, str] = {}
        self.groups: dict[str, dict[str, Any]] = {}
        self.known: dict[Any, str] = {}
        self.settled: dict[int, tuple[Any, list[Any]]] = {}
        self.names: dict[int, list[str]] = {}
        self.values: dict[int, Any] = {}

    def changes(self, number: int) -> dict[str, Any]:
        keeper, before = self.keeper, self.keeper.places
        self._note_imports()
        for name, value in (*list(shell.user_ns.items()), *libraries.collect().items()):
            if type(name) is str and name not in _NOT_SAVED:
                self._sort(name, value)
        for name, place in before.items():  # settings of libraries that this call never imported
            if name[0] == "<" and name not in self.places and not libraries.is_live(name):
                self.places[name] = place
        for members in self._connect(self._dump_each()):
            self._save_group(members)
        entries = os.listdir(shell.folder) if os.path.isdir(shell.folder) else []
        try:
            if keeper.files or entries:
                keeper.folder().scan(self, keeper.limit)
        except ImportError as error:
            self.lost.update({f"./{entry}": str(error) for entry in entries})
        for name, why in self.lost.items():
            self.places[name] = [LOST, why]
        changed = {name: place for name, place in self.places.items() if before.get(name) != place}
        keeper.places, keeper.known, keeper.settled = self.places, self.known, self.settled
        changes: dict[str, Any] = {
            "names": {
                **dict.fromkeys(before.keys() - self.places.keys()),
                **{name: None if place[0] == LOST else place for name, place in changed.items()},
            },
            "lost": {name: [place[1], number] for name, place in changed.items() if place[0] == LOST},
            "groups": self.groups,
            "about": {},
            "members": {},
        }
        for name in changed.keys() & shell.user_ns.keys():
            _describe(name, shell.user_ns[name], changes, keeper.described)
        return changes

    def _note_imports(self) -> None:
        nodes, shell.statements = shell.statements, []
        for node in nodes:
            if isinstance(node, _ast.Import):
                libraries.note_imports(alias.name for alias in node.names)
            elif isinstance(node, _ast.ImportFrom) and node.module in sys.modules:
                libraries.note_imports([node.module, *(f"{node.module}.{a.name}" for a in node.names)])
                for alias in node.names:
                    everything = (n for n in dir(sys.modules[node.module]) if n in shell.user_ns)
                    for name in everything if alias.name == "*" else [alias.name]:
                        self.keeper.imported[alias.asname or name] = (node.module, name)
            for block in ("body", "orelse", "handlers", "finalbody"):
                nodes += getattr(node, block, ())

    def _sort(self, name: str, value: Any) -> None:
        if id(value) in self.keeper.settled and name not in self.keeper.imported:
            self.settled[id(value)] = self.keeper.settled[id(value)]
            self.places[name] = self.settled[id(value)][1]
            return
        if type(value) is Placeholder:
            state = Placeholder.state(value)
            if not state.loaded:
                self.places[name] = state.place
                return
            value = state.value
        module, attribute = self.keeper.imported.get(name) or libraries.owner(value)
        if attribute and getattr(sys.modules.get(module), attribute, self) is value:
            self.places[name] = [IMPORT, f"{module} {attribute}"]
        elif issubclass(type(value), Module) and getattr(value, "__spec__", None):
            self.places[name] = [IMPORT, value.__name__]
        else:
            self.values[id(value)] = value
            self.names.setdefault(id(value), []).append(name)

    def _lose(self, key: int, error: BaseException) -> None:
        why = str(error) if isinstance(error, pickling.TooLarge) else f"it cannot be saved ({error})"
        self.lost.update(dict.fromkeys(self.names[key], why[:300]))
        self.keeper.lost_identities[self.names[key][0]] = key

    def _dump_each(self) -> dict[int, pickling.Dump]:
        keeper, dumps = self.keeper, {}
        # A short string may be shared by chance; joining groups over it would only cost bytes.
        watched = {key for key, v in self.values.items() if type(v) not in (str, bytes, tuple) or len(v) > 20}
        watched |= {key for key, value in self.values.items() if type(value) is tuple and value}
        for key, value in self.values.items():
            if self._is_still_lost(key):
                continue
            thrifty = all(map(is_result, self.names[key]))
            try:
                dump = pickling.dump([value], RESULT_BYTES if thrifty else keeper.limit, watched, thrifty)
                if dump.size > keeper.limit:
                    self._compress(dump)
            except Exception as error:
                self._lose(key, error)
                continue
            dumps[key] = dump
        return dumps

    def _is_still_lost(self, key: int) -> bool:
        """A resident need not find out after every cell that a value which the cell left alone is too large."""
        places = {name: self.keeper.places.get(name, ["", ""]) for name in self.names[key]}
        if all(
            place[0] == LOST and "too large" in place[1] and name not in self.source for name, place in places.items()
        ):
            if self.keeper.lost_identities.get(self.names[key][0]) == key:
                self.places.update(places)
                return True
        return False

    def _compress(self, dump: pickling.Dump) -> None:
        """Raise if `dump` cannot fit. The answer is remembered: a resident asks after every cell."""
        limit, sizes = self.keeper.limit, self.keeper.oversized
        if dump.digest not in sizes:
            sizes[dump.digest] = len(dump.compressed(limit))
        if sizes[dump.digest] > limit:
            raise pickling.TooLarge(limit)

    def _connect(self, dumps: dict[int, pickling.Dump]) -> list[dict[int, pickling.Dump]]:
        holder = {key: key for key in dumps}  # of each shared object, the first value that holds it
        group_of = {key: {key: dump} for key, dump in dumps.items()}
        for key, dump in dumps.items():
            for other in {holder.setdefault(shared, key) for shared in dump.shared}:
                small, large = sorted((group_of[key], group_of[other]), key=len)
                if small is not large:
                    large.update(small)
                    group_of.update(dict.fromkeys(small, large))
        return list({id(group): group for group in group_of.values()}.values())

    def _save_group(self, members: dict[int, pickling.Dump]) -> None:
        # Parts come before what contains them, so a value that will not load spoils no other.
        keys = sorted(members, key=lambda key: members[key].size)
        while keys:
            try:
                values = [self.values[key] for key in keys]
                dump = members[keys[0]] if len(keys) == 1 else pickling.dump(values, self.keeper.limit, set(keys))
                identities = tuple(n[0] if n[0][0] == "<" else k for k in keys for n in [self.names[k]])
                group = self.keeper.known.get((dump.digest, identities))
                if not group:
                    if dump.size > self.keeper.limit:
                        self._compress(dump)
                    group = os.urandom(6).hex()
                    self.groups[group] = dump.describe(self.keeper.limit)
                break
            except Exception as error:
                self._lose(keys.pop(), error)
        for index, key in enumerate(keys):
            self.known[dump.digest, identities] = group  # type: ignore[assignment]
            for name in self.names[key]:
                self.places[name] = [group, index]
            if type(values[0]) in pickling.ATOMS and dump.size < 30 and len(keys) == 1:
                self.settled[key] = values[0], [group, 0]  # holding the value keeps the id its own


def _describe(name: str, value: Any, changes: dict[str, Any], described: set[str]) -> None:
    """Add what the client needs for `%sandbox status`, completion and help."""
    kind = type(value)
    if kind is Placeholder or is_result(name):
        return
    about = changes["about"][name] = {"type": f"{kind.__module__}.{kind.__qualname__}"}
    try:
        if getattr(value, "__module__", None) == "__main__" and callable(value):
            code = getattr(getattr(value, "__init__", 0) if isinstance(value, type) else value, "__code__", None)
            lines = compiler.lines.get(code.co_filename, [])[code.co_firstlineno - 1 :][:12] if code else []
            about.update(source="".join(lines)[:600], doc=(value.__doc__ or "")[:1000])
        if kind is Module or getattr(value, "__module__", None) == "__main__":
            about["members"] = " ".join(n for n in dir(value) if n[0] != "_")[:20_000]
        elif kind.__module__ != "builtins" and about["type"] not in described:
            described.add(about["type"])
            changes["members"][about["type"]] = " ".join(n for n in dir(kind) if n[0] != "_")[:20_000]
    except Exception:  # an object may refuse to be looked at
        pass
