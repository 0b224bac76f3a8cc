"""A link inside a worker, with nvJitLink or with ptxas and nvlink."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import time

from ..binary.elf import Cubin, kind_of
from ..binary.symbols import demangle, demangle_text, symbols_of
from ..request.compile import Json, LinkInput, LinkRequest
from .commands import Failed, read, run_or_fail, write
from .discovery import EXE, Tool
from .translate import split_link_options

_EXTENSIONS = {"library": "a", "object": "o"}
# `.visible` without `.weak` is a strong definition, unless it is a prototype that ends in `;`.
_PTX_FUNCTION = re.compile(rb"^\s*\.visible\s+\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{", re.MULTILINE)
_PTX_VARIABLE = re.compile(rb"^\s*\.visible\s+\.(?:global|const)\s[^;=\[]*?([\w$]+)\s*[\[=;]", re.MULTILINE)


def _refuse_duplicates(inputs: list[LinkInput]) -> None:
    """nvJitLink reports success on a duplicate symbol, or crashes."""
    owners: dict[str, list[str]] = {}
    for item in inputs if len(inputs) > 1 else ():
        if item.kind == "ptx":
            symbols = [s.decode() for pattern in (_PTX_FUNCTION, _PTX_VARIABLE) for s in pattern.findall(item.data)]
        else:
            symbols = Cubin(item.data).strong_symbols() if item.kind == "cubin" else []
        for symbol in dict.fromkeys(symbols):
            owners.setdefault(symbol, []).append(item.name)
    twice = [f"`{demangle(s)}` is defined in {' and in '.join(names)}" for s, names in owners.items() if names[1:]]
    if twice:
        raise Failed("\n".join(f"duplicate symbol: {line}" for line in twice))


def _with_nvjitlink(request: LinkRequest, files: list[str], scratch: str, tool: Tool) -> tuple[bytes, str]:
    from cuda.bindings import nvjitlink

    ptxas, nvvm, rest = split_link_options(request.options)
    lto = any(item.kind == "ltoir" for item in request.inputs)
    own = [o for o in ptxas if o.startswith(("-g", "-lineinfo", "-maxrregcount"))]
    options = [
        f"-arch={request.arch}",
        "-no-cache",
        *own,
        *(f"-Xptxas={o}" for o in ptxas if o not in own),
        *rest,
    ]
    options += (["-lto", *nvvm] if lto else []) + ["-r"] * request.relocatable
    try:
        handle = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as error:
        raise Failed(f"nvJitLink {tool.version} refuses the target or an option in {options}: {error}") from None

    def log_of(kind: str) -> str:
        text = bytearray(getattr(nvjitlink, f"get_{kind}_log_size")(handle))
        getattr(nvjitlink, f"get_{kind}_log")(handle, text)
        lines = text.rstrip(b"\0").decode(errors="replace").splitlines()
        return "\n".join(line for line in lines if not line.startswith(("INFO: ", "ERROR ", "ERROR: 9")))

    try:
        for item, file in zip(request.inputs, files, strict=True):
            data = item.data + b"\0" * (item.kind == "ptx")
            nvjitlink.add_data(handle, getattr(nvjitlink.InputType, item.kind.upper()), data, len(data), file)
        nvjitlink.complete(handle)
        image = bytearray(nvjitlink.get_linked_cubin_size(handle))
        nvjitlink.get_linked_cubin(handle, image)
        log = f"{log_of('error')}\n{log_of('info')}".strip()
    except nvjitlink.nvJitLinkError as error:
        raise Failed(log_of("error").strip() or str(error)) from None
    finally:
        nvjitlink.destroy(handle)
    with open(f"{scratch}/output", errors="replace") as output:
        printed = output.read().strip()
    if re.search(r"error|Multiple definition", printed + log):  # a duplicate that we could not see beforehand
        raise Failed(f"{log}\n{printed}".strip())
    return bytes(image), log


def _nvvm_folder(tool: Tool, folder: str) -> str:
    """nvlink wants nvvm/lib64/libnvvm.so, which a toolkit made of wheels has under another name."""
    nvvm: str = tool.fields["nvvm"]
    elsewhere = sorted(glob.glob(f"{glob.escape(nvvm)}/../lib*/libnvvm.so*"))
    if os.path.exists(f"{nvvm}/lib64/libnvvm.so") or not elsewhere:
        return nvvm
    os.makedirs(f"{folder}/nvvm/lib64")
    os.symlink(elsewhere[-1], f"{folder}/nvvm/lib64/libnvvm.so")
    os.symlink(f"{nvvm}/libdevice", f"{folder}/nvvm/libdevice")
    return f"{folder}/nvvm"


def _with_nvlink(request: LinkRequest, files: list[str], scratch: str, tool: Tool) -> tuple[bytes, str]:
    folder = f"{scratch}/job"
    for item, file in zip(request.inputs, files, strict=True):
        write(f"{folder}/{file}", item.data)
    ptxas, _, rest = split_link_options(request.options)  # nvlink takes the arithmetic options from the LTO-IR
    command = [tool.path, *(f"-Xptxas={option}" for option in ptxas), *rest, *["-g"] * ("-g" in ptxas)]
    if request.inputs[0].kind == "ltoir":
        command += ["-dlto", f"-nvvmpath={_nvvm_folder(tool, folder)}"]
        command += ["-force-partial-lto", "-emit-ptx"] * request.relocatable
    elif request.relocatable:
        command = [os.path.join(os.path.dirname(tool.path), "ptxas" + EXE), "-c", *ptxas]
    log = run_or_fail([*command, f"-arch={request.arch}", *files, "-o", "result"], folder)
    return read(f"{folder}/result", log), log


def _link(request: LinkRequest, scratch: str, tool: Tool) -> tuple[bytes, str]:
    """Link, and put the inputs' names and readable symbols into whatever the linker says."""
    files = [f"input{index}.{_EXTENSIONS.get(item.kind, item.kind)}" for index, item in enumerate(request.inputs)]
    named = dict(zip(files, (item.name for item in request.inputs), strict=True))

    def readable(log: str) -> str:
        return demangle_text(re.sub(r"\binput\d+\.\w+", lambda match: named.get(match[0], match[0]), log))

    try:
        _refuse_duplicates(request.inputs)
        image, log = (_with_nvlink if tool.name == "nvlink" else _with_nvjitlink)(request, files, scratch, tool)
    except Failed as failure:
        raise Failed(readable(failure.log)) from None
    return image, readable(log)


