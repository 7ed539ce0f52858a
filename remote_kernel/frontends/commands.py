"""Carries out a `%sandbox` line."""

from argparse import Namespace

from ..console import Console
from ..transfer import Files
from ..units import parse_seconds
from . import reports
from .directives import HELP
from .tables import Answer


def run_command(given: Namespace, files: Files, console: Console) -> None:
    session = files.session
    match given.command:
        case "use":
            lifetime = parse_seconds(given.lifetime) if given.lifetime else None
            answer = Answer(" ".join(session.use(given.provider, console, given.gpu, lifetime)))
        case "providers":
            answer = reports.providers(session.provider.name)
        case "status":
            answer = reports.status(session)
        case "spend":
            answer = reports.spend(session.account, console, given.export)
        case "wallet":
            answer = reports.wallet(session.account, console)
        case "upload":
            answer = Answer(files.upload(given.paths, console))
        case "download":
            answer = Answer(files.download(given.paths, console, given.force))
        case "reset":
            session.reset(console)
            answer = Answer("All variables and files in the sandbox are forgotten.")
        case _:
            answer = Answer(HELP, f"<pre>{HELP}</pre>")
    console.say("answer", answer.text, answer.html)
