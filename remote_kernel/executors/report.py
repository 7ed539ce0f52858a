"""What the runner reports. User code shares its process, so every field is checked like a stranger's."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictBytes, ValidationError

Name = Annotated[str, Field(min_length=1, max_length=4096)]
Number = Annotated[float, Field(ge=0, le=1e9)]


class Stream(BaseModel):
    kind: Literal["stream"]
    stream: Literal["stdout", "stderr"]
    text: str


class Rich(BaseModel):
    kind: Literal["display", "update", "result"]
    data: dict[str, Any]
    metadata: dict[str, Any]
    id: str | None = None


class Clear(BaseModel):
    kind: Literal["clear"]
    wait: bool


class Failure(BaseModel):
    kind: Literal["error"]
    name: str
    value: str
    traceback: str


class Notice(BaseModel):
    kind: Literal["notice"]
    text: str


class Wanted(BaseModel):
    kind: Literal["wanted"]
    name: Name


class Installed(BaseModel):
    kind: Literal["installed"]
    packages: dict[Name, Annotated[str, Field(pattern=r"^\w[ -~]{0,500}$")] | None] = Field(max_length=2000)


class Values(BaseModel):
    kind: Literal["values"]
    blobs: dict[str, StrictBytes]


class End(BaseModel):
    kind: Literal["end"]
    status: Literal["ok", "error", "died"]
    stopped: Literal["timeout", "interrupt"] | None = None
    exit_code: int = 0
    cut: Number = 0
    seconds: Number = 0


Event = Stream | Rich | Clear | Failure | Notice | Wanted | Installed | Values | End


class GroupReport(BaseModel):
    blob: StrictBytes
    size: Annotated[int, Field(ge=0, le=10**12)]
    reads: str = Field("", max_length=1_000_000)
    modules: str = Field("", max_length=10_000)


class About(BaseModel):
    type: str = Field(max_length=1000)
    source: str = Field("", max_length=1000)
    doc: str = Field("", max_length=1000)
    members: str = Field("", max_length=20_000)


class Changes(BaseModel):
    names: dict[Name, tuple[Name, int | Annotated[str, Field(max_length=4096)]] | None] = {}
    lost: dict[Name, tuple[str, int]] = {}
    groups: dict[Name, GroupReport] = {}
    about: dict[str, About] = {}
    members: dict[Name, Annotated[str, Field(max_length=20_000)]] = {}


class Report(BaseModel):
    events: list[Annotated[Event, Field(discriminator="kind")]] = Field(default=[], max_length=200_000)
    changes: Changes = Changes()
    running: bool = False
    alive: bool = False
    bzip2: bool = False
    refusal: str = ""


def parse(message: Any) -> Report:
    try:
        return Report.model_validate(message)
    except ValidationError as error:
        raise ValueError(error.errors(include_input=False)[0]["msg"]) from None
