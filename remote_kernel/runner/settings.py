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


def read_logging(logging: Any) -> dict[Any, Any]:
    settings: dict[Any, Any] = {0: (logging.root.manager.disable, dict(logging._levelToName))}
    for name, logger in {"": logging.root, **logging.root.manager.loggerDict}.items():
        if isinstance(logger, logging.Logger):
            # A library gives its own loggers their handlers and filters again whenever it is imported.
            is_librarys = "-packages" in (getattr(sys.modules.get(name.partition(".")[0]), "__file__", None) or "")
            attached = {} if is_librarys else {"handlers": logger.handlers, "filters": logger.filters}
            values = {"level": logger.level, "propagate": logger.propagate, "disabled": logger.disabled, **attached}
            if logger.level or logger.disabled or not logger.propagate or any(attached.values()):
                settings[name] = values
    return settings


def apply_logging(logging: Any, settings: dict[Any, Any]) -> None:
    for name, values in settings.items():
        if name == 0:
            logging.disable(values[0])
            for level in values[1].items():
                logging.addLevelName(*level)
        else:
            vars(logging.getLogger(name)).update(values)
            logging.getLogger(name).setLevel(values["level"])


def read_pandas(pandas: Any) -> dict[str, Any]:
    config = pandas._config.config
    return {name: config._get_root(name)[0][name.rpartition(".")[2]] for name in config._registered_options}


def apply_pandas(pandas: Any, settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if name in pandas._config.config._registered_options:
            pandas.set_option(name, value)


def read_matplotlib(matplotlib: Any) -> dict[str, Any]:
    named = matplotlib.colors.get_named_colors_mapping()  # seaborn's themes change the one-letter colours
    return dict(dict.items(matplotlib.rcParams), letters={letter: named[letter] for letter in "bgrmyck"})


def apply_matplotlib(matplotlib: Any, settings: dict[str, Any]) -> None:
    matplotlib.colors.get_named_colors_mapping().update(settings.get("letters", {}))
    dict.update(matplotlib.rcParams, {name: value for name, value in settings.items() if name != "letters"})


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
