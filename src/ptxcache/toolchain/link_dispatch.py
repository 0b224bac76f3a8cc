"""The caller's side of a link: check the inputs, choose a linker, run it in a worker, and explain a failure."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..base.fingerprints import Memo
from ..binary.fatbin import Member, device_code
from ..binary.kinds import Kind
from ..binary.ptx_interfaces import declarations_in
from ..binary.symbols import demangle
from ..errors import LinkError, ToolchainError
from ..request.arch import number, runs_on, suffix
from ..request.link import LinkRequest
from ..store.record import title_of
from ..watching.trace import Event
from .discovery import find_tool, installation
from .dispatch import INSTALL_NVCC, INSTALL_NVRTC, checked, unsupported_target
from .registry import BACKEND_OF_TOOL, linkers_of
from .tools import Tool
from .workers import pool
from .workers.messages import Failure, LinkMessage, ToolReply


def linker_for(request: LinkRequest, memo: Memo, program: str | None = None) -> Tool:
    absent = []
    for backend in linkers_of(request.choice):
        found = installation(backend, memo, None, program, fresh=True)
        tool = found.tools.get(backend.linker)
        if tool is None:
            absent.append(found.problem or f"{title_of(backend.linker)} is missing")
            continue
        mixes_ltoir = len({item.kind == Kind.LTOIR for item in request.inputs}) > 1
        if absent and mixes_ltoir:
            why = f"nvJitLink overlooks faults in a link of LTO-IR with other code, and {absent[0]}"
            raise ToolchainError(f'no linker: {why}. Install nvcc: {INSTALL_NVCC}; or pass backend="nvrtc"')
        if error := unsupported_target(tool, request.arch):
            raise error
        return tool
    raise ToolchainError(f"no linker: {'; '.join(absent)}. Install nvcc: {INSTALL_NVCC}; or nvJitLink: {INSTALL_NVRTC}")


def _why_unusable(members: list[Member], arch: str) -> str | None:
    """Why a linker would use none of one compiled source's fatbin members, or None if it would use one."""

    def fits(member: Member) -> bool:
        if member.kind == Kind.CUBIN or suffix(member.arch):
            return runs_on(member.arch, arch)
        return number(member.arch) <= number(arch)

    fitting = [member for member in members if fits(member)]
    if not fitting:
        targets = ", ".join(dict.fromkeys(member.arch for member in members))
        return f"has no code for {arch}, only for {targets}; compile and link for one target"
    if not all(member.relocatable for member in fitting):
        return "was built without -rdc=true, so its device code cannot be linked; build it as relocatable code"
    return None


def _check_containers(request: LinkRequest) -> list[str]:
    """Reject a fatbin, object or archive that a linker would silently drop.

    Returns warnings for partly dropped ones.
    """
    warnings = []
    for item, label in zip(request.inputs, request.labels(), strict=True):
        if item.kind not in (Kind.FATBIN, Kind.OBJECT, Kind.LIBRARY):
            continue
        try:
            verdicts = [_why_unusable(members, request.arch) for members in device_code(item.data)]
        except ValueError as error:
            raise LinkError(f"{label} cannot be linked: {error}") from None
        problems = [verdict for verdict in verdicts if verdict]
        if problems and len(problems) == len(verdicts):
            raise LinkError(f"{label} {problems[0]}")
        if problems:
            warnings.append(f"warning: a member of {label} is left out. It {problems[0]}.")
    return warnings


def check_declarations(request: LinkRequest) -> None:
    """Refuse PTX inputs that disagree on a symbol. nvlink does too, but nvJitLink may crash or report success."""
    if len(request.inputs) < 2:
        return
    labelled = zip(request.inputs, request.labels(), strict=True)
    found = [(label, each) for item, label in labelled if item.kind == Kind.PTX for each in declarations_in(item.data)]
    # Symbol -> sizes -> the input that defines the symbol with those sizes.
    defined: dict[str, dict[tuple[int, ...], str]] = {}
    for label, declaration in found:
        if not declaration.is_extern:
            defined.setdefault(declaration.symbol, {}).setdefault(declaration.sizes, label)
    lines = []
    for label, declaration in found:
        definitions = defined.get(declaration.symbol)
        if definitions and declaration.sizes not in definitions:
            what = "Prototype" if declaration.is_function else "Size"
            owner = next(iter(definitions.values()))
            lines.append(
                f"{what} doesn't match for '{demangle(declaration.symbol)}' in '{label}', defined in '{owner}'"
            )
    if lines:
        log = "\n".join(lines)
        raise LinkError(f"cannot link {', '.join(request.labels())} for {request.arch}:\n{log}", log)


def _hint(log: str, tool: Tool) -> str:
    if re.search(r"Undefined reference|Unresolved extern", log):
        if re.search(r"cudaLaunchDevice|cudaGetParameterBuffer|__cudaCDP", log):
            return '\nLaunching a kernel from a kernel needs libraries=["cudadevrt"].'
        return "\nAdd the module that defines it."
    if "not supported on .target" in log and tool.name == "nvlink":
        return "\nWith LTO, nvlink 13.0 drops the `f` of a family target. Pass lto=False, or name the `a` target."
    if "crashed (" in log:
        return "\nOne cause is a function that two modules declare with different parameters or results."
    if re.search(r"Unsupported \.version|newer than|[Ii]ncompatible.*version|nvvm error", log):
        cure = "upgrade the linker, or link with the backend that compiled it"
        return f"\nThe input comes from a newer CUDA than {title_of(tool.name)} {tool.version}; {cure}."
    return ""


def run_link(request: LinkRequest, tool: Tool, events: Iterable[Event] = ()) -> tuple[ToolReply, bytes, bytes]:
    """Link in a worker. Returns the reply, the linked image and its dependency lists."""
    verbatim = request.choice.verbatim
    warnings = [] if verbatim else _check_containers(request)
    labels = [item.name for item in request.inputs] if verbatim else request.labels()
    labelled = zip(request.inputs, labels, strict=True)
    message: LinkMessage = {
        "op": "link",
        "backend": BACKEND_OF_TOOL[tool.name].name,
        "tool": tool.fields,
        "inputs": [{"kind": item.kind, "name": label, "options": list(item.options)} for item, label in labelled],
        "options": list(request.options),
        "arch": request.arch,
        "relocatable": request.relocatable,
        "verbatim": verbatim,
        "events": list(events),
    }
    reply: ToolReply | Failure
    reply, blobs = pool.call(message, [item.data for item in request.inputs], tool)
    if reply["outcome"] == "done":
        reply["log"] = "\n".join([*warnings, reply["log"]]).strip()
        return reply, blobs[0], blobs[1]
    log = "\n".join([*warnings, checked(reply, tool)["log"]])
    refuses_target = re.search(r"UNRECOGNIZED_(OPTION|ARCH)|Unsupported gpu arch|is not defined for option", log)
    if refuses_target and not request.options:
        # nvJitLink lists no targets, but it comes with NVRTC, which does.
        if (nvrtc := find_tool("nvrtc")) and (error := unsupported_target(nvrtc, request.arch)):
            raise error
        version = f"{title_of(tool.name)} {tool.version}"
        raise ToolchainError(f"{version} cannot link for {request.arch}; check the target:\n{log}")
    raise LinkError(f"cannot link {', '.join(request.labels())} for {request.arch}:\n{log}{_hint(log, tool)}", log)
