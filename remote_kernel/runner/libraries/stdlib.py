"""The standard library's settings."""

from __future__ import annotations

import sys
from typing import Any

from ..base import namespace, registry

_filters: list[Any] = []


def read_random(random: Any) -> dict[str, Any]:
    return {"state": random.getstate()}


def apply_random(random: Any, settings: dict[str, Any]) -> None:
    random.setstate(settings["state"])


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
    return {"filters": filters if _filters or namespace.config.get("uses_warnings") else []}


def apply_warnings(warnings: Any, settings: dict[str, Any]) -> None:
    for action, message, (module, name), *rest in settings["filters"]:
        stand_in = _ByName(name, (Warning,), {"__module__": module})
        kind = getattr(sys.modules[module], name) if module == "builtins" else stand_in
        _filters.append((action, message, kind, *rest))
    _restore_filter_order()
    registry.after_restore.append(_restore_filter_order)


def _restore_filter_order() -> None:
    """Imports add warning filters. Those made while restoring really came before the user's own."""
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


def read_locale(locale: Any) -> dict[str, Any]:
    return {"all": locale.setlocale(locale.LC_ALL)}


def apply_locale(locale: Any, settings: dict[str, Any]) -> None:
    locale.setlocale(locale.LC_ALL, settings["all"])


def read_csv(csv: Any) -> dict[Any, Any]:
    fields = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict".split()
    dialects = {name: {key: getattr(csv.get_dialect(name), key) for key in fields} for name in csv.list_dialects()}
    return {**dialects, 0: csv.field_size_limit()}


def apply_csv(csv: Any, settings: dict[Any, Any]) -> None:
    csv.field_size_limit(settings.get(0, csv.field_size_limit()))
    for name in settings.keys() - {0}:
        csv.register_dialect(name, **settings[name])


def read_signal(signal: Any) -> dict[int, Any]:
    handlers = {int(number): signal.getsignal(number) for number in signal.Signals}
    return {number: handler for number, handler in handlers.items() if getattr(handler, "__module__", "") == "__main__"}


def apply_signal(signal: Any, settings: dict[int, Any]) -> None:
    for item in settings.items():
        signal.signal(*item)
