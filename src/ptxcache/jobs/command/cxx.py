"""A g++ command line, if it is one that we understand in full."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ...base.files import list_folder
from ...binary.kinds import Kind
from ...request.choice import Choice
from ...request.options import Flags, Token
from .line import NOT_A_COMPILE, CompilerCommand, Unsupported, escaped_for_make, is_safe_for_host

SOURCE_SUFFIXES = (".cpp", ".cc", ".cxx", ".C", ".c++")
# The value is in the same word or the next.
_WITH_VALUE = ("-isystem", "-include", "-MF", "-MT", "-MQ", "-I", "-D", "-U", "-o", "-x", "-B", "-L", "-l")
_ABOUT_FILES = {"-c", "-o", "-MD", "-MMD", "-MF", "-MT", "-MQ", "-MP"}
_ONLY_ASKING = {"-E", "-M", "-MM", "-###", "-v", "--version"}
# These make gcc run other programs, or write other files.
_UNSUPPORTED_VARIABLES = (
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
    "GCC_COMPARE_DEBUG",
    "DEPENDENCIES_OUTPUT",
    "SUNPRO_DEPENDENCIES",
)


def is_cxx(program: str) -> bool:
    """By its name, like `g++`, `c++` or `x86_64-linux-gnu-gcc-12`."""
    return bool(re.fullmatch(r"(.*-)?(g\+\+|c\+\+|gcc|cc)(-[\d.]+)?", os.path.basename(program)))


def _tokens(arguments: list[str]) -> Iterator[Token]:
    rest = iter(arguments)
    for word in rest:
        name = next((name for name in _WITH_VALUE if word.startswith(name)), None)
        if name is None:
            yield word, None
        elif value := word.removeprefix(name) or next(rest, ""):
            yield name, value
        else:
            raise Unsupported("bad-option")


def _search_path(variable: str) -> list[str]:
    value = os.environ.get(variable)
    return [folder or os.curdir for folder in value.split(os.pathsep)] if value else []


def _has_only_a_linker(folder: str) -> bool:
    """Whether a -B folder holds only a linker. conda's Python adds such a folder to every compile of an extension."""
    return os.path.isdir(folder) and set(list_folder(folder)) <= {"ld", "README"}


class CxxCommand(CompilerCommand):
    choice = Choice.CXX
    kind = Kind.OBJECT

    def __init__(self, arguments: list[str]) -> None:
        tokens = list(_tokens(arguments))
        values = dict(tokens)
        sources = [name for name, _ in tokens if not name.startswith(("-", "@"))]
        # nvcc compiles its host code from such a temporary file.
        is_a_step_of_nvccs = any(os.path.basename(source).startswith("tmpxft_") for source in sources)
        if "-c" not in values or values.keys() & _ONLY_ASKING or is_a_step_of_nvccs:
            raise Unsupported(NOT_A_COMPILE)
        self.flags = Flags(())
        self.options = tuple(word for name, value in tokens if name not in sources for word in self._take(name, value))
        if len(sources) != 1:
            raise Unsupported("several-inputs" if sources else "no-input")
        (self.source,) = sources
        if not self.source.endswith(SOURCE_SUFFIXES) or not os.path.isfile(self.source):
            raise Unsupported("not-cxx-source")
        if ("-x", "c++") in tokens[tokens.index((self.source, None)) :]:  # gcc warns that it comes too late
            raise Unsupported("bad-option")
        if any(map(os.environ.get, _UNSUPPORTED_VARIABLES)):
            raise Unsupported("variable")
        self.flags.include_dirs += _search_path("CPATH")
        self.flags.system_dirs += _search_path("CPLUS_INCLUDE_PATH")
        self.arch = os.uname().machine
        self.arguments = arguments
        self.options_files = []
        targets = [value for name, value in tokens if value and name == "-MT"]
        targets += [escaped_for_make(value) for name, value in tokens if value and name == "-MQ"]
        if targets:
            values["-MT"] = " ".join(targets)
        output = values.get("-o") or f"{self.stem()}.o"
        self._take_files(values, output, escaped_for_make(output))

    def _take(self, name: str, value: str | None) -> list[str]:
        """Add an option's paths to `flags`. Returns the words that the option adds to the key."""
        paths = {"-I": self.flags.include_dirs, "-isystem": self.flags.system_dirs, "-include": self.flags.pre_includes}
        if value is not None and name in paths and value != "-" and not value.startswith(("=", "$SYSROOT")):
            paths[name].append(value)
            return []
        if name in _ABOUT_FILES or name in ("-L", "-l") or (name, value) == ("-x", "c++"):
            return []
        if name == "-B" and _has_only_a_linker(value or ""):
            return []
        if name in ("-D", "-U"):
            return [f"{name}{value}"]
        if value is None and is_safe_for_host(name):
            return [name]
        raise Unsupported("option")

    def preprocessing_arguments(self) -> list[str]:
        """The command's arguments, changed to print the preprocessed source and write no file."""
        tokens = [token for token in _tokens(self.arguments) if token[0] not in _ABOUT_FILES]
        return ["-E", *(word for token in tokens for word in token if word is not None)]
