"""Carries the settings of the process, of the libraries in `registry`, and of the user's own modules.

Only those that differ from their values at import are saved, and they are applied at the next import.
"""

from __future__ import annotations

import os
import sys
from typing import Any, Callable, Iterable

from ...wire.names import bare, library_name
from ..base import blobs, compiler, imports, namespace, registry
from ..pickling.reducing import ATOMS

# Packages that change a library merely by being imported.
_PLUG_INS = {"matplotlib": ("seaborn", "mpl_toolkits", "scienceplots", "cmocean", "colorcet")}
_imported: list[str] = []
_defaults: dict[str, dict[Any, Any]] = {}
_pending: dict[str, dict[Any, Any]] = {}  # loaded, for a library that is not imported yet
_own: dict[str, Any] = {}
_load: Callable[[str], None]


def _read_os(module: Any) -> dict[Any, Any]:
    secrets = blobs.environment()
    settings: dict[Any, Any] = {key: value for key, value in os.environ.items() if value != secrets.get(key)}
    try:
        return {**settings, 0: os.getcwd().replace(namespace.folder, ".", 1)}
    except OSError:  # the working directory was removed
        return {**settings, 0: "."}


def _apply_os(module: Any, settings: dict[Any, Any]) -> None:
    for key, value in settings.items():
        if key == 0:
            os.makedirs(os.path.join(namespace.folder, value), exist_ok=True)
            os.chdir(os.path.join(namespace.folder, value))
        elif value is None:
            os.environ.pop(key, None)
        else:
            os.environ[key] = value
    if "TZ" in settings:
        imports.load("time").tzset()


_PATH = sys.path[:]


def _read_sys(module: Any) -> dict[str, Any]:
    return {
        "future": compiler.future_flags,
        "config": dict(namespace.config),
        "imported": _imported[:],
        "recursion": sys.getrecursionlimit(),
        "path": [(index, path) for index, path in enumerate(sys.path) if path not in _PATH],
    }


def _apply_sys(module: Any, settings: dict[str, Any]) -> None:
    compiler.future_flags |= settings.get("future", 0)
    namespace.config.update(settings.get("config", {}))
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
            namespace.config["uses_warnings"] = True
        is_plug_in = any(name in plug_ins for plug_ins in _PLUG_INS.values())
        if name in sys.modules and name not in _imported and ("." in name or is_plug_in):
            _imported.append(name)


def _read(module: str) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Its settings, and for each something that tells whether it has changed."""
    if module in _own:
        data = _own[module].read()
        return data, _own[module].fingerprints(data)
    settings = registry.settings[module][0](sys.modules[module])
    return settings, {key: repr(value) for key, value in settings.items()}


def _on_import(module: Any) -> None:
    name = module.__name__
    if imports.is_own(getattr(module, "__spec__", None)):
        from .own_modules import OwnModule

        _own[name] = OwnModule(module)
    _defaults[name] = _read(name)[1]
    _load(library_name(name))
    if name in _pending:
        apply(library_name(name), _pending.pop(name))


def watch(load: Callable[[str], None]) -> None:
    global _load
    _load = load
    imports.on_own_module.append(_on_import)
    registry.settings.update(os=(_read_os, _apply_os), sys=(_read_sys, _apply_sys))
    for module in registry.settings:
        imports.when_imported(module, _on_import)


def is_live(name: str) -> bool:
    return bare(name) in _defaults


def is_due(name: str) -> bool:
    if bare(name) in registry.shown_unasked:
        _import_again(bare(name))
    return is_live(name)


def apply(name: str, settings: dict[Any, Any]) -> None:
    module = bare(name)
    if not is_live(name):
        _pending[module] = settings
    elif module in _own:
        _own[module].apply(settings)
    else:
        registry.settings[module][1](sys.modules[module], settings)


def owner(value: Any) -> tuple[str, str]:
    """The user's own module, and the name in it, that holds this mutable value."""
    for name, module in _own.items():
        if type(value) not in ATOMS and module.name_of(value):
            return name, module.name_of(value)
    return "", ""


def collect() -> dict[str, Any]:
    saved = {library_name(module): settings for module, settings in _pending.items()}
    for module, defaults in list(_defaults.items()):
        try:
            settings, now = _read(module)
        except Exception:  # the library was taken out of sys.modules, or has changed shape
            continue
        changed = {key: settings[key] for key in now if now[key] != defaults.get(key)}
        if module == "os":  # variables that were unset
            changed.update(dict.fromkeys(defaults.keys() - os.environ.keys() - {0}))
        if changed:
            saved[library_name(module)] = {**changed, "": _own[module].stamp} if module in _own else changed
    return saved
