"""From a plan back to its job."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING

from .plan import Call, Plan

if TYPE_CHECKING:
    from .planned import PlannedJob

# The classes are given by name, because they use this module themselves.
_KINDS = {
    Call.COMPILE: "compile:CompileJob",
    Call.LINK: "link:LinkJob",
    Call.ASSEMBLE: "link:LinkJob",
    Call.BUILD: "build:BuildJob",
}


def job_of(plan: Plan) -> PlannedJob:
    """The job that carries out `plan`. A link's inputs must be compiled already."""
    kind: type[PlannedJob] = pkgutil.resolve_name(f"{__package__}.{_KINDS[plan.call]}")
    return kind.of_plan(plan)
