"""Opens what the runner reports."""

from collections.abc import Iterable

from pydantic import TypeAdapter, ValidationError

from ..errors import UnexpectedReplyError, excerpt
from ..model.jobs import Completed
from ..model.units import size
from ..providers.base import Provider
from ..wire import envelope
from ..wire.messages import End, Event, Report

SMALLEST_REPLY = 24_000
_REPORT = TypeAdapter(Report)


class NoResultError(UnexpectedReplyError):
    """The provider ran the job, but the runner's report is not in what it printed."""


def ends(events: Iterable[Event]) -> list[End]:
    return [event for event in events if event["kind"] == "end"]


def parse(body: bytes, provider: Provider) -> Report:
    try:
        return _REPORT.validate_python(envelope.decode(body))
    except ValidationError as error:  # its own text is not safe to show
        raise provider.unexpected(error.errors(include_input=False)[0]["msg"], "") from None
    except ValueError as error:
        raise provider.unexpected(str(error), "") from error


def of_job(done: Completed, marker: str, provider: Provider) -> Report:
    """From a job that started the runner. One that was cut short teaches the provider's limit."""
    try:
        body = envelope.unframe(done.stdout, marker, done.spilled)
    except ValueError as error:
        failure = provider.unexpected(str(error), done.stdout[-300:])
        fitting = max(0, envelope.bytes_within(len(done.stdout)))
        if isinstance(error, envelope.CutShort) and (provider.limits.spill_files or fitting >= SMALLEST_REPLY):
            provider.limits.stdout_bytes = min(provider.limits.stdout_bytes, fitting)
            failure.add(f"It cuts output at {size(len(done.stdout))}. Later replies allow for that: run it again.")
        raise failure from error
    if body is not None:
        return parse(body, provider)
    printed = (done.stderr or done.stdout).strip()[-300:]
    if done.error:
        detail = f" It printed {excerpt(printed)}." if printed else ""
        raise NoResultError(f"The cell gave no result on {provider.name}. {done.error.value}{detail}")
    raise provider.unexpected("the cell's result is not in it", printed)
