"""Compiling with NVRTC. Our headers bring it close to nvcc, and what it would silently get wrong is reported."""

from __future__ import annotations

import os
import re
import sys

from ...binary.kinds import Kind
from ...request.compile import CompileRequest
from ...request.search import INCLUDE_DIR, SYSTEM_DIR, WORKING_DIR
from ...watching.libraries import watching_library
from ...watching.trace import LOADED
from ..backend import Compiled, Failed, Workspace
from . import data_layout, names, precompiled, unused_data
from .arguments import Dialect, arguments_for
from .clock import note_clock
from .library import Output, library_of
from .outputs import compiled_from
from .preprocessed import NvidiasFiles, users_lines
from .texts import Text, user_texts

# Error text that suggests a clash with something that our prelude header declares.
_ABOUT_THE_PRELUDE = re.compile(
    r"/nvrtc/include/|int\w*_t\b|\blong\b|\bu(int|short|long)\b|\bM_[A-Z0-9]|INFINITY|NAN|_M(AX|IN)\b|pow\b|\bEOF\b"
)
_IGNORED_ATTRIBUTE = re.compile(r"^(.*): warning #(?:1097|1835|1866)-D: (.*)", re.MULTILINE)
_FRONT_END_WARNING = re.compile(r": warning(?: #\d+-D)?: |^Remark: ")
_UNDEFINED_STATIC = "is treated as a static definition"
_KEEP_POW = "-DPTXCACHE_NVRTC_POW"
_DIALECT_WARNINGS = {
    Dialect.NVRTC_TYPES: "it needs NVRTC's own integer types, in which `int64_t` is `long long`",
    Dialect.NVRTC: "it clashes with what nvcc declares unasked, so NVRTC's own maths overloads and integer types apply",
}


def _without_our_noise(log: str, supplied: str) -> str:
    """Drop the warnings about macros that the user's CCCL redefines after our headers. The user cannot fix those."""
    said = [text for text in log.split("\n\n") if not ("#47-D" in text and f" of {supplied}/" in text)]
    if all(text.startswith("Remark: ") for text in said):
        return ""
    return "\n\n".join(said).replace("ptxcache_pow", "pow")


def _without_warnings(log: str) -> str:
    """The log as -w would have left it. NVRTC is not given -w, because we need to read its warnings."""
    return "\n\n".join(text for text in log.split("\n\n") if not _FRONT_END_WARNING.search(text))


