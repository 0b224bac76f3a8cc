"""A command line of nvcc."""

from __future__ import annotations

import os
import re

from ...base.config import settings
from ...base.fingerprints import Memo
from ...binary.kinds import Kind
from ...request.arch import FALLBACK_ARCH
from ...request.choice import Choice
from ...request.option_table import SPELLINGS
from ...request.options import Flags, environment_words, spell, tokens, words_of
from ...toolchain.discovery import find_tool
from .line import DEVICE_QUERY, NOT_A_COMPILE, CompilerCommand, Unsupported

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
_SAFE_FOR_FRONT_END = r"--(diag_\w+|display_error_number|no_display_error_number|promote_warnings)(=\w+)?|\w+"
# For ptxas and fatbinary, a value that is no number or known word may name a file.
_TOOL_VALUE = r"(\d+|true|false|all|none|min|mid|max|size|speed|balance|default|c[agsv]|lu|w[bt]|on|off)"
_SAFE_FOR_TOOL = rf"(?!--?(o|output-file|optf|options-file)\b)-[\w-]+(={_TOOL_VALUE})?|{_TOOL_VALUE}|"
_SOURCE_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx", ".ptx")
# These append to a file, make another kind of output, or start a program.
_NEVER_CACHED = {
    "-time",
    "-fdevice-time-trace",
    "-ltoir",
    "-v",
    "--verbose",
    "-dlink",
    "--device-link",
    "-lib",
    "--lib",
    "-run",
    "--run",
}
_ONLY_ASKING = {"-E", "-M", "-MM", "-dryrun", "--version", "-V"}


def _file_kind_is_cuda(source: str, language: str | None) -> bool:
    return language == "cu" or (language is None and source.endswith(".cu"))


def _native_targets(program: str | None, memo: Memo) -> str:
    """What nvcc resolves -arch=native to."""
    import subprocess

    tool = find_tool("nvcc", memo, None, program)
    try:
        query = os.path.join(tool.fields["homes"][0], DEVICE_QUERY) if tool else ""
        done = subprocess.run([query], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError:
        raise Unsupported("native-target", "-arch=native") from None
    return ascii((done.returncode, done.stdout))


class NvccCommand(CompilerCommand):
    choice = Choice.NVCC

    def __init__(self, arguments: list[str], program: str | None, memo: Memo) -> None:
        self.options_files = []
        try:
            before, after = environment_words(settings(), os.curdir)
            everything = [
                token for words in (before, arguments, after) for token in tokens(words, files=self.options_files)
            ]
        except ValueError as error:
            raise Unsupported("bad-option", str(error)) from None
        values = dict(everything)
        modes = {_OUTPUTS[name] for name in values if name in _OUTPUTS}
        has_source = "-x" in values or any(name.endswith(_SOURCE_SUFFIXES) and name[0] != "-" for name in values)
        # A build tool finds out about its compiler by having it build a small program, with -v.
        if values.keys() & _ONLY_ASKING or not has_source or (not modes and "-v" in values):
            raise Unsupported(NOT_A_COMPILE)
        if len(modes) != 1:
            raise Unsupported("option", " and ".join(sorted(modes))) if modes else Unsupported("compile-and-link")
        (self.kind,) = modes
        forwards = any(name.startswith("-forward-unknown") for name in values)
        words: list[str] = []
        sources = []
        for name, value in everything:
            is_source = name.endswith(_SOURCE_SUFFIXES) or ("-x" in values and os.path.isfile(name))
            if is_source and not name.startswith("-"):
                sources.append(name)
            elif name not in _ABOUT_FILES:
                words += self._checked(name, value, forwards)
        if len(sources) != 1:
            raise Unsupported("several-inputs" if sources else "no-input")
        (self.source,) = sources
        if not os.path.isfile(self.source):
            raise Unsupported("not-cuda-source", self.source)
        self.is_understood &= _file_kind_is_cuda(self.source, values.get("-x"))
        try:
            self.flags = Flags(words)
        except ValueError as error:
            raise Unsupported("bad-option", str(error)) from None
        host_options = [
            option[11:].replace("\\,", ",") for option in self.flags.options if option[:11] == "-Xcompiler="
        ]
        self.asks_for_gpu = values.get("-arch") == "native"
        self.options = (
            *self.flags.options,
            *(spell(name, value) for name, value in everything if name in _SHAPING),
            *(word for option in host_options for word in self._take_host_option(option)),
            *([f"(gpus)={_native_targets(program, memo)}"] if self.asks_for_gpu else ()),
        )
        self.is_assembled = self.kind is Kind.OBJECT
        self.arch = self.flags.arch or ("several" if self.flags.codes else FALLBACK_ARCH)
        suffix = "o" if self.kind is Kind.OBJECT else self.kind
        if folder := values.get("-odir"):
            values["-o"] = values.get("-o") or os.path.join(folder, f"{self.stem()}.{suffix}")
        self._take_files(values, f"{self.stem()}.{suffix}", values.get("-o") or f"{self.stem()}.o")
        self.arguments = arguments

    def _checked(self, name: str, value: str | None, forwards: bool) -> list[str]:
        """The words for `Flags`."""
        # nvcc pastes values into shell commands, where `$` and backticks would make them depend on the environment.
        is_expanded = any(mark in spell(name, value).replace(f"\\{mark}", "") for mark in "$`")
        if name in _NEVER_CACHED or is_expanded:
            raise Unsupported("option", spell(name, value))
        if name not in SPELLINGS and forwards and name.startswith("-"):
            return ["-Xcompiler", name.replace(",", "\\,")]
        if name not in SPELLINGS or not SPELLINGS[name].launcher:
            self.is_understood = False
            return [f"({spell(name, value)})"]
        if name in ("-Xptxas", "-Xfatbin", "-Xcudafe"):
            safe = _SAFE_FOR_FRONT_END if name == "-Xcudafe" else _SAFE_FOR_TOOL
            self.is_understood &= all(re.fullmatch(safe, part) for part in re.split(r"[, ]+", value or ""))
        return [name] if value is None else [name, value]

    def preprocessing_arguments(self, depfile: str) -> list[str]:
        """With -M, nvcc runs all of its preprocessor passes and nothing else."""
        kept = [token for token in tokens(self.arguments) if token[0] not in _ABOUT_FILES]
        kept += [("-M" if self.lists_system_headers else "-MM", None), ("-MF", depfile), ("-MT", self.dep_target)]
        kept += [("-MP", None)] * self.phony_targets
        return words_of(kept)
