"""Compiling with nvcc."""

from __future__ import annotations

import os
import re
import threading

from ...base.files import read_or_empty, write_scratch
from ...binary.kinds import Kind
from ...binary.symbols import load_demangler
from ...headers.walk import Snapshot
from ...request.arch import virtual
from ...request.compile import CompileRequest
from ...request.option_table import options_of_nvrtc_alone, parse_word
from ...request.search import INCLUDE_DIR, SOURCE_DIR
from ..backend import Compiled, Failed
from ..commands import read_output, run_or_fail
from ..seed import seed_option
from ..tools import Tool
from .dependencies import read_dependencies, read_gcc_dependencies

_NAMES_PASS = "PTXCACHE_NAMES"
_HEADER_LIST = ".headers.d"
_POLL_SECONDS = 0.02


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _preprocessor_arguments(request: CompileRequest, tool: Tool, folder: str) -> list[str]:
    """Macros and paths.

    nvcc would split them at commas and paste them into a shell command, so they go to the host
    compiler in a response file.
    """
    search = request.search
    words = [option for option in request.options if option[:2] in ("-D", "-U")]
    beside_source = "-I" if os.name == "nt" else "-iquote"
    if request.headers:
        words += [beside_source, ".", "-I", "."]
    for root in search.directories(SOURCE_DIR):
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
            if not options_of_nvrtc_alone([word]):
                arguments.append(word)
        elif option.name == "-environment":
            name, _, text = (value or "").partition("=")
            variables[name] = text
        elif option.nvcc and option.name not in ("-D", "-U"):
            arguments.append(word)
    if not any(word.startswith(("-gencode=", "-arch=")) for word in arguments):
        names_code = any(word.startswith("-code=") for word in arguments)
        arguments.append(f"-arch={virtual(request.arch) if names_code else request.arch}")
    return arguments, variables


def _with_expressions(request: CompileRequest) -> bytes:
    """Naming a template in host code instantiates it. In a second pass, a device pointer to it shows its symbol."""
    lines = ["", '#line 1 "name expressions"']
    for index, expression in enumerate(request.expressions):
        pointer = f"const void* ptxcache_name_{index} = (const void*)({expression});"
        lines += [f"#ifdef {_NAMES_PASS}", f"static __device__ __attribute__((used)) {pointer}"]
        lines += ["#else", f"static __attribute__((unused)) {pointer}", "#endif"]
    return request.source + "\n".join([*lines, ""]).encode()


def _lowered_names(request: CompileRequest, ptx: str) -> dict[str, str]:
    found = dict(re.findall(r"ptxcache_name_(\d+)E? = (?:generic\()?([\w$]+)", ptx))
    for index, expression in enumerate(request.expressions):
        if str(index) not in found:
            raise Failed(f"name expression {expression!r} is not a kernel, or the address of a device variable")
    return {expression: found[str(index)] for index, expression in enumerate(request.expressions)}


def _write_source(request: CompileRequest, folder: str) -> str:
    """Returns the file's name. It ends up in a shell command and in symbols, so it is a tame one."""
    file = re.sub(r"[^\w.]", "_", os.path.basename(request.name), flags=re.ASCII)[-100:].lstrip(".") or "kernel.cu"
    while file in request.headers:
        file = "_" + file
    source = _with_expressions(request) if request.expressions else request.source
    if request.shown_path() != file:
        source = os.fsencode(f"#line 1 {_quoted(request.shown_path())}\n") + source
    write_scratch(f"{folder}/{file}", source)
    return file


def _is_from_the_compile(listed: list[str]) -> bool:
    """nvcc includes this header in every source. It also runs gcc once beforehand, to see which one it is."""
    return any(path.endswith("/cuda_runtime.h") for path in listed)


def _read_headers_meanwhile(header_list: str, is_over: threading.Event) -> None:
    """gcc lists the headers long before nvcc ends. Reading them now spares `Watch.record` that wait."""
    snapshot = Snapshot()
    while not is_over.wait(_POLL_SECONDS):
        listed = read_gcc_dependencies(os.fsdecode(read_or_empty(header_list)))
        if listed and _is_from_the_compile(listed):
            for path in filter(os.path.isabs, listed):
                snapshot.scan(path)
            load_demangler()
            return


def _run_and_list_headers(
    command: list[str], folder: str, variables: dict[str, str], tool: Tool
) -> tuple[str, list[str] | None]:
    """The log, and the headers that were read; None if their list was cut short.

    nvcc's -MD runs the preprocessor once more, which adds a fifth to a small compile. gcc can list them as it goes.
    """
    if "(gcc " in tool.version:
        write_scratch(f"{folder}/{_HEADER_LIST}", b"")  # gcc appends, and this may be a second try
        is_over = threading.Event()
        reader = threading.Thread(target=_read_headers_meanwhile, args=(f"{folder}/{_HEADER_LIST}", is_over))
        reader.start()
        try:
            log = run_or_fail(command, folder, variables | {"SUNPRO_DEPENDENCIES": f"{_HEADER_LIST} result"})
        finally:
            is_over.set()
            reader.join()
        listed = read_gcc_dependencies(os.fsdecode(read_or_empty(f"{folder}/{_HEADER_LIST}")))
        if listed is None or _is_from_the_compile(listed):  # or else a wrapper has kept the variable from gcc
            return log, listed
    log = run_or_fail([*command, "-MD", "-MF", _HEADER_LIST], folder, variables)
    return log, read_dependencies(os.fsdecode(read_output(f"{folder}/{_HEADER_LIST}", log)))


def compile_with_nvcc(request: CompileRequest, tool: Tool, outputs: str) -> Compiled:
    folder = os.getcwd()
    arguments, variables = _own_arguments(request)
    command = [tool.path, "-x", "cu", _write_source(request, folder), *arguments]
    command += _preprocessor_arguments(request, tool, folder)
    command += ["-Wno-deprecated-gpu-targets", *seed_option(request, tool)]
    if ccbin := tool.fields.get("ccbin"):
        command += ["-ccbin", ccbin]
    if request.relocatable:
        command.append("-rdc=true")
    mode = ["-ltoir", "-dlto"] if request.output == Kind.LTOIR else [f"-{request.output}"]
    log, listed = _run_and_list_headers([*command, *mode, "-o", f"{outputs}/result"], folder, variables, tool)
    names = {}
    if request.expressions:
        run_or_fail([*command, f"-D{_NAMES_PASS}", "-ptx", "-o", f"{outputs}/names"], folder, variables)
        names = _lowered_names(request, read_output(f"{outputs}/names", log).decode(errors="replace"))

    own = os.path.normpath(request.shown_path())
    headers = listed and [path for path in listed if os.path.normpath(path) != own]
    return Compiled(read_output(f"{outputs}/result", log), log, names, headers)
