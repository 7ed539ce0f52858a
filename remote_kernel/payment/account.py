"""One session's means of paying: settings, wallet, ledger, connections and remembered quotes."""

import secrets
from collections.abc import Callable, Mapping

from .. import settings as config
from ..settings import Settings
from ..waiting import in_background, result_of
from .call import Call, Response
from .chain import Chain
from .ledger import Ledger
from .protocol import Offer
from .transport import Transport
from .wallet import Wallet, random_signer


class Account:
    def __init__(self, settings: Settings, notebook: str = "", runs_code: bool = True) -> None:
        self.settings, self.notebook = settings, notebook
        self.session = secrets.token_hex(8)
        self.transport = Transport()
        self.quotes: dict[tuple[str, str | None], tuple[Offer, float]] = {}
        self.practice = None
        if settings.practice:
            from ..practice import start

            # A practice signature would be valid on the real chain, so it never comes from the real key.
            self.wallet = Wallet(settings.home, random_signer())
            self.practice = start(settings, runs_code)
        else:
            self.wallet = Wallet(settings.home)
        self.ledger = Ledger(settings.home / f"{'practice-' * settings.practice}ledger.sqlite3")

    def reload(self) -> Settings:
        """Settings change without a restart, except whether the money is real."""
        self.settings = config.load(self.settings.home, self.settings.practice)
        return self.settings

    def origin(self, service: str) -> str:
        return self.practice.url(service) if self.practice else getattr(self.settings, f"{service}_url")

    def is_real_host(self, provider: str) -> bool:
        host = config.TRAITS[f"{provider}_url"].default_value.partition("://")[2]
        return self.origin(provider).partition("://")[2].lower().partition(":")[0].rstrip(".") == host

    def quote_key(self, call: Call) -> tuple[str, str | None]:
        return self.origin(call.provider) + call.path, call.terms

    def likely_price(self, call: Call) -> int:
        known = self.quotes.get(self.quote_key(call))
        return known[0].amount if known else call.list_price

    def send(self, service: str, path: str, body: bytes | None, headers: Mapping[str, str], seconds: float) -> Response:
        return self.transport.send(self.origin(service) + path, body, headers, seconds, self.settings.proxy)

    def fetch(self, service: str, path: str, body: bytes | None, tick: Callable[[], None]) -> Response:
        """A request that costs nothing."""
        return result_of(in_background(lambda: self.send(service, path, body, {}, 20)), tick)

    def chain(self, tick: Callable[[], None]) -> Chain:
        return Chain(lambda body: self.fetch("rpc", "", body, tick))

    def session_total(self) -> int:
        return self.ledger.usage(self.session, holds=False).session

    def close(self) -> None:
        self.transport.close()
        self.ledger.close()
        if self.practice:
            self.practice.close()
