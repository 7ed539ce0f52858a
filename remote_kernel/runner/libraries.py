"""Library settings that carry over. A new library is one entry in `ENTRIES`.

An entry has a function that reads the settings as a dict, and one that applies some of them. Only those
that differ from their values at import are saved, and they are applied when the library is next imported.
"""

from __future__ import annotations

import os
import sys
from typing import Any, Callable, Iterable

from . import compiler, imports, pickling
from .shell import shell

_RUNNER, _FORMATTING = f"{__package__}.shell", f"{__package__}.formatting"
# Packages that change a library merely by being imported.
_PLUG_INS = {"matplotlib": ("seaborn", "mpl_toolkits", "scienceplots", "cmocean", "colorcet")}
_imported: list[str] = []
_defaults: dict[str, dict[Any, Any]] = {}
_pending: dict[str, dict[Any, Any]] = {}  # loaded, for a library that is not imported yet
_own: dict[str, Any] = {}
_load: Callable[[str], None]


def _read_os(module: Any) -> dict[Any, Any]:
    try:
        return {**os.environ, 0: os.getcwd().replace(shell.folder, ".", 1)}
    except OSError:  # the working directory was removed
        return {**os.environ, 0: "."}


def _apply_os(module: Any, settings: dict[Any, Any]) -> None:
    for key, value in settings.items():
        if key == 0:
            os.makedirs(os.path.join(shell.folder, value), exist_ok=True)
            os.chdir(os.path.join(shell.folder, value))
        elif value is None:
            os.environ.pop(key, None)
        else:
            os.environ[key] = value
    if "TZ" in settings:
        imports.load("time").tzset()


_PATH = sys.path[:]


def _read_runner(module: Any) -> dict[str, Any]:
    return {
        "future": compiler.future_flags,
        "config": dict(shell.config),
        "imported": _imported[:],
        "recursion": sys.getrecursionlimit(),
        "path": [(index, path) for index, path in enumerate(sys.path) if path not in _PATH],
    }


def _apply_runner(module: Any, settings: dict[str, Any]) -> None:
    compiler.future_flags |= settings.get("future", 0)
    shell.config.update(settings.get("config", {}))
    sys.setrecursionlimit(settings.get("recursion", sys.getrecursionlimit()))
    for index, path in settings.get("path", ()):
        sys.path.insert(index, path)
    for name in settings.get("imported", ()):
        _imported.append(name)
        root = name.partition(".")[0]
        for host in (root, *(host for host, plug_ins in _PLUG_INS.items() if root in plug_ins)):
            imports.when_imported(host, lambda _, name=name: _import_again(name))  # type: ignore[misc]


def _import_again(name: str) -> None:
    try:
        imports.load(name)
    except Exception:  # using it will say why
        pass


def note_imports(names: Iterable[str]) -> None:
    for name in names:
        if name == "warnings":
            shell.config["uses_warnings"] = True
        is_plug_in = any(name in plug_ins for plug_ins in _PLUG_INS.values())
        if name in sys.modules and name not in _imported and ("." in name or is_plug_in):
            _imported.append(name)


def _later(name: str, home: str = "settings") -> tuple[Any, Any]:
    """An entry whose functions, `read_NAME` and `apply_NAME`, are long enough to travel only if needed."""

    def call(verb: str) -> Any:
        if home not in sys.modules[__package__].sources:  # no cell of this call can use the library
            return lambda *arguments: {}
        return lambda *arguments: getattr(imports.load(f"{__package__}.{home}"), verb + name)(*arguments)

    return call("read_"), call("apply_")


ENTRIES: dict[str, tuple[Any, Any]] = {
    "os": (_read_os, _apply_os),
    _RUNNER: (_read_runner, _apply_runner),
    "random": (lambda m: {"state": m.getstate()}, lambda m, settings: m.setstate(settings["state"])),
    "mpmath": (lambda m: {"prec": m.mp.prec}, lambda m, settings: setattr(m.mp, "prec", settings["prec"])),
    _FORMATTING: _later("formatters"),
    "sklearn": (lambda m: m.get_config(), lambda m, settings: m.set_config(**settings)),
    "decimal": _later("decimal"),
    "warnings": _later("warnings"),
    "logging": _later("logging"),
    "numpy": _later("numpy", "arrays"),
    "numpy.random": _later("numpy_random", "arrays"),
    "pandas": _later("pandas"),
    "matplotlib": _later("matplotlib"),
    "sympy": _later("sympy"),
}


def _read(module: str) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Its settings, and for each something that tells whether it has changed."""
    if module in _own:
        data = _own[module].read()
        return data, _own[module].fingerprints(data)
    settings = ENTRIES[module][0](sys.modules[module])
    return settings, {key: repr(value) for key, value in settings.items()}


def _on_import(module: Any) -> None:
    name = module.__name__
    if imports.is_own(getattr(module, "__spec__", None)):
        from .own_modules import OwnModule

        _own[name] = OwnModule(module)
    _defaults[name] = _read(name)[1]
    _load(f"<{name}>")
    if name in _pending:
        apply(f"<{name}>", _pending.pop(name))


def watch(load: Callable[[str], None]) -> None:
    global _load
    _load = load
    imports.on_own_module.append(_on_import)
    for module in ENTRIES:
        imports.when_imported(module, _on_import)


def is_live(name: str) -> bool:
    return name[1:-1] in _defaults


def is_due(name: str) -> bool:
    # These change how plain lists and numbers show, or what any code may warn of, unasked.
    if name[1:-1] in ("sympy", "warnings", _FORMATTING):
        _import_again(name[1:-1])
    return is_live(name)


def apply(name: str, settings: dict[Any, Any]) -> None:
    module = name[1:-1]
    if not is_live(name):
        _pending[module] = settings
    elif module in _own:
        _own[module].apply(settings)
    else:
        ENTRIES[module][1](sys.modules[module], settings)


def reassert() -> None:
    """Imports add warning filters. Those made while restoring really came before the user's own."""
    if f"{__package__}.settings" in sys.modules:
        sys.modules[f"{__package__}.settings"].restore_filter_order()


def owner(value: Any) -> tuple[str, str]:
    """The user's own module, and the name in it, that holds this mutable value."""
    for name, module in _own.items() if type(value) not in pickling.ATOMS else ():
        if module.name_of(value):
            return name, module.name_of(value)
    return "", ""


def collect() -> dict[str, Any]:
    saved = {f"<{module}>": settings for module, settings in _pending.items()}
    for module, defaults in list(_defaults.items()):
        try:
            settings, now = _read(module)
        except Exception:  # the library was taken out of sys.modules, or has changed shape
            continue
        changed = {key: settings[key] for key in now if now[key] != defaults.get(key)}
        changed.update(dict.fromkeys(defaults.keys() - now.keys() if module == "os" else ()))
        if changed:
            saved[f"<{module}>"] = {**changed, "": _own[module].stamp} if module in _own else changed
    return saved