def _link_in_two_steps(request: LinkRequest, scratch: str, tool: Tool) -> tuple[bytes, str]:
    """Optimise the LTO-IR alone, keeping all its functions, and then link that with the other inputs."""
    ltoirs = [item for item in request.inputs if item.kind == "ltoir"]
    data, first_log = _link(request.replace(inputs=ltoirs, relocatable=True), scratch, tool)
    optimised = LinkInput(data, kind_of(data) or "ptx", None, " + ".join(item.name for item in ltoirs))
    if optimised.kind == "cubin" and Cubin(data).has_banked_data():
        raise Failed("nvJitLink would misplace constant or shared data")
    others = [item for item in request.inputs if item.kind != "ltoir"]
    image, log = _link(request.replace(inputs=[optimised, *others]), scratch, tool)
    return image, f"{first_log}\n{log}".strip()


def _link_mixed(request: LinkRequest, scratch: str, tool: Tool) -> tuple[bytes, str]:
    """Given LTO-IR beside other inputs, nvlink drops all its code and reports success. nvJitLink
    can drop the functions that only those others call, and then misses them."""
    if tool.name == "nvlink":
        return _link_in_two_steps(request, scratch, tool)
    try:
        return _link(request, scratch, tool)
    except Failed as failure:
        if "Undefined reference" not in failure.log:
            raise
        with contextlib.suppress(Failed):
            return _link_in_two_steps(request, scratch, tool)
        hint = "If LTO-IR defines it, compile every module the same way, or link with backend='nvcc'."
        raise Failed(f"{failure.log}\n{hint}") from None


def link_job(job: Json, blobs: list[bytes], scratch: str) -> tuple[Json, list[bytes]]:
    inputs = [LinkInput(data, kind, None, name) for data, (kind, name) in zip(blobs, job["inputs"], strict=True)]
    request = LinkRequest(inputs, tuple(job["options"]), (), job["arch"], relocatable=job["relocatable"])
    mixed, started = len({item.kind == "ltoir" for item in inputs}) > 1, time.monotonic()
    try:
        image, log = (_link_mixed if mixed else _link)(request, scratch, Tool(job["tool"]))
        symbols = symbols_of(image, "cubin")
    except ValueError as error:
        raise Failed(str(error)) from None
    return {"log": log, "milliseconds": int((time.monotonic() - started) * 1000)} | symbols, [image]
