"""The longer entries of `libraries.ENTRIES`: how to read and apply each library's settings."""

from __future__ import annotations

import sys
from typing import Any

from .shell import shell

_filters: list[Any] = []
_printing: list[Any] = []


def read_formatters(formatting: Any) -> dict[Any, Any]:
    """The printers that cells registered. A library registers its own again."""
    return {
        (mime, kind): printer
        for mime, formatter in formatting.formatter.formatters.items()
        for kind, printer in (*formatter.type_printers.items(), *formatter.deferred_printers.items())
        if getattr(printer, "__module__", None) == "__main__"
    }


def apply_formatters(formatting: Any, settings: dict[Any, Any]) -> None:
    for (mime, kind), printer in settings.items():
        formatter = formatting.formatter.formatters[mime]
        (formatter.deferred_printers if isinstance(kind, tuple) else formatter.type_printers)[kind] = printer


def read_decimal(decimal: Any) -> dict[str, Any]:
    context = decimal.getcontext()
    settings = {name: getattr(context, name) for name in "prec rounding Emin Emax capitals clamp".split()}
    return dict(settings, traps=dict(context.traps), flags=dict(context.flags))


def apply_decimal(decimal: Any, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        setattr(decimal.getcontext(), name, value)


class _ByName(type):
    """A warning category that is matched by name, so that a filter does not import its library."""

    def __subclasscheck__(cls, other: type) -> bool:
        return _category(cls) in map(_category, other.__mro__)


def _category(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def _describe_filter(item: Any) -> Any:
    return (*item[:2], _category(item[2]), *item[3:])


def read_warnings(warnings: Any) -> dict[str, Any]:
    filters = [_describe_filter(item) for item in warnings.filters]
    _filters[:] = warnings.filters if _filters else []
    # Libraries add filters of their own as they load, and will again.
    return {"filters": filters if _filters or shell.config.get("uses_warnings") else []}


def apply_warnings(warnings: Any, settings: dict[str, Any]) -> None:
    for action, message, (module, name), *rest in settings["filters"]:
        stand_in = _ByName(name, (Warning,), {"__module__": module})
        kind = getattr(sys.modules[module], name) if module == "builtins" else stand_in
        _filters.append((action, message, kind, *rest))
    restore_filter_order()


def restore_filter_order() -> None:
    if _filters:
        warnings = sys.modules["warnings"]
        known = [_describe_filter(item) for item in _filters]
        warnings.filters[:] = _filters + [f for f in warnings.filters if _describe_filter(f) not in known]
        warnings._filters_mutated()


def read_logging(logging: Any) -> dict[str, Any]:
    plain = (logging.StreamHandler, logging.FileHandler)
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    settings: dict[str, Any] = {
        name: (logger.level, logger.propagate, [h for h in logger.handlers if type(h) in plain])
        for name, logger in loggers.items()
        if isinstance(logger, logging.Logger)
    }
    changed = {name: value for name, value in settings.items() if value != (0, True, [])}
    return dict(changed, **{" disabled": logging.root.manager.disable})


def apply_logging(logging: Any, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name == " disabled":
            logging.disable(value)
        else:
            logger = logging.getLogger(name)
            logger.setLevel(value[0])
            logger.propagate, logger.handlers = value[1:]


def read_pandas(pandas: Any) -> dict[str, Any]:
    config = pandas._config.config
    return {name: config._get_root(name)[0][name.rpartition(".")[2]] for name in config._registered_options}


def apply_pandas(pandas: Any, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name in pandas._config.config._registered_options:
            pandas.set_option(name, value)


def read_matplotlib(matplotlib: Any) -> dict[str, Any]:
    return dict(dict.items(matplotlib.rcParams))


def apply_matplotlib(matplotlib: Any, settings: dict[str, Any]) -> None:
    dict.update(matplotlib.rcParams, settings)


def read_sympy(sympy: Any) -> dict[str, Any]:
    """`init_printing` leaves closures all over, so the call itself is recorded."""
    printing = sympy.interactive.printing
    if not hasattr(printing.init_printing, "__wrapped__"):
        original = printing.init_printing

        from functools import wraps

        @wraps(original)
        def init_printing(*arguments: Any, **keywords: Any) -> None:
            original(*arguments, **keywords)
            _printing[:] = [(arguments, keywords)]

        sympy.init_printing = sympy.interactive.init_printing = printing.init_printing = init_printing
    return {"printing": _printing[:]}


def apply_sympy(sympy: Any, settings: dict[str, Any]) -> None:
    for arguments, keywords in settings["printing"]:
        sympy.init_printing(*arguments, **keywords)
