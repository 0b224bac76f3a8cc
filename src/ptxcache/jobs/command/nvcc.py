"""An nvcc command line, if it is one that we understand in full."""

from __future__ import annotations

import os
import re

from ...base.config import settings
from ...binary.kinds import Kind
from ...request.arch import FALLBACK_ARCH
from ...request.choice import Choice
from ...request.option_table import SPELLINGS
from ...request.options import Flags, environment_words, spell, tokens
from .line import NOT_A_COMPILE, CompilerCommand, Unsupported, is_safe_for_host

_OUTPUTS = {
    "-ptx": Kind.PTX,
    "-cubin": Kind.CUBIN,
    "-fatbin": Kind.FATBIN,
    "-c": Kind.OBJECT,
    "-dc": Kind.OBJECT,
    "-dw": Kind.OBJECT,
}
_ABOUT_FILES = {"-o", "-MD", "-MMD", "-MF", "-MT", "-MP"}
# `Flags` drops these options or reduces them to one target, but they affect an object file or a fatbin.
_SHAPING = {"-arch", "-gencode", "-code", "-dlto", "-rdc", "-dc", "-dw", "-m", "-x"}
# The front end's options about warnings, and their numbers or names.
_SAFE_FOR_FRONT_END = re.compile(
    r"--(diag_\w+|display_error_number|no_display_error_number|promote_warnings)(=\w+)?|\w+"
)
# For ptxas and fatbinary, a value that is no number or known word may name a file.
_TOOL_VALUE = r"(\d+|true|false|all|none|min|mid|max|size|speed|balance|default|c[agsv]|lu|w[bt]|on|off)"
_SAFE_FOR_TOOL = re.compile(rf"(?!--?(o|output-file|optf|options-file)\b)-[\w-]+(={_TOOL_VALUE})?|{_TOOL_VALUE}|")
_SOURCE_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx", ".ptx")
_ONLY_ASKING = {"-E", "-M", "-MM", "-dryrun", "--version", "-V"}


def _file_kind_is_cuda(source: str, language: str | None) -> bool:
    return language == "cu" or (language is None and source.endswith(".cu"))


class NvccCommand(CompilerCommand):
    choice = Choice.NVCC

    def __init__(self, arguments: list[str]) -> None:
        self.options_files = []
        try:
            before, after = environment_words(settings(), os.curdir)
            everything = [
                token for words in (before, arguments, after) for token in tokens(words, files=self.options_files)
            ]
        except ValueError:
            raise Unsupported("bad-option") from None
        values = dict(everything)
        modes = {_OUTPUTS[name] for name in values if name in _OUTPUTS}
        has_source = "-x" in values or any(name.endswith(_SOURCE_SUFFIXES) and name[0] != "-" for name in values)
        # A build tool finds out about its compiler by having it build a small program, with -v.
        if values.keys() & _ONLY_ASKING or not has_source or (not modes and "-v" in values):
            raise Unsupported(NOT_A_COMPILE)
        if len(modes) != 1:
            raise Unsupported("option" if modes else "compile-and-link")
        (self.kind,) = modes
        forwards = any(name.startswith("-forward-unknown") for name in values)
        words: list[str] = []
        sources = []
        for name, value in everything:
            if not name.startswith(("-", "@")):
                sources.append(name)
            elif name not in _ABOUT_FILES:
                words += self._checked(name, value, forwards)
        if len(sources) != 1:
            raise Unsupported("several-inputs" if sources else "no-input")
        (self.source,) = sources
        if not _file_kind_is_cuda(self.source, values.get("-x")) or not os.path.isfile(self.source):
            raise Unsupported("not-cuda-source")
        try:
            self.flags = Flags(words)
        except ValueError:
            raise Unsupported("bad-option") from None
        for option in self.flags.options:
            if option.startswith("-Xcompiler=") and not is_safe_for_host(option[11:].replace("\\,", ",")):
                raise Unsupported("host-option")
        self.options = (
            *self.flags.options,
            *(spell(name, value) for name, value in everything if name in _SHAPING),
        )
        self.arch = self.flags.arch or ("several" if self.flags.codes else FALLBACK_ARCH)
        suffix = "o" if self.kind is Kind.OBJECT else self.kind
        self._take_files(values, f"{self.stem()}.{suffix}", values.get("-o") or f"{self.stem()}.o")
        self.arguments = arguments

    def _checked(self, name: str, value: str | None, forwards: bool) -> list[str]:
        if name not in SPELLINGS:
            if forwards and is_safe_for_host(name):
                return ["-Xcompiler", name.replace(",", "\\,")]
            raise Unsupported("option")
        # nvcc pastes values into shell commands, where `$` and backticks would make them depend on the environment.
        if not SPELLINGS[name].launcher or re.search(r"(?<!\\)[$`]", value or ""):
            raise Unsupported("option")
        if name == "-arch" and value == "native":
            raise Unsupported("native-target")
        if name in ("-Xptxas", "-Xfatbin", "-Xcudafe"):
            parts = re.split(r"[, ]+", value or "")
            safe = _SAFE_FOR_FRONT_END if name == "-Xcudafe" else _SAFE_FOR_TOOL
            if not all(map(safe.fullmatch, parts)):
                raise Unsupported("option")
        return [name] if value is None else [name, value]
