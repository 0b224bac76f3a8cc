"""A link inside a worker: what is the same for every linker."""

from __future__ import annotations

import re
import time
from collections.abc import Callable

from ..base.miss import Miss
from ..binary.elf import Cubin
from ..binary.kinds import Kind, kind_of
from ..binary.ptx import options_in
from ..binary.symbols import demangle, demangle_text, kernels_of, variables_of
from ..request.link import LinkInput, LinkRequest
from ..request.option_routing import reconciled, split_link_options
from ..watching.libraries import watching_library
from ..watching.record import CompilePaths, record
from ..watching.trace import Trace
from .backend import Backend, Failed
from .nvrtc.jit_link import link_as_the_caller_would
from .tools import Tool, anchors_of
from .workers.messages import LinkMessage, ToolReply

# Runs a linker once. It is given the file name of each input, and returns the image and the log.
LinkOnce = Callable[[LinkRequest, list[str]], tuple[bytes, str]]

_EXTENSIONS = {Kind.LIBRARY: "a", Kind.OBJECT: "o"}
# `.visible` without `.weak` is a strong definition, unless it is a prototype that ends in `;`.
_PTX_FUNCTION = re.compile(rb"^\s*\.visible\s+\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{", re.MULTILINE)
_PTX_VARIABLE = re.compile(rb"^\s*\.visible\s+\.(?:global|const)\s[^;=\[]*?([\w$]+)\s*[\[=;]", re.MULTILINE)
_INVENTED_VARIABLE = re.compile(r"Unresolved extern variable '([^']+)' in whole program compilation")
_UNDEFINED = re.compile(r"(Undefined reference to '([^']+)') in '[^\n]*'")


def _refuse_invented_variables(log: str) -> None:
    """Fail on an undefined variable. After LTO, ptxas would define the variable itself, and only warn."""
    lines = [f"Undefined reference to '{name}' in 'a module'" for name in _INVENTED_VARIABLE.findall(log)]
    if lines:
        raise Failed("\n".join(lines))


def _strong_symbols(item: LinkInput) -> list[str]:
    if item.kind == Kind.PTX:
        return [name.decode() for pattern in (_PTX_FUNCTION, _PTX_VARIABLE) for name in pattern.findall(item.data)]
    return Cubin(item.data).strong_symbols() if item.kind == Kind.CUBIN else []


def _refuse_duplicates(inputs: list[LinkInput]) -> None:
    """Fail on a duplicate symbol. nvJitLink would report success, or crash."""
    owners: dict[str, list[str]] = {}
    for item in inputs:
        for symbol in dict.fromkeys(_strong_symbols(item)):
            owners.setdefault(symbol, []).append(item.name)
    lines = [
        f"duplicate symbol: `{demangle(symbol)}` is defined in {' and in '.join(names)}"
        for symbol, names in owners.items()
        if len(names) > 1
    ]
    if lines:
        raise Failed("\n".join(lines))


def _with_users_named(log: str, request: LinkRequest, link_once: LinkOnce) -> str:
    """Linkers blame an undefined symbol on whichever input came last. Name the inputs that use it."""
    if not _UNDEFINED.search(log):
        return log
    readable = []
    for item in request.inputs:
        code = item.data
        if item.kind == Kind.LTOIR:  # LTO-IR is compressed, so its symbols show only once it is compiled
            try:
                code = link_once(request.replace(inputs=[item], relocatable=True), ["alone.ltoir"])[0]
            except Failed:
                continue
        readable.append((item.name, code))
    opaque = [item.name for item in request.inputs if item.kind in (Kind.LIBRARY, Kind.OBJECT, Kind.FATBIN)]

    def blame(match: re.Match[str]) -> str:
        symbol = re.compile(rb"(?<![\w$])%s(?![\w$])" % re.escape(match[2].encode()))
        users = [name for name, code in readable if symbol.search(code)]
        if users:
            return f"{match[1]} in '{', '.join(users)}'"
        return f"{match[1]} in '{' or '.join(opaque)}'" if opaque else match[0]

    return _UNDEFINED.sub(blame, log)


def link_named(request: LinkRequest, link_once: LinkOnce, whole: LinkRequest | None = None) -> tuple[bytes, str]:
    """Link, and put the inputs' names and readable symbols into whatever the linker says.

    If `request` is only one stage of the user's link, `whole` is the complete link.
    """
    files = [f"input{index}.{_EXTENSIONS.get(item.kind, item.kind)}" for index, item in enumerate(request.inputs)]
    names = {file: item.name for file, item in zip(files, request.inputs, strict=True)}

    def readable(log: str) -> str:
        return demangle_text(re.sub(r"\binput\d+\.\w+", lambda match: names.get(match[0], match[0]), log))

    if len(request.inputs) > 1:
        _refuse_duplicates(request.inputs)
    try:
        image, log = link_once(request, files)
        if any(item.kind == Kind.LTOIR for item in request.inputs):
            _refuse_invented_variables(log)
    except Failed as failure:
        failure.log = readable(_with_users_named(failure.log, whole or request, link_once))
        raise
    return image, readable(log)


