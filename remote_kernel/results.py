"""What running a cell or a job gives back."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from .console import Output
from .errors import RemoteError
from .outputs.collector import Collector

Status = Literal["ok", "failed", "not run", "unknown"]


@dataclass(repr=False)
class Result:
    provider: str
    status: Status = "ok"
    error: RemoteError | None = None
    exit_code: int | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    cost: Decimal = Decimal(0)
    seconds: float = 0.0
    collector: Collector = field(default_factory=Collector)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def outputs(self) -> list[Output]:
        """As they would be saved in a notebook."""
        return self.collector.outputs

    @property
    def stdout(self) -> str:
        return "".join(output["text"] for output in self.outputs if output.get("name") == "stdout")

    @property
    def stderr(self) -> str:
        return "".join(output["text"] for output in self.outputs if output.get("name") == "stderr")

    @property
    def text(self) -> str | None:
        """The last expression, as IPython prints it."""
        results = [output for output in self.outputs if output["output_type"] == "execute_result"]
        return results[-1]["data"].get("text/plain") if results else None

    def fail(self, error: RemoteError, status: Status = "failed") -> None:
        self.status, self.error = status, error

    def raise_for_error(self) -> None:
        if self.error:
            raise self.error

    def __repr__(self) -> str:
        detail = str(self.error) if self.error else self.text or self.stdout
        return f"<Result {self.status} on {self.provider}, ${self.cost:f}: {detail[:70]!r}>"
