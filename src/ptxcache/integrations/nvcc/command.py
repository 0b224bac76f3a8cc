"""An nvcc command line, if it is one that we understand in full."""

from __future__ import annotations

import os
import re

from ...base.config import settings
from ...binary.kinds import Kind
from ...request.option_table import SPELLINGS
from ...request.options import Flags, environment_words, spell, tokens

_OUTPUTS = {
    "-ptx": Kind.PTX,
    "-cubin": Kind.CUBIN,
    "-fatbin": Kind.FATBIN,
    "-c": Kind.OBJECT,
    "-dc": Kind.OBJECT,
    "-dw": Kind.OBJECT,
}
_ABOUT_FILES = {"-o", "-MD", "-MMD", "-MF", "-MT", "-MP"}
# What Flags reduces to a target or drops, although it shapes an object file or a fatbin.
_SHAPING = {"-arch", "-gencode", "-code", "-dlto", "-rdc", "-dc", "-dw", "-m", "-x"}
_SAFE_FOR_HOST = re.compile(
    r"-W(?![pal],)[\w=+-]*|-w|-O\w*|-g(?!split)[\w-]*|-std=[\w+]+|-pthread|-pipe|-pedantic[\w-]*|-m(?!.*native)[\w=.,-]+"
    r"|-f(?!profile|auto-profile|branch-prob|plugin|dump|test-cov|stack-usage|callgraph|opt-info|time|save|module|syntax"
    r"|sanitize-.*list|diagnostics-(format|add|set))[\w=,+-]+"
    r"|-f(file|debug|macro)-prefix-map=.+"
)
# The front end's options about warnings, and their numbers or names.
_SAFE_FOR_FRONT_END = re.compile(
    r"--(diag_\w+|display_error_number|no_display_error_number|promote_warnings)(=\w+)?|\w+"
)
_SAFE_FOR_TOOL = re.compile(r"(?!--?(o|output-file|optf|options-file)\b)[\w=,.+ -]+")


class Unsupported(Exception):
    """The command goes to the real nvcc untouched. The one argument is the reason that is counted."""


def _file_kind_is_cuda(source: str, language: str | None) -> bool:
    return language == "cu" or (language is None and source.endswith(".cu"))


class NvccCommand:
    def __init__(self, arguments: list[str]) -> None:
        try:
            before, after = environment_words(settings(), os.curdir)
            own = list(tokens(arguments))
            everything = [*tokens(before), *own, *tokens(after)]
        except ValueError:
            raise Unsupported("bad-option") from None
        values = dict(everything)
        modes = {_OUTPUTS[name] for name in values if name in _OUTPUTS}
        if values.keys() & {"-E", "-M", "-MM"} or len(modes) != 1:
            raise Unsupported("not-a-compile")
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
            if option.startswith("-Xcompiler=") and not _SAFE_FOR_HOST.fullmatch(option[11:].replace("\\,", ",")):
                raise Unsupported("host-option")
        self.options = (
            *self.flags.options,
            *(spell(name, value) for name, value in everything if name in _SHAPING),
        )
        self._name_files(values)
        # nvcc is run as it was asked, but it has to list every header, the system's too.
        spellings = [word for word, option in SPELLINGS.items() if option.name == "-MMD"]
        self.arguments = ["-MD" if word in spellings else word for word in arguments]
        if "-MMD" in values and self.arguments == arguments:
            raise Unsupported("option")

    def _checked(self, name: str, value: str | None, forwards: bool) -> list[str]:
        if name not in SPELLINGS:
            if forwards and _SAFE_FOR_HOST.fullmatch(name):
                return ["-Xcompiler", name.replace(",", "\\,")]
            raise Unsupported("option")
        # nvcc pastes values into shell commands, where these two would make them depend on the environment.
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

    def _name_files(self, values: dict[str, str | None]) -> None:
        stem = os.path.splitext(os.path.basename(self.source))[0]
        self.output = values.get("-o") or f"{stem}.{'o' if self.kind == 'object' else self.kind}"
        if self.output == "-" or (os.path.exists(self.output) and not os.path.isfile(self.output)):
            raise Unsupported("output")
        self.depfile = None
        if values.keys() & {"-MD", "-MMD"}:
            self.depfile = values.get("-MF") or os.path.splitext(self.output)[0] + ".d"
        elif values.keys() & {"-MF", "-MT", "-MP"}:
            raise Unsupported("option")
        self.dep_target = values.get("-MT") or values.get("-o") or f"{stem}.o"
        self.lists_system_headers = "-MMD" not in values
        self.phony_targets = "-MP" in values
