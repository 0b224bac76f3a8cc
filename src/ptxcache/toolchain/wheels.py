"""Which of NVIDIA's wheels has a header that a compiler could not find."""

from __future__ import annotations

import re

_MISSING = re.compile(r'(?:cannot|could not) open source file "([^"]+)"|fatal error: (\S+): No such file')
# Each row has a regex for the start of a header's name, the cuda-toolkit extra that provides the header, and the wheel
# that provides it for CUDA 12.
_WHEELS = (
    ("curand", "curand", "curand"),
    ("cublas", "cublas", "cublas"),
    ("cufft", "cufft", "cufft"),
    ("cusparse", "cusparse", "cusparse"),
    ("cusolver", "cusolver", "cusolver"),
    ("nvtx", "nvtx", "nvtx"),
    ("crt/", "crt", "cuda-nvcc"),
    ("cub/|thrust/|cuda/|nv/", "cccl", "cuda-cccl"),
    (
        r"cuda_(fp|bf|runtime|pipeline|awbarrier)|cuda\.h|cuComplex|cooperative_groups|mma\.h|vector_",
        "cudart",
        "cuda-runtime",
    ),
)


def missing_header_hint(log: str, release: tuple[int, ...]) -> str:
    """A line to add to a compiler's message, or nothing."""
    missing = _MISSING.search(log)
    name = (missing[1] or missing[2]) if missing else ""
    for start, extra, wheel in _WHEELS:
        if re.match(start, name):
            major, minor = release[:2]
            package = f"nvidia-{wheel}-cu12" if major == 12 else f'"cuda-toolkit[{extra}]=={major}.{minor}.*"'
            return f"\n{name} is the toolkit's, and is not installed here: pip install {package}"
    return ""
