"""A notebook as the kernel runs it, in this process, with someone at its prompts."""

from dataclasses import dataclass, field
from pathlib import Path

from remote_kernel import SandboxError
from remote_kernel.frontends.commands.notebook import Notebook
from remote_kernel.model.console import Console
from remote_kernel.model.events import Progress, Receipt, Shown
from remote_kernel.providers import registry
from remote_kernel.session.session import Session
from remote_kernel.system.waiting import Cancellation


@dataclass
class Ran(Console):
    answers: list | None
    prompts: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    said: str = ""
    error: str = ""

    @property
    def can_ask(self):
        return self.answers is not None

    def prompt(self, text, secret=False):
        if not self.can_ask:
            return None
        self.prompts.append(text)
        assert self.answers, f"an unexpected question: {text}"
        return self.answers.pop(0)

    def show(self, event):
        if isinstance(event, Shown):
            self.outputs.append(event.output)
        elif not isinstance(event, Progress | Receipt):
            self.said += f"{event.text}\n"

    @property
    def text(self):
        assert not self.error, f"{self.error} {self.said}"
        return self.outputs[-1]["data"]["text/plain"]

    @property
    def stdout(self):
        return "".join(output["text"] for output in self.outputs if output.get("name") == "stdout")


class Book:
    def __init__(self, provider):
        self.session = Session()
        self.session.provider = registry.find(provider)
        self.notebook, self.number = Notebook(self.session, Path.cwd(), Cancellation()), 0

    def run(self, text, *answers, attended=True, queued=()):
        """Each of `answers` must be asked for."""
        ran = Ran(list(answers) if attended else None)
        self.number += 1
        ahead = [(cell, self.number + offset) for offset, cell in enumerate(queued, 1)]
        try:
            self.notebook.execute(text, self.number, ran, lambda: ahead)
        except SandboxError as error:
            ran.error = f"{type(error).__name__}: {error}"
        assert not ran.answers, f"no question came: {ran}"
        return ran

    def run_all(self, *cells):
        return [self.run(cell, queued=cells[index:]) for index, cell in enumerate(cells, 1)]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
