"""Compiling with nvcc."""

from __future__ import annotations

import os
import re

from ...request.compile import CompileRequest
from ..commands import Failed, read, run_or_fail, write
from ..compiling import Compiled, seed
from ..discovery import Tool
from ..translate import for_nvcc

_PROBE = "PTXCACHE_NAMES"


def read_dependencies(text: str) -> list[str]:
    """The files in a Makefile rule as nvcc writes it: one to a line, with only spaces escaped."""
    lines = text.partition(" : ")[2].split("\n\n")[0].splitlines()
    return [name for line in lines if (name := line.removesuffix("\\").strip().replace("\\ ", " "))]


def _preprocessor_arguments(request: CompileRequest, folder: str) -> list[str]:
    """Macros and paths. nvcc would split them at commas and paste them into a shell command, so they
    go to the host compiler in a response file."""
    search = request.search
    words = [option for option in request.options if option[:2] in ("-D", "-U")]
    words += ["-I."] * bool(request.headers)
    own = [word for root in search.directories("q") for word in ("-I" if os.name == "nt" else "-iquote", root)]
    words += own + [word for root in search.directories("I") for word in ("-I", root)]
    words += [word for root in search.directories("s") for word in ("-isystem", root)]
    pre_includes = [word for path in search.pre_include_paths() for word in ("-include", path)]
    if os.name == "nt":
        return words + pre_includes
    if pre_includes:  # as nvcc orders them
        words += ["-include", "cuda_runtime.h", *pre_includes]
    quoted = ['"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"' for word in words]
    write(f"{folder}/.arguments", os.fsencode("\n".join(quoted)))
    return ["-Xcompiler", "@.arguments"] if words else []


def _with_expressions(request: CompileRequest) -> bytes:
    """Naming a template in host code instantiates it. In the probing run, a device pointer to it
    shows its symbol in the PTX."""
    lines = ["", '#line 1 "name expressions"']
    for index, expression in enumerate(request.expressions):
        pointer = f"const void* ptxcache_name_{index} = (const void*)({expression});"
        lines += [f"#ifdef {_PROBE}", f"static __device__ __attribute__((used)) {pointer}", "#else"]
        lines += [f"static __attribute__((unused)) {pointer}", "#endif"]
    return request.source + "\n".join([*lines, ""]).encode()


def _lowered_names(request: CompileRequest, ptx: str) -> dict[str, str]:
    found = dict(re.findall(r"ptxcache_name_(\d+)E? = (?:generic\()?([\w$]+)", ptx))
    for index, expression in enumerate(request.expressions):
        if str(index) not in found:
            raise Failed(f"name expression {expression!r} is not a kernel, or the address of a device variable")
    return {expression: found[str(index)] for index, expression in enumerate(request.expressions)}


def compile_with_nvcc(request: CompileRequest, tool: Tool, outputs: str) -> Compiled:
    folder = os.getcwd()
    # The name on disk ends up in a shell command and in symbols, so it is a tame one.
    file = re.sub(r"[^\w.]", "_", os.path.basename(request.name), flags=re.ASCII)[-100:].lstrip(".") or "kernel.cu"
    while file in request.headers:
        file = "_" + file
    source = _with_expressions(request) if request.expressions else request.source
    shown = os.path.join(*request.search.directories("q"), os.path.basename(request.name))
    if shown != file:
        source = b'#line 1 "%s"\n' % os.fsencode(shown.replace("\\", "\\\\").replace('"', '\\"')) + source
    write(f"{folder}/{file}", source)
    options = [option for option in for_nvcc(request.options) if option[:2] not in ("-D", "-U")]
    command = [tool.path, "-x", "cu", file, *options, *_preprocessor_arguments(request, folder)]
    if not any(option.startswith(("-gencode=", "-arch=")) for option in options):
        named_code = any(option.startswith("-code=") for option in options)
        command.append(f"-arch={request.arch.replace('sm', 'compute') if named_code else request.arch}")
    command += ["-ccbin", tool.fields["ccbin"]] if tool.fields["ccbin"] else []
    command += ["-rdc=true"] * request.relocatable + ["-Wno-deprecated-gpu-targets"]
    command += seed(request) if tool.release >= (12, 9) else []
    output = [f"-{request.output}", *["-dlto"] * (request.output == "ltoir"), "-o", f"{outputs}/result"]
    log = run_or_fail([*command, *output, "-MD", "-MF", f"{outputs}/result.d"], folder)
    names = {}
    if request.expressions:
        run_or_fail([*command, f"-D{_PROBE}", "-ptx", "-o", f"{outputs}/names"], folder)
        names = _lowered_names(request, read(f"{outputs}/names", log).decode(errors="replace"))
    headers = read_dependencies(os.fsdecode(read(f"{outputs}/result.d", log)))
    own = os.path.normpath(shown)
    return Compiled(read(f"{outputs}/result", log), log, names, [p for p in headers if os.path.normpath(p) != own])
