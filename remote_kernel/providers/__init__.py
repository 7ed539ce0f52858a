"""One file a provider: its limits and prices as data, and the translations to and from its API."""

from ..errors import UsageError
from .base import Provider
from .blockrun import BlockRun
from .clervo import Clervo
from .execbox import Execbox
from .payweave import PayWeave
from .sandboxd import Sandboxd

PROVIDERS: dict[str, Provider] = {
    provider.name: provider for provider in (BlockRun(), Sandboxd(), Execbox(), PayWeave(), Clervo())
}


def find(name: str) -> Provider:
    try:
        return PROVIDERS[name.strip().lower()]
    except KeyError:
        raise UsageError(f"There is no provider {name!r}. Choose from {', '.join(PROVIDERS)}.") from None


def that_run(language: str) -> list[str]:
    return [name for name, provider in PROVIDERS.items() if language in provider.languages]


def advice_for_size(size: int, other_than: str) -> str:
    fitting = [
        name
        for name, provider in PROVIDERS.items()
        if provider.request_bytes >= size and name != other_than and not provider.closed
    ]
    if fitting:
        return f"`%sandbox use {fitting[0]}` would take it."
    if other_than != "blockrun":
        return "`%sandbox use blockrun` takes it in pieces, and then keeps it."
    return "No provider takes that in one call; work on a part at a time."