def mixes_ltoir(request: LinkRequest) -> bool:
    return len({item.kind == Kind.LTOIR for item in request.inputs}) > 1


def link_in_two_steps(request: LinkRequest, link_once: LinkOnce) -> tuple[bytes, str]:
    """Optimise the LTO-IR alone, keeping all its functions, and then link that with the other inputs."""
    ltoirs = [item for item in request.inputs if item.kind == Kind.LTOIR]
    others = [item for item in request.inputs if item.kind != Kind.LTOIR]
    data, first_log = link_named(request.replace(inputs=ltoirs, relocatable=True), link_once)
    optimised = LinkInput(data, kind_of(data) or Kind.PTX, None, " + ".join(item.name for item in ltoirs))
    if optimised.kind == Kind.CUBIN and Cubin(data).has_constant_or_shared_data():
        raise Failed("the linker would misplace constant or shared data")
    image, log = link_named(request.replace(inputs=[optimised, *others]), link_once, whole=request)
    return image, f"{first_log}\n{log}".strip()


def _with_inputs_options(request: LinkRequest) -> tuple[LinkRequest, str]:
    """Add the options that the inputs were compiled with. Returns a warning too, if they disagree."""
    own = {item.name: options_in(item.data) for item in request.inputs if item.kind == Kind.PTX}
    own |= {item.name: item.options for item in request.inputs if item.kind == Kind.LTOIR}
    options = (*reconciled(own.values()), *request.options)
    wanted = [split_link_options((*theirs, *request.options)) for theirs in own.values()]
    warning = ""
    if any(by_tool != wanted[0] for by_tool in wanted):
        listed = "; ".join(f"{name}: {' '.join(theirs) or 'none'}" for name, theirs in own.items())
        warning = (
            f"warning: the machine code of these modules is made together, but their options differ ({listed}). "
            "The more exact arithmetic and the lower register limit apply to all."
        )
    return request.replace(options=options), warning


def link_job(backend: Backend, message: LinkMessage, blobs: list[bytes], scratch: str) -> tuple[ToolReply, list[bytes]]:
    inputs = [
        LinkInput(data, Kind(fields["kind"]), None, fields["name"], options=tuple(fields["options"]))
        for data, fields in zip(blobs, message["inputs"], strict=True)
    ]
    request = LinkRequest(inputs, tuple(message["options"]), (), message["arch"], relocatable=message["relocatable"])
    started = time.monotonic()
    tool = Tool(message["tool"])
    trace = Trace(f"{scratch}/job", map(tuple, message["events"]))  # type: ignore[arg-type]
    try:
        if message["verbatim"]:
            with watching_library(tool.path, trace):
                image, logs = link_as_the_caller_would(request, tool)
            return verbatim_reply(tool, image, logs, trace, started)
        request, warning = _with_inputs_options(request)
        image, log = backend.link(request, tool, trace)
        return _reply(tool, image, f"{warning}\n{log}", trace, started)
    except ValueError as error:
        raise Failed(str(error)) from None


def verbatim_reply(
    tool: Tool, image: bytes, logs: tuple[str, str], trace: Trace, started: float
) -> tuple[ToolReply, list[bytes]]:
    """The reply and blobs for a link that was intercepted at nvJitLink's C API."""
    reply, blobs = _reply(tool, image, "\n".join(text.rstrip("\0") for text in logs), trace, started)
    reply["logs"] = logs
    return reply, blobs


def _reply(tool: Tool, image: bytes, log: str, trace: Trace, started: float) -> tuple[ToolReply, list[bytes]]:
    kind = kind_of(image) or Kind.CUBIN  # from LTO-IR alone, nvlink makes PTX
    kernels, variables = kernels_of(image, kind), variables_of(image, kind)
    recorded = record(trace, CompilePaths(anchors_of(tool), {}))
    reply: ToolReply = {
        "touched": {} if isinstance(recorded, Miss) else recorded.facts,
        "not_stored": (recorded.reason, recorded.text) if isinstance(recorded, Miss) else None,
        "differences": [],
        "outcome": "done",
        "log": log.strip(),
        "names": {},
        "kernels": kernels,
        "variables": variables,
        "milliseconds": int((time.monotonic() - started) * 1000),
    }
    return reply, [image, b"" if isinstance(recorded, Miss) else recorded.lists]
