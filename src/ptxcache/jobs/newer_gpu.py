"""For a GPU that is newer than the toolkit: PTX for the newest known target, which the driver then compiles."""

from __future__ import annotations

from ..base import log
from ..binary.kinds import Kind
from ..binary.ptx import needs_linking
from ..errors import Error, TargetTooNewError
from ..request.compile import CompileRequest
from ..request.link import LinkRequest


def _say_so(error: TargetTooNewError) -> None:
    text = f"this GPU is newer than the CUDA toolkit, so the driver gets PTX for {error.newest}; install a newer CUDA"
    log.warn_once("newer GPU", text)


def compile_for_newer_gpu(request: CompileRequest, error: Error) -> CompileRequest | None:
    if not isinstance(error, TargetTooNewError) or request.output not in (Kind.CUBIN, Kind.PTX):
        return None
    _say_so(error)
    return request.replace(arch=error.newest, output=Kind.PTX)


def is_ptx_for_newer_gpu(request: LinkRequest, error: Error) -> bool:
    """Whether the link's one input can go to the driver as it is."""
    first, *others = request.inputs
    if not isinstance(error, TargetTooNewError) or others or request.libraries or request.relocatable:
        return False
    if first.kind != Kind.PTX or needs_linking(first.data):
        return False
    _say_so(error)
    return True
