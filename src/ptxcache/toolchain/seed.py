"""The seed for the names of symbols with internal linkage. Without one, they can differ from run to run."""

from __future__ import annotations

from ..request.choice import Choice
from ..request.compile import CompileRequest
from .tools import Tool


def seed_option(request: CompileRequest, tool: Tool) -> list[str]:
    as_a_host_would = request.choice.verbatim or request.choice is Choice.PYCUDA
    if as_a_host_would or tool.release < (12, 9) or any(word.startswith("-frandom-seed") for word in request.options):
        return []
    return [f"--frandom-seed={int(request.key()[:7], 16)}"]
