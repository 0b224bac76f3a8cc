"""Compiling with nvcc."""

from __future__ import annotations

import os
import re

from ...base.files import write_scratch
from ...binary.kinds import Kind
from ...request.arch import virtual
from ...request.compile import CompileRequest
from ...request.option_table import parse_word
from ...request.search import INCLUDE_DIR, SOURCE_DIR
from ...watching.named import kept_files
from ...watching.programs import watching_programs
from ...watching.trace import Trace
from ..backend import Compiled, Failed
from ..commands import read_output, run_or_fail
from ..seed import seed_option
from ..tools import Tool

_NAMES_PASS = "PTXCACHE_NAMES"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _preprocessor_arguments(request: CompileRequest, tool: Tool, folder: str) -> list[str]:
    """The arguments for macros and include paths.

    nvcc would split them at commas and paste them into a shell command, so they go to the host
    compiler in a response file.
    """
    search = request.search
    words = [option for option in request.options if option[:2] in ("-D", "-U")]
    beside_source = "-I" if os.name == "nt" else "-iquote"
    if request.headers:
        words += [beside_source, ".", "-I", "."]
    for root in () if request.is_on_disk() else search.directories(SOURCE_DIR):
        words += [beside_source, root]
    for kind, root in request.include_path(tool.include_roots[:1]):
        words += ["-I" if kind == INCLUDE_DIR else "-isystem", root]
    pre_includes = [word for path in search.pre_include_paths() for word in ("-include", path)]
    if os.name == "nt":
        return words + pre_includes
    if pre_includes:  # as nvcc orders them
        words += ["-include", "cuda_runtime.h", *pre_includes]
    write_scratch(f"{folder}/.arguments", os.fsencode("\n".join(map(_quoted, words))))
    return ["-Xcompiler", "@.arguments"] if words else []


def _own_arguments(request: CompileRequest) -> tuple[list[str], dict[str, str]]:
    """The options that nvcc itself takes, and the variables to run it with."""
    arguments = []
    variables = {}
    for word in request.options:
        option, value = parse_word(word)
        if option is None:
            arguments.append(word)
        elif option.name == "-environment":
            name, _, text = (value or "").partition("=")
            variables[name] = text
        elif option.name not in ("-D", "-U", "-includes-variable"):
            arguments.append(word)
    if not any(word.startswith(("-gencode=", "-arch=")) for word in arguments):
        names_code = any(word.startswith("-code=") for word in arguments)
        arguments.append(f"-arch={virtual(request.arch) if names_code else request.arch}")
    return arguments, variables


def _expression_lines(request: CompileRequest) -> bytes:
    """Source lines that instantiate the name expressions, and reveal their symbols.

    Naming a template in host code instantiates it. In a second pass, a device pointer to it shows its symbol in the
    PTX.
    """
    lines = ["", '#line 1 "name expressions"']
    for index, expression in enumerate(request.expressions):
        pointer = f"const void* ptxcache_name_{index} = (const void*)({expression});"
        lines += [f"#ifdef {_NAMES_PASS}", f"static __device__ __attribute__((used)) {pointer}"]
        lines += ["#else", f"static __attribute__((unused)) {pointer}", "#endif"]
    return "\n".join([*lines, ""]).encode()


def _lowered_names(request: CompileRequest, ptx: str) -> dict[str, str]:
    found = dict(re.findall(r"ptxcache_name_(\d+)E? = (?:generic\()?([\w$]+)", ptx))
    for index, expression in enumerate(request.expressions):
        if str(index) not in found:
            raise Failed(f"name expression {expression!r} is not a kernel, or the address of a device variable")
    return {expression: found[str(index)] for index, expression in enumerate(request.expressions)}


def _write_source(request: CompileRequest, folder: str) -> str:
    """Write the file that nvcc compiles, and return its name.

    The name ends up in a shell command and in symbols, so it is reduced to safe characters.
    """
    file = re.sub(r"[^\w.]", "_", os.path.basename(request.name), flags=re.ASCII)[-100:].lstrip(".") or "kernel.cu"
    while file in request.headers:
        file = "_" + file
    if request.is_on_disk():
        # Include the original file, so that only that file finds the headers beside it, as under plain nvcc.
        source = os.fsencode(f'#include "{request.shown_path()}"\n')
    elif request.shown_path() != file:
        source = os.fsencode(f"#line 1 {_quoted(request.shown_path())}\n") + request.source
    else:
        source = request.source
    write_scratch(f"{folder}/{file}", source + _expression_lines(request) if request.expressions else source)
    return file


def compile_with_nvcc(request: CompileRequest, tool: Tool, trace: Trace) -> Compiled:
    folder, outputs = trace.directory, trace.temporary
    arguments, variables = _own_arguments(request)
    source = _write_source(request, folder)
    command = [tool.path, "-x", "cu", source, *arguments]
    command += _preprocessor_arguments(request, tool, folder)
    command += ["-Wno-deprecated-gpu-targets", *seed_option(request, tool)]
    if ccbin := tool.fields.get("ccbin"):
        command += ["-ccbin", ccbin]
    if request.relocatable:
        command.append("-rdc=true")
    mode = ["-ltoir", "-dlto"] if request.output == Kind.LTOIR else [f"-{request.output}"]
    with watching_programs(trace):
        log = run_or_fail([*command, *mode, "-o", f"{outputs}/result"], folder, variables)
        result = Compiled(read_output(f"{outputs}/result", log), log, {})
        if request.expressions:
            run_or_fail([*command, f"-D{_NAMES_PASS}", "-ptx", "-o", f"{outputs}/names"], folder, variables)
            result.names = _lowered_names(request, read_output(f"{outputs}/names", log).decode(errors="replace"))
    result.source = source
    if request.is_on_disk():
        including_line = re.escape(f"from {source}:1")
        result.log = re.sub(rf"In file included {including_line}:\n|,\n +{including_line}(?=:)", "", log)
    result.preprocessed = kept_files(outputs, ".ii")
    result.ptx = kept_files(outputs, ".ptx")
    return result
