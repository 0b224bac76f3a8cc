"""What goes to a worker and what comes back. Each message is JSON, with byte strings beside it."""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict

from ...headers.facts import HeaderFacts
from ...request.compile import RequestFields
from ...store.pch import PchPlan
from ..tools import ProbeAnswer, ProbeInputs, ToolFields


class CompileMessage(TypedDict):
    """The source goes with it."""

    op: Literal["compile"]
    backend: str
    tool: ToolFields
    request: RequestFields
    as_called: list[str]
    pch: PchPlan | None


class InputFields(TypedDict):
    kind: str
    name: str
    options: list[str]


class LinkMessage(TypedDict):
    """Each input's bytes go with it."""

    op: Literal["link"]
    backend: str
    tool: ToolFields
    inputs: list[InputFields]
    options: list[str]
    arch: str
    relocatable: bool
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
    """A tool's success. The result goes with it."""

    outcome: Literal["done"]
    log: str
    names: dict[str, str]
    kernels: dict[str, str]
    variables: dict[str, str]
    milliseconds: int
    logs: NotRequired[tuple[str, str]]  # of a verbatim link: its error log and its other log, as they are


class CompileReply(Reply):
    """The toolkit list goes with it too. See `Compiled` for the fields."""

    reads: HeaderFacts
    not_stored: tuple[str, str] | None  # a `Reason` and its text
    differences: list[tuple[str, str]]


class Failure(_Answer):
    # `refused` by the tool; `crashed` with it; or `broken`, because the worker cannot use its directory.
    outcome: Literal["refused", "crashed", "broken"]
    log: str


class ProbeReply(_Answer):
    outcome: Literal["probed"]
    answer: ProbeAnswer


class DeviceReply(_Answer):
    outcome: Literal["device"]
    arch: str | None


Answer = Reply | Failure | ProbeReply | DeviceReply
