"""Takes CCCL's unused constants out of what NVRTC makes.

NVRTC turns each of their `static constexpr` members into a device variable: over 800 for one CUB
kernel, where nvcc leaves none. The driver then takes 5 ms to load the cubin instead of 0.1.
"""

from __future__ import annotations

import re
from collections import Counter

from ...binary.elf import Cubin

# Never a `.visible` one, nor one that a user's own `namespace cuda` could hold.
_IN_CCCL = (
    rb"\d+_INTERNAL_\w+?(?:4cuda|3cub|6thrust)\d|4cuda(?:3std|3ptx|\d+__)|(?:3cub|6thrust)\d+(?:CUB_|THRUST_|_V_)"
)
_LIBRARY_VARIABLE = re.compile(
    rb"^(?:\.weak )?\.global [^;=\n]*? (\w*?_ZN(?:%s)\w+)[^;\n]*;\n" % _IN_CCCL, re.MULTILINE
)
# Below this many, a second run of the assembler costs more than it will ever save.
WORTH_ASSEMBLING = 32


def without_unused(ptx: bytes) -> tuple[bytes, int]:
    """The PTX without the libraries' variables that nothing in it names, and how many those were."""
    if not _LIBRARY_VARIABLE.search(ptx) or b".debug_info" in ptx:
        return ptx, 0
    mentions = Counter(re.findall(rb"\w*_ZN\w+", ptx))
    slim = _LIBRARY_VARIABLE.sub(lambda match: b"" if mentions[match[1]] == 1 else match[0], ptx)
    return slim, ptx.count(b"\n") - slim.count(b"\n")


def as_source(ptx: bytes) -> bytes:
    """CUDA source that compiles to this PTX, since NVRTC's assembler has no door of its own.

    Inline assembly is pasted in as it is, so it can close the function around it and open another.
    """
    body = ptx.rstrip(b"\0").partition(b".address_size 64")[2]
    wrapped = b"ret; }\n" + body + b"\n.func ptxcache_after() {"
    return (
        b'__device__ __attribute__((used)) void ptxcache_before() { asm volatile(R"ptxcache('
        + wrapped
        + b')ptxcache"); }'
    )


def same_code(original: bytes, slim: bytes) -> bool:
    """Whether two cubins have the same kernels, each as long and with the same resources."""
    one, other = Cubin(original), Cubin(slim)
    return one.resources() == other.resources() and one.code_sizes() == other.code_sizes()
