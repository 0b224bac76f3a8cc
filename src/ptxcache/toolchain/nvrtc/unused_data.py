"""Takes CCCL's unused constants out of what NVRTC makes.

NVRTC turns each of their `static constexpr` members into a device variable: over 800 for one CUB
kernel, where nvcc leaves none. The driver then takes 5 ms to load the cubin instead of 0.1.
"""

from __future__ import annotations

import re
from collections import Counter

from ...binary.elf import Cubin
from ...request.compile import CompileRequest
from ...request.search import NOWHERE
from ..backend import Failed
from ..tools import Tool
from .arguments import Dialect, arguments_for
from .library import Output, library_of

# Matches CCCL's variables, but never a `.visible` one, nor one that could be in a user's own `namespace cuda`.
_IN_CCCL = (
    rb"\d+_INTERNAL_\w+?(?:4cuda|3cub|6thrust)\d|4cuda(?:3std|3ptx|\d+__)|(?:3cub|6thrust)\d+(?:CUB_|THRUST_|_V_)"
)
_LIBRARY_VARIABLE = re.compile(
    rb"^(?:\.weak )?\.global [^;=\n]*? (\w*?_ZN(?:%s)\w+)[^;\n]*;\n" % _IN_CCCL, re.MULTILINE
)
# Below this many, a second run of the assembler costs more than it will ever save.
_WORTH_ASSEMBLING = 32


def without_unused(ptx: bytes) -> tuple[bytes, int]:
    """The PTX without CCCL's unreferenced variables, and the number of variables that were removed."""
    if not _LIBRARY_VARIABLE.search(ptx) or b".debug_info" in ptx:
        return ptx, 0
    mentions = Counter(re.findall(rb"\w*_ZN\w+", ptx))
    slim = _LIBRARY_VARIABLE.sub(lambda match: b"" if mentions[match[1]] == 1 else match[0], ptx)
    return slim, ptx.count(b"\n") - slim.count(b"\n")


def _as_source(ptx: bytes) -> bytes:
    """CUDA source that compiles to this PTX, since NVRTC has no call that only assembles.

    Inline assembly is pasted in as it is, so it can close the function around it and open another.
    """
    body = ptx.rstrip(b"\0").partition(b".address_size 64")[2]
    wrapped = b"ret; }\n" + body + b"\n.func ptxcache_after() {"
    return (
        b'__device__ __attribute__((used)) void ptxcache_before() { asm volatile(R"ptxcache('
        + wrapped
        + b')ptxcache"); }'
    )


def _machine_code(data: bytes) -> tuple[object, ...]:
    cubin = Cubin(data)
    return cubin.resources(), {name: cubin.section(f".text.{name}") for name in cubin.kernels()}


def slimmed(output: Output, request: CompileRequest, tool: Tool) -> bytes:
    """The cubin without the unused variables, if that leaves every instruction as it was."""
    ptx, removed = without_unused(output.ptx)
    if removed < _WORTH_ASSEMBLING or request.relocatable or b".loc\t" in ptx:
        return output.data
    options = tuple(option for option in request.options if option[:2] not in ("-D", "-U"))
    again = request.replace(source=_as_source(ptx), options=options, headers={}, search=NOWHERE, expressions=())
    try:
        smaller = library_of(tool).compile(again, arguments_for(again, tool, Dialect.NVRTC)).data
    except Failed as failure:
        if failure.retire_worker:
            raise
        return output.data
    return smaller if _machine_code(smaller) == _machine_code(output.data) else output.data
