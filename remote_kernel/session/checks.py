"""Refuses, before paying, what could only waste its price."""

import re
from collections.abc import Callable
from dataclasses import replace

from ..errors import TooLargeError, UsageError
from ..executors.base import Executor
from ..model.cells import MAX_SOURCE_CHARACTERS, Cell
from ..model.jobs import Job, canonical_language
from ..model.units import duration, size
from ..payment.call import Response
from ..providers import registry
from ..providers.base import Provider

_INSTALLS = re.compile(r"get_ipython\(\)\.(run_line_magic\('pip', |system\(['\"](python3? -m )?pip3? )['\"]?install")


def check_cell(cell: Cell, executor: Executor) -> str:
    """For Python cells. Returns a warning, if there is one."""
    provider, other = executor.provider, registry.LEASING.name
    if len(cell.text) > MAX_SOURCE_CHARACTERS:
        raise TooLargeError(f"The cell's source is {size(len(cell.text))}; the limit is 10 MB. Upload data as a file.")
    if cell.options.args or cell.options.compiler_options:
        raise UsageError("--args and --compiler-options are for --raw and for other languages.")
    executor.allowance(cell)
    installs = _INSTALLS.search(cell.source)  # which raises for a magic that the sandbox lacks
    if provider.leasing:
        return ""
    if cell.input_modules and provider.capabilities.packages == ():
        raise UsageError(
            f"{provider.name} has no {min(cell.input_modules)} to hold that variable. Send plain lists "
            f"and dicts, or use {other}."
        )
    if not installs:
        return ""
    if provider.capabilities.network is False:
        raise UsageError(f"{provider.name} has no network, so pip cannot install. `%sandbox use {other}` can.")
    return (
        f"{provider.name} may have no network, and forgets an install after this cell. On {other} it works and lasts."
    )


def unexpanded_variable(cell: Cell) -> str:
    """A warning, if there is one."""
    for key, value in cell.options.env.items():
        if re.fullmatch(r"\$(\w+|\{\w+\})", value):
            return (
                f"--env gave {key} the text {value} itself. `%sandbox secret {key}` passes a value from this machine."
            )
    return ""


def check_job(job: Job, provider: Provider, fetch: Callable[[str], Response]) -> Job:
    """Returns `job` with its language as the provider names it. `fetch` gets one of the provider's free pages."""
    language = canonical_language(job.lang)
    found = provider.find_language(language, fetch)
    if not found:
        raise UsageError(
            f"{provider.name} does not run {job.lang!r}. {registry.advice_for_language(language, provider)}"
        )
    most = provider.limits.max_seconds + provider.limits.grace + provider.limits.margin
    if (job.timeout or 0) > most:
        raise UsageError(f"{provider.name} allows a program {duration(most)} at most. Give a shorter --timeout.")
    job = replace(job, lang=found)
    try:
        provider.request([job])
    except TooLargeError as error:
        error.add(registry.advice_for_size(error.size, provider))
        raise
    return job
