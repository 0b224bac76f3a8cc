"""A command line of gcc or g++."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ...base.files import list_folder
from ...base.text import read_source
from ...binary.kinds import Kind
from ...request.choice import Choice
from ...request.options import Flags, Token, words_of
from .line import NOT_A_COMPILE, CompilerCommand, Unsupported, escaped_for_make

_CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".C", ".c++")
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx")  # for these, the output is a precompiled header
SOURCE_SUFFIXES = (*_CXX_SUFFIXES, ".c", ".S", ".s", ".i", ".ii", *_HEADER_SUFFIXES)
# We do not follow these options, but their values are no sources.
_WITH_NEXT_WORD = (
    *("-iquote", "-idirafter", "-imacros", "-iprefix", "-iwithprefix", "-iwithprefixbefore", "-isysroot", "--sysroot"),
    *("-Xassembler", "-Xpreprocessor", "-Xlinker", "-dumpbase", "-dumpbase-ext", "-dumpdir", "-aux-info", "-specs"),
)
_MOST_NESTING = 16  # of response files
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
    *before, last = os.path.basename(program).split("-")
    has_release = before and last and not last.strip("0123456789.")
    return (before[-1] if has_release else last) in ("g++", "c++", "gcc", "cc")


def _tokens(arguments: list[str]) -> Iterator[Token]:
    rest = iter(arguments)
    for word in rest:
        name = next((name for name in _WITH_VALUE if word.startswith(name)), None)
        if word == "--param":
            yield f"--param={next(rest, '')}", None
        elif word in _WITH_NEXT_WORD:
            yield word, next(rest, "")
        elif name is None:
            yield word, None
        elif value := word.removeprefix(name) or next(rest, ""):
            yield name, value
        else:
            raise Unsupported("bad-option", word)


def _expanded(arguments: list[str], depth: int = 0) -> Iterator[str]:
    """The words, with those of each response file in its place."""
    for word in arguments:
        if not word.startswith("@"):
            yield word
            continue
        import shlex

        try:
            if depth > _MOST_NESTING:
                raise ValueError
            yield from _expanded(shlex.split(os.fsdecode(read_source(word[1:]))), depth + 1)
        except (OSError, ValueError):
            raise Unsupported("bad-option", word) from None


def _search_path(variable: str) -> list[str]:
    value = os.environ.get(variable)
    return [folder or os.curdir for folder in value.split(os.pathsep)] if value else []


def _has_only_a_linker(folder: str) -> bool:
    """Whether a -B folder holds only a linker. conda's Python adds such a folder to every compile of an extension."""
    return os.path.isdir(folder) and set(list_folder(folder)) <= {"ld", "README"}


class CxxCommand(CompilerCommand):
    choice = Choice.CXX
    kind = Kind.OBJECT

    def __init__(self, arguments: list[str], program: str) -> None:
        words = list(_expanded(arguments))
        # The compiler's own reading of a response file is watched. We read it only to find the source and the output.
        self.is_understood = words == arguments
        tokens = list(_tokens(words))
        values = dict(tokens)
        sources = [name for name, _ in tokens if not name.startswith("-")]
        # nvcc compiles its host code from such a temporary file.
        is_a_step_of_nvccs = any(os.path.basename(source).startswith("tmpxft_") for source in sources)
        if not values.keys() & {"-c", "-S"} or values.keys() & _ONLY_ASKING or is_a_step_of_nvccs:
            raise Unsupported(NOT_A_COMPILE)
        if len(sources) != 1:
            raise Unsupported("several-inputs" if sources else "no-input")
        (self.source,) = sources
        language = dict(tokens[: tokens.index((self.source, None))]).get("-x")
        if not (language or self.source.endswith(SOURCE_SUFFIXES)) or not os.path.isfile(self.source):
            raise Unsupported("not-cxx-source", self.source)
        self.flags = Flags(())
        self.options = tuple(word for name, value in tokens if name not in sources for word in self._take(name, value))
        # g++ takes any source for C++, and gcc goes by its suffix. The two names can be links to one program.
        is_cxx_by_name = not language and not self.source.endswith(_CXX_SUFFIXES) and "++" in os.path.basename(program)
        if is_cxx_by_name:
            self.options += ("-xc++",)
        self.is_c = language == "c" if language else self.source.endswith(".c") and not is_cxx_by_name
        is_header = language.endswith("-header") if language else self.source.endswith(_HEADER_SUFFIXES)
        is_compiled = language in ("c", "c++") if language else self.source.endswith((*_CXX_SUFFIXES, ".c"))
        self.is_understood &= is_compiled and values.get("-x") == language
        self.is_assembled = not (is_header or "-S" in values)
        if variable := next(filter(os.environ.get, _UNSUPPORTED_VARIABLES), None):
            raise Unsupported("variable", variable)
        self.flags.include_dirs += _search_path("CPATH")
        if self.source.endswith(_CXX_SUFFIXES) and language in (None, "c++"):
            self.flags.system_dirs += _search_path("CPLUS_INCLUDE_PATH")
        elif folders := os.environ.get("CPLUS_INCLUDE_PATH"):  # we cannot tell whether the source is taken for C++
            self.options += (f"(CPLUS_INCLUDE_PATH)={folders}",)
            self.is_understood = False
        self.is_understood &= not (os.environ.get("C_INCLUDE_PATH") and self.source.endswith(".c"))
        self.arch = os.uname().machine
        self.arguments = arguments
        self.options_files = []
        targets = [value for name, value in tokens if value and name == "-MT"]
        targets += [escaped_for_make(value) for name, value in tokens if value and name == "-MQ"]
        if targets:
            values["-MT"] = " ".join(targets)
        usual = f"{self.source}.gch" if is_header else self.stem() + (".s" if "-S" in values else ".o")
        output = values.get("-o") or usual
        self._take_files(values, output, escaped_for_make(output))

    def _take(self, name: str, value: str | None) -> list[str]:
        """Add an option's paths to `flags`. Returns the words that the option adds to the key."""
        paths = {"-I": self.flags.include_dirs, "-isystem": self.flags.system_dirs, "-include": self.flags.pre_includes}
        if value is not None and name in paths and value != "-" and not value.startswith(("=", "$SYSROOT")):
            paths[name].append(value)
            return []
        if name in _ABOUT_FILES or name in ("-L", "-l"):
            return []
        if name == "-x":
            return [] if value == "c++" and self.source.endswith(_CXX_SUFFIXES) else [f"-x{value}"]
        if name == "-B" and _has_only_a_linker(value or ""):
            return []
        if name in ("-D", "-U"):
            return [f"{name}{value}"]
        if name == "-S":
            return [name]
        self.is_understood &= value is None
        return [name + (value or ""), *self._take_host_option(name)]

    def preprocessing_arguments(self, depfile: str = "") -> list[str]:
        tokens = [token for token in _tokens(self.arguments) if token[0] not in (*_ABOUT_FILES, "-S")]
        if depfile and self.depfile:
            tokens += [("-MD" if self.lists_system_headers else "-MMD", None), ("-MF", depfile)]
            tokens += [("-MT", self.dep_target), *[("-MP", None)] * self.phony_targets]
        return ["-E", "-fpch-preprocess", *words_of(tokens)]
