"""Settings, from the user's config file and the environment; never from the working directory.

VS Code loads a folder's `.env` into kernels, so the environment is not trusted with a stored wallet:
unless it also supplies the key, it may lower a cap but neither raise one nor change an address.
"""

import difflib
import ipaddress
import os
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs
from traitlets import Bool, Float, Int, Unicode
from traitlets.config import Configurable

from .errors import UsageError
from .storage import write_private
from .units import DOLLAR, as_decimal, parse_dollars

PREFIX = "SANDBOX_KERNEL_"
KEY_VARIABLE = f"{PREFIX}PRIVATE_KEY"
FORMAT_VERSION = 1


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _url(value: object) -> str:
    text = str(value).strip().rstrip("/")
    try:
        parts = urlsplit(text)
        is_safe = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
        if is_safe and parts.hostname and parts.port != 0 and text.isprintable():
            return text
    except ValueError:
        pass
    raise UsageError(f"{text!r} is not an https:// address (http:// is for this machine only).")


def _origin(value: object) -> str:
    parts = urlsplit(_url(value))
    if parts.path or parts.query or parts.fragment:
        raise UsageError(f"Give only the origin, {parts.scheme}://{parts.netloc}; the paths are fixed.")
    return f"{parts.scheme}://{parts.netloc}"


def _switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise UsageError(f"{value!r} is neither on nor off.")
    return word in ("1", "true", "yes", "on")


def _ratio(value: object) -> float:
    try:
        return parse_dollars(str(value).strip().lower().removesuffix("x").replace("$", "?")) / DOLLAR
    except UsageError:
        raise UsageError(f"{value!r} is not a multiple. Write it like 3 or 4.5.") from None


def _provider(value: object) -> str:
    from .providers import find

    return find(str(value)).name


def _text(value: object) -> str:
    return str(value).strip()


def _cap(default: float, help: str) -> Any:
    return Int(int(default * DOLLAR), help=help).tag(config=True, parse=parse_dollars, trust="lower")


def _address(default: str, help: str, parse: Any = _origin) -> Any:
    return Unicode(default, help=help).tag(config=True, parse=parse, trust="with key")


class Settings(Configurable):
    """`trust` is what the environment may do: `any`, `turn on`, `lower`, `with key` or `never`."""

    provider = Unicode("blockrun", help="where cells run").tag(config=True, parse=_provider, trust="any")
    max_per_cell = _cap(0.25, "dollars for all the calls of one cell")
    max_per_session = _cap(1, "dollars for a kernel's life")
    max_per_day = _cap(5, "dollars in any 24 hours, over all kernels")
    max_price_ratio = Float(3, help="refuse a quote above this many times the list price").tag(
        config=True, parse=_ratio, trust="lower"
    )
    receipts = Bool(True, help="show a line with the price after each cell").tag(
        config=True, parse=_switch, trust="any"
    )
    practice = Bool(False, help="use local practice providers and play money").tag(
        config=True, parse=_switch, trust="turn on"
    )
    practice_unisolated = Bool(False, help="without bubblewrap, let practice run code as you").tag(
        config=True, parse=_switch, trust="never"
    )
    practice_wheels = Unicode("", help="a folder of wheels for practice BlockRun's pip").tag(
        config=True, parse=_text, trust="never"
    )
    execbox_url = _address("https://execbox.xyz", "execbox's origin")
    payweave_url = _address("https://sandbox.payweave.services", "PayWeave's origin")
    blockrun_url = _address("https://blockrun.ai", "BlockRun's origin")
    sandboxd_url = _address("https://sandboxd-code-run.saastemly.com", "Sandboxd's origin")
    clervo_url = _address("https://api.clervo.dev", "Clervo's origin")
    rpc_url = _address("https://mainnet.base.org", "a Base node, for balances and open payments", _url)
    proxy = _address("", "an HTTP proxy for providers and the node", _text)

    home: Path
    sources: dict[str, str]  # where each value that is not the default came from
    asks_for_practice: bool  # as the file and the environment have it, whatever the caller chose
    ignored: list[str]  # variables that the environment was not allowed to set

    def shown(self, name: str) -> str:
        value = getattr(self, name)
        if name.startswith("max_per_"):
            return f"{as_decimal(value):f}"
        return ("on" if value else "off") if isinstance(value, bool) else str(value)


TRAITS = Settings.class_traits(config=True)


def find_home() -> Path:
    chosen = os.environ.get(f"{PREFIX}HOME", "").strip()
    return Path(chosen or platformdirs.user_data_dir("sandbox-kernel", appauthor=False)).expanduser().resolve()


def _name(key: str) -> str:
    name = key.strip().lower().replace("-", "_").removeprefix(PREFIX.lower())
    if name not in TRAITS:
        close = difflib.get_close_matches(name, TRAITS, 1)
        hint = f"Did you mean {close[0]}?" if close else "`sandbox-kernel config show` lists them."
        raise UsageError(f"There is no setting {key!r}. {hint}")
    return name


def _parse(name: str, value: object, where: str) -> Any:
    try:
        return TRAITS[name].metadata["parse"](f"{value:f}" if isinstance(value, float) else value)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def _read_config(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        entries = tomllib.loads(text)
    except FileNotFoundError:
        return "", {}
    except (OSError, ValueError) as error:
        raise UsageError(
            f'{path} cannot be read: {error}. It is UTF-8 TOML, with lines like max_per_day = "$2.50".'
        ) from None
    versions = [entries.pop(key) for key in list(entries) if key.lower() == "version"]
    if versions and str(versions[0]) != str(FORMAT_VERSION):
        raise UsageError(f"{path} is in format {versions[0]}, from a newer sandbox-kernel. Upgrade to use it.")
    return text, entries


def load(home: Path | None = None, practice: bool | None = None) -> Settings:
    settings = Settings()
    settings.home, settings.sources, settings.ignored = home or find_home(), {}, []
    path = settings.home / "config.toml"
    for key, value in _read_config(path)[1].items():
        try:
            name = _name(key)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
        setattr(settings, name, _parse(name, value, f"{key} in {path}"))
        settings.sources[name] = "config file"
    has_key = bool(os.environ.get(KEY_VARIABLE, "").strip())
    for name in sorted(TRAITS, key=lambda name: name != "practice"):
        variable, trust = PREFIX + name.upper(), TRAITS[name].metadata["trust"]
        if os.environ.get(variable, "").strip():
            value = _parse(name, os.environ[variable], variable)
            may_lower = trust == "lower" and (settings.practice or value <= getattr(settings, name))
            if trust == "any" or (trust == "turn on" and value) or may_lower or (has_key and trust != "never"):
                setattr(settings, name, value)
                settings.sources[name] = variable
            elif value != getattr(settings, name):
                settings.ignored.append(variable)
        if name == "practice":
            settings.asks_for_practice = settings.practice
            settings.practice = settings.practice if practice is None else practice
    return settings


def store(home: Path, key: str, value: str) -> str:
    """Set one value in the config file, keeping the rest and its comments. Returns the setting's name."""
    import tomlkit

    name, path = _name(key), home / "config.toml"
    parsed = _parse(name, value, name)
    document = tomlkit.parse(_read_config(path)[0].replace("\r\n", "\n"))
    for spelling in [k for k in document if k != name and k.lower().replace("-", "_") in (name, "version")]:
        if spelling != "version":
            del document[spelling]
    document["version"] = FORMAT_VERSION
    document[name] = f"{as_decimal(parsed):f}" if name.startswith("max_per_") else parsed
    write_private(path, tomlkit.dumps(document).encode(), replace=True)
    return name
