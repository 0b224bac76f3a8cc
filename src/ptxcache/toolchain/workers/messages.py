"""What goes to a worker and what comes back. Each message is JSON, with byte strings beside it."""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

from ...request.compile import RequestFields
from ...watching.facts import Facts
from ...watching.trace import Event
from ..pch import PchSettings
from ..tools import ProbeAnswer, ProbeInputs, ToolFields


class CompileMessage(TypedDict):
    """Asks for a compile. The one blob is the source."""

    op: Literal["compile", "preprocess"]
    backend: str
    tool: ToolFields
    request: RequestFields
    pch: PchSettings | None


class InputFields(TypedDict):
    kind: str
    name: str
    options: list[str]


class LinkMessage(TypedDict):
    """Asks for a link. The blobs are the inputs."""

    op: Literal["link"]
    backend: str
    tool: ToolFields
    inputs: list[InputFields]
    options: list[str]
    arch: str
    relocatable: bool
    events: list[Event]  # the caller's reads of the toolkit libraries that are among the inputs
    verbatim: bool


class ProbeMessage(TypedDict):
    op: Literal["probe"]
    backend: str
    inputs: ProbeInputs


class DeviceMessage(TypedDict):
    """Asks for the first GPU's target."""

    op: Literal["device"]


Message = CompileMessage | LinkMessage | ProbeMessage | DeviceMessage


class Envelope(TypedDict):
    message: Message
    environment: dict[str, str]


class _Answer(TypedDict, total=False):
    """What any answer may tell the pool."""

    retire_worker: bool


class Reply(_Answer):
    """A tool's success."""

    outcome: Literal["done"]
    log: str
    names: dict[str, str]
    kernels: dict[str, str]
    variables: dict[str, str]
    milliseconds: int
    logs: NotRequired[tuple[str, str]]  # for a verbatim link: nvJitLink's error log and info log, unchanged


class ToolReply(Reply):
    """A worker's reply to a compile or link. The blobs are the result and its dependency lists."""

    outputs: NotRequired[list[str]]  # the names of any further blobs
    touched: Facts
    not_stored: tuple[str, str] | None  # a `Reason` and its text
    differences: list[str]  # why the result may not be nvcc's


class PreprocessReply(_Answer):
    """The one blob is the preprocessor's output."""

    outcome: Literal["preprocessed"]


class Failure(_Answer):
    # `refused`: the tool rejected the input. `crashed`: the worker died. `broken`: the worker cannot use its directory.
    outcome: Literal["refused", "crashed", "broken"]
    log: str


class ProbeReply(_Answer):
    outcome: Literal["probed"]
    answer: ProbeAnswer


class DeviceReply(_Answer):
    outcome: Literal["device"]
    arch: str | None


Answer = Reply | Failure | PreprocessReply | ProbeReply | DeviceReply
