"""What NVRTC hands out after a compile. An intercepted compile's entry has all of it."""

from __future__ import annotations

from collections.abc import Mapping

from ...binary.kinds import Kind
from ...request.compile import CompileRequest
from ..backend import Compiled

# The X of each `nvrtcGetX`.
GETTERS = {Kind.PTX: "PTX", Kind.CUBIN: "CUBIN", Kind.LTOIR: "LTOIR"}
CODE_OUTPUTS = (*GETTERS.values(), "NVVM", "OptiXIR", "TileIR")


def compiled_from(request: CompileRequest, code: Mapping[str, bytes], log: str, names: dict[str, str]) -> Compiled:
    """The kind of code that the options ask for is the result, and the others go beside it."""
    others = dict(code)
    result = Compiled(others.pop(GETTERS[request.output]), log, names)
    result.outputs = others
    result.ptx = [data for data in others.values() if data.strip(b"\0")]
    return result