class _Compile:
    def __init__(self, request: CompileRequest, workspace: Workspace) -> None:
        self.request = request
        self.workspace = workspace
        self.tool = workspace.tool
        self.library = library_of(self.tool)
        self.nvidias = NvidiasFiles(self.tool, request.search)
        self.extra: list[str] = []  # options that an earlier attempt has shown to be needed
        self.warnings: list[str] = []

    def _user_texts(self) -> dict[str, Text]:
        return user_texts(self.request, self.workspace.trace, self.nvidias)

    def _arguments(self, dialect: Dialect) -> list[str]:
        return [*arguments_for(self.request, self.tool, dialect), *self.extra]

    def _attempt(self, dialect: Dialect) -> Compiled:
        plan = precompiled.Plan(self.request, self.workspace, self._arguments(dialect), self.nvidias)
        supplied = self.tool.include_roots[0]
        try:
            output = plan.compile()
        except Failed as failure:
            failure.log = _without_our_noise(failure.log, supplied) or failure.log
            if _UNDEFINED_STATIC in failure.log and not self.request.choice.verbatim:
                failure.log += "\nNVRTC would make it zero. Pass it by value, or define it as a __device__ variable."
            raise
        if self.request.callers_options is not None:
            return compiled_from(self.request, output.outputs, output.log, output.names)
        return Compiled(self._data(output), _without_our_noise(output.log, supplied), output.names)

    def _data(self, output: Output) -> bytes:
        if self.request.choice.verbatim or self.request.output == Kind.LTOIR:
            return output.data
        if self.request.output == Kind.PTX:
            return unused_data.without_unused(output.data)[0]
        return unused_data.slimmed(output, self.request, self.tool)

    def _rename_reserved(self, dialect: Dialect, ptx: bytes = b"") -> bool:
        """Rename the variables whose names ptxas would refuse. Returns whether there were any."""
        if not ptx:
            as_ptx = self.request.replace(output=Kind.PTX)
            ptx = self.library.compile(as_ptx, [*arguments_for(as_ptx, self.tool, dialect), *self.extra]).data
        renames = [option for option in names.renames_for(ptx) if option not in self.extra]
        self.extra += renames
        return bool(renames)

    def _attempt_with_fixes(self, dialect: Dialect) -> Compiled:
        """Compile, and retry with an additional option whenever the error shows that one is needed."""
        try:
            return self._attempt(dialect)
        except Failed as failure:
            # NVRTC has no option for calling an unmarked constexpr function, only one that marks every function.
            is_relaxed = "-expt-relaxed-constexpr" in self.request.options and "-default-device" not in self.extra
            blames_a_name = "ptxas" in failure.log and names.mentions_reserved_name(failure.log.encode())
            if is_relaxed and "considered a host function" in failure.log:
                self.extra.append("-default-device")
            elif "pow" in failure.log and self._keep_the_name_pow(self._user_texts()):
                pass
            elif not blames_a_name or not self._rename_reserved(dialect):
                raise
        return self._attempt_with_fixes(dialect)

    def _first_that_compiles(self, dialects: list[Dialect]) -> tuple[Compiled, Dialect]:
        """Try the dialects in order. If all fail, raises the first one's failure, which is the closest to nvcc's."""
        try:
            return self._attempt_with_fixes(dialects[0]), dialects[0]
        except Failed as error:
            failure = error
        if failure.retire_worker or not _ABOUT_THE_PRELUDE.search(failure.log):
            raise failure
        for dialect in dialects[1:]:
            try:
                return self._attempt_with_fixes(dialect), dialect
            except Failed as error:
                failure.retire_worker |= error.retire_worker
        raise failure

    def _keep_the_name_pow(self, texts: dict[str, Text]) -> bool:
        """Turn the prelude's renaming of `pow` off if the user would see it. Returns whether it did."""
        is_linked_later = self.request.relocatable
        shows = (names.renaming_pow_would_show(text.code, is_linked_later=is_linked_later) for text in texts.values())
        if _KEEP_POW in self.extra or not any(shows):
            return False
        self.extra.append(_KEEP_POW)
        text = f"{self.request.name} uses the name `pow` itself, "
        text += "so `pow` of a float and an integer stays float, where nvcc's is double"
        self.warnings.append(text)
        return True

    def preprocess(self, dialect: Dialect) -> bytes:
        return self.library.preprocess(self.request, self._arguments(dialect))

    def _note_clock(self, result: Compiled, texts: dict[str, Text], dialect: Dialect) -> None:
        note_clock(result, texts, lambda: self.preprocess(dialect), self.workspace.trace)

    def _differences(self, texts: dict[str, Text], dialect: Dialect, log: str) -> list[str]:
        dropped = data_layout.dropped_attributes(texts, lambda: users_lines(self.preprocess(dialect), self.nvidias))
        ignored = [f"{place}: NVRTC says: {text}" for place, text in _IGNORED_ATTRIBUTE.findall(log)]
        return [*dropped, *self.warnings] if dropped else [*self.warnings, *ignored]

    def run(self) -> Compiled:
        request = self.request
        if request.choice.verbatim:
            result = self._attempt(Dialect.NVRTC)
            self._note_clock(result, self._user_texts(), Dialect.NVRTC)
            return result
        self._keep_the_name_pow(self._user_texts())
        searched = request.search.directories(INCLUDE_DIR + SYSTEM_DIR)
        # Our headers change CCCL's integer types only if they come first on the include path.
        has_own_cccl = any(os.path.exists(f"{root}/cuda/std/cstdint") for root in searched)
        dialects = list(Dialect)[1:] if has_own_cccl else list(Dialect)
        result, dialect = self._first_that_compiles(dialects)

        # Only now are all the headers known.
        texts = self._user_texts()
        is_outdated = self._keep_the_name_pow(texts)
        if request.output != Kind.CUBIN and any(names.mentions_reserved_name(text.data) for text in texts.values()):
            is_outdated |= self._rename_reserved(dialect, result.data if request.output == Kind.PTX else b"")
        if is_outdated:
            result, dialect = self._first_that_compiles(dialects)

        if dialect is not dialects[0]:
            self.warnings.append(_DIALECT_WARNINGS[dialect])
        self._note_clock(result, texts, dialect)
        result.differences = self._differences(texts, dialect, result.log)
        if "-w" in request.options:
            result.log = _without_warnings(result.log)
        return result


def _enter_working_directory(request: CompileRequest, workspace: Workspace) -> None:
    folders = request.search.directories(WORKING_DIR)
    if request.callers_options is not None:
        folders = [folder for folder in (request.working_directory(), *folders) if os.path.isdir(folder)]
    if folders:
        os.chdir(folders[0])
        workspace.trace.directory = folders[0]
    elif not os.listdir() and sys.platform == "linux":
        # Remove the folder, or its random name ends up in LTO-IR and line info, and no two builds are alike.
        os.rmdir(os.getcwd())


def compile_with_nvrtc(request: CompileRequest, workspace: Workspace) -> Compiled:
    _enter_working_directory(request, workspace)
    for library in workspace.tool.fields["libraries"]:
        workspace.trace.add(LOADED, library)
    with watching_library(workspace.tool.path, workspace.trace):
        return _Compile(request, workspace).run()


def preprocess_with_nvrtc(request: CompileRequest, workspace: Workspace) -> bytes:
    """The preprocessed source. Raises Failed if the output is incomplete."""
    _enter_working_directory(request, workspace)
    marked = request.replace(source=request.source + b"\n\nptxcache_end\n")
    output = _Compile(marked, workspace).preprocess(Dialect.NVRTC if request.choice.verbatim else Dialect.NVCC)
    if b"ptxcache_end" not in output:
        raise Failed("the preprocessor stopped early", retire_worker=True)
    return output
