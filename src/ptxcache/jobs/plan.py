"""A compile, a link or a build as plain data. Recordings, orders and remote workers all write down this one form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum

from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.link import LinkExtras, LinkInput


class Call(StrEnum):
    COMPILE = "compile"  # the one source
    LINK = "link"  # the inputs
    ASSEMBLE = "assemble"  # as LINK, but the one input is left relocatable
    BUILD = "build"  # compile the sources, and link them with the extra files


class Plan:
    def __init__(
        self,
        call: Call,
        arch: str,
        choice: Choice,
        inputs: Sequence[CompileRequest | LinkInput],
        extras: LinkExtras | None = None,
        program: str | None = None,
    ) -> None:
        """A link's input can be the request that makes it. `program` is the tool's path, if the caller named one."""
        self.call = call
        self.arch = arch
        self.choice = choice
        self.inputs = list(inputs)
        self.extras = extras or LinkExtras()
        self.program = program

    @classmethod
    def of_compile(cls, request: CompileRequest, program: str | None = None) -> Plan:
        return cls(Call.COMPILE, request.arch, request.choice, [request], program=program)

    def sources(self) -> list[CompileRequest]:
        return [item for item in self.inputs if isinstance(item, CompileRequest)]

    def files(self) -> list[LinkInput]:
        return [*(item for item in self.inputs if isinstance(item, LinkInput)), *self.extras.files]

    def with_inputs(self, change: Callable[[CompileRequest], CompileRequest | LinkInput]) -> Plan:
        """A copy of the plan in which `change` has replaced each source, by another request or by its result."""
        inputs = [change(item) if isinstance(item, CompileRequest) else item for item in self.inputs]
        return Plan(self.call, self.arch, self.choice, inputs, self.extras, self.program)

    def for_target(self, arch: str) -> Plan:
        plan = self.with_inputs(lambda source: source.replace(arch=arch))
        plan.arch = arch
        return plan
