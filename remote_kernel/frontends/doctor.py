"""`sandbox-kernel doctor`: what works, what it costs, and where a provider differs from our contract."""

import json
import platform
from importlib.metadata import version

from .. import __version__
from ..cells import Cell
from ..console import Console
from ..errors import SandboxError
from ..jobs import Job
from ..payment.call import Call
from ..payment.exchange import Exchange
from ..payment.protocol import Offer
from ..payment.purse import Purse
from ..providers import PROVIDERS
from ..providers.base import Provider
from ..providers.blockrun import FLAT_SECONDS, BlockRun
from ..session import Session
from ..units import dollars
from .install import NAMES

# It looks for a route out rather than calling anyone.
_PROBE = """
import importlib.util, json, platform
try:
    routes = [line.split()[1] for line in open("/proc/net/route").readlines()[1:]]
    network = "00000000" in routes
except OSError:
    network = None
packages = [name for name in ("numpy", "pandas", "matplotlib", "pip") if importlib.util.find_spec(name)]
print(json.dumps({"python": platform.python_version(), "packages": packages, "network": network}))
"""


class Doctor:
    def __init__(self, session: Session, console: Console) -> None:
        self.session, self.account, self.console = session, session.account, console
        self.problems = 0

    def _line(self, subject: str, text: str, is_problem: bool = False) -> None:
        self.problems += is_problem
        self.console.say("answer", f"- {'PROBLEM' if is_problem else 'ok'}: {subject}: {text}")

    def check_install(self) -> None:
        from jupyter_client.kernelspec import find_kernel_specs

        from ..practice.machine import bubblewrap_works

        libraries = ", ".join(f"{name} {version(name)}" for name in ("ipykernel", "ipython", "httpx", "eth-account"))
        self._line(
            "install",
            f"sandbox-kernel {__version__}, Python {platform.python_version()}, {platform.system()}; {libraries}",
        )
        missing = [name for name in NAMES if name not in find_kernel_specs()]
        self._line("kernels", "run `sandbox-kernel install`" if missing else ", ".join(NAMES), bool(missing))
        self._line(
            "practice", "isolated by bubblewrap" if bubblewrap_works() else "needs bubblewrap, or practice_unisolated"
        )
        for variable in self.account.settings.ignored:
            self._line("settings", f"{variable} is ignored with a stored wallet; use `sandbox-kernel config set`", True)

    def check_wallet(self) -> None:
        try:
            address = self.account.wallet.address()
            balance = self.account.chain(self.console.tick).balance(address)
        except SandboxError as error:
            return self._line("wallet", str(error).strip(), True)
        advice = "" if balance else "; send it USDC on Base"
        return self._line("wallet", f"{address[:6]}…{address[-4:]}, {dollars(balance)}{advice}", not balance)

    def _calls(self, provider: Provider) -> list[Call]:
        job = Job(
            "print(1)",
            str(
                provider.find_language(
                    "python", lambda path: self.account.fetch(provider.name, path, None, self.console.tick)
                )
            ),
            timeout=5,
        )
        return [
            *([provider.create(FLAT_SECONDS)] if isinstance(provider, BlockRun) else []),
            provider.request([job], "sb-quote"),
        ]

    def quote(self, provider: Provider) -> int | None:
        """The price of a probe, if the provider gives a quote that we would pay."""
        parts, total = [], 0
        try:
            for call in self._calls(provider):
                exchange = Exchange(call, Purse(self.account, self.console))
                offer = exchange.quote()
                if not isinstance(offer, Offer):
                    raise provider.unexpected("it asked for no payment", offer.body)
                exchange.check(offer)
                differs = f" (DIFFERS from the list price, {dollars(call.list_price)})" * (
                    offer.amount != call.list_price
                )
                parts.append(
                    f"{call.path} {dollars(offer.amount)}{differs}, x402 v{offer.version}, {offer.window} s to pay"
                )
                total += offer.amount
        except SandboxError as error:
            is_expected = provider.closed and not self.account.practice
            self._line(provider.name, "its service was shut down. " * is_expected + str(error), not is_expected)
            return None
        self._line(provider.name, "; ".join(parts))
        return total

    def probe(self, provider: Provider, price: int) -> None:
        if not self.console.ask(f"Run a probe on {provider.name} for {dollars(price)}?"):
            return self._line(f"{provider.name} probe", "skipped, nothing was charged")
        try:
            self.session.provider = provider
            result = self.session.run(Cell(_PROBE), _AskOnly(self.console))
            result.raise_for_error()
            found = json.loads(result.stdout)
            python, packages, network = (
                str(found["python"]),
                [str(name) for name in found["packages"]],
                found["network"],
            )
        except (SandboxError, ValueError, KeyError, TypeError) as error:
            return self._line(f"{provider.name} probe", f"{type(error).__name__}: {error}", True)
        expected = [name for name in provider.packages.split(", ") if name in ("numpy", "pandas", "matplotlib")]
        differences = [
            *[f"Python is not {provider.python}"]
            * (provider.python != "unknown" and not python.startswith(f"{provider.python}.")),
            *(f"{name} is missing" for name in expected if name not in packages),
            *[f"the network is not {'on' if provider.network else 'off'}"]
            * (None not in (network, provider.network) and network != provider.network),
            *["it cost more than its quote"] * (result.cost * 1_000_000 > price),
        ]
        route = {True: "a route out", False: "no route out"}.get(network, "unknown")
        facts = (
            f"Python {python:.20}; packages: {' '.join(packages) or 'none':.100}; network: {route}; "
            f"{result.seconds:.1f} s; ${result.cost:f}"
        )
        return self._line(
            f"{provider.name} probe",
            facts + (f". DIFFERS from our contract: {'; '.join(differences)}" if differences else ""),
        )

    def run(self, paid: bool) -> int:
        self.check_install()
        self.check_wallet()
        for provider in PROVIDERS.values():
            price = self.quote(provider)
            if paid and price is not None:
                self.probe(provider, price)
        return int(bool(self.problems))


class _AskOnly(Console):
    def __init__(self, inner: Console) -> None:
        super().__init__()
        self.read = inner.read  # type: ignore[method-assign]
