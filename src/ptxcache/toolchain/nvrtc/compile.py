"""Compiling with NVRTC, as nearly like nvcc as can be, and saying where the result may still differ."""

from __future__ import annotations

import os
import re
import sys

from ...headers.scan import Scan
from ...headers.walk import Snapshot
from ...headers.watch import Recorded
from ...request.compile import CompileRequest
from ...request.search import INCLUDE_DIR, NO_ROOT, SYSTEM_DIR
from ..backend import Severity
from ..results import Compiled, Difference, Failed, Workspace
from . import differences, precompiled, unused_data
from .arguments import Dialect, arguments_for, headers_in, is_library_root
from .library import Output, library_of
from .maths import renaming_pow_would_show
from .texts import OPTIONS

# In an error, the signs that it may come from what the prelude declares.
_ABOUT_THE_PRELUDE = re.compile(
    r"/nvrtc/include/|int\w*_t\b|\blong\b|\bu(int|short|long)\b|\bM_[A-Z0-9]|INFINITY|NAN|_M(AX|IN)\b|pow\b|\bEOF\b"
)
_KEEP_POW = "-DPTXCACHE_NVRTC_POW"


def _without_our_noise(log: str, supplied: str) -> str:
    """A CCCL on the user's include path defines some macros again after our headers have. The user cannot mend that."""
    said = [text for text in log.split("\n\n") if not ("#47-D" in text and f" of {supplied}/" in text)]
    if all(text.startswith("Remark: ") for text in said):
        return ""
    return "\n\n".join(said).replace("ptxcache_pow", "pow")


class _Compile:
    def __init__(self, request: CompileRequest, workspace: Workspace) -> None:
        self.request = request
        self.workspace = workspace
        self.tool = workspace.tool
        self.library = library_of(self.tool)
        self.library_roots = [*self.tool.include_roots, *filter(is_library_root, request.search.roots)]
        self.extra: list[str] = []
        self.found: list[Difference] = []

    def _user_texts(self, paths: list[str]) -> dict[str, Scan]:
        """The source, its options and its own headers, by the names that messages give them."""
        request = self.request
        source, _, *in_memory = self.workspace.watch.before.texts
        defines = [word[2:].replace("=", " ", 1) for word in request.options if word.startswith("-D")]
        options = Scan(os.fsencode("".join(f"#define {macro}\n" for macro in defines)))
        texts = {request.shown_path(): source, OPTIONS: options}
        texts |= zip(request.headers, in_memory, strict=True)
        snapshot = Snapshot()
        for path in paths:
            if not self._is_library_file(path) and (scan := snapshot.scan(path)):
                texts[path] = scan
        return texts

    def _is_library_file(self, path: str) -> bool:
        """The nearest root decides: a project may lie below a directory of NVIDIA's, or the other way round."""
        libraries = self.library_roots
        holders = [root for root in (*libraries, *self.request.search.roots) if path.startswith(f"{root}/")]
        return bool(holders) and max(holders, key=len) in libraries

    def _arguments(self, dialect: Dialect) -> list[str]:
        return [*arguments_for(self.request, self.tool, dialect), *self.extra]

    def _attempt(self, dialect: Dialect) -> Compiled:
        request, workspace = self.request, self.workspace
        arguments = self._arguments(dialect)
        plan = precompiled.Plan(request, workspace, arguments, self._is_library_file)
        supplied = self.tool.include_roots[0]
        try:
            output, recorded = plan.compile()
        except Failed as failure:
            failure.log = _without_our_noise(failure.log, supplied) or failure.log
            raise
        listed = output.opened and headers_in(output.opened, self.tool)
        result = Compiled(
            self._data(output), _without_our_noise(output.log, supplied), output.names, recorded or listed
        )
        result.unfinished_work = plan.left_a_child
        return result

    def _data(self, output: Output) -> bytes:
        if self.request.verbatim or self.request.output == "ltoir":
            return output.data
        if self.request.output == "ptx":
            return unused_data.without_unused(output.data)[0]
        return unused_data.slimmed(output, self.request, self.tool, self.workspace.scratch)

    def _first_that_compiles(self, dialects: list[Dialect]) -> tuple[Compiled, Dialect]:
        """Raises the first attempt's failure, since that is the one that nvcc would share."""
        try:
            return self._attempt(dialects[0]), dialects[0]
        except Failed as error:
            failure = error
        # NVRTC has no option for calling an unmarked constexpr function, only one that marks every function.
        relaxed = "-expt-relaxed-constexpr" in self.request.options and "-default-device" not in self.extra
        needs_marking = relaxed and "considered a host function" in failure.log
        blames_prelude = bool(dialects[1:] and _ABOUT_THE_PRELUDE.search(failure.log))
        failure.worth_second_try = (needs_marking or blames_prelude) and not failure.retire_worker
        if not (failure.worth_second_try and self.workspace.last_resort):
            raise failure
        if needs_marking:
            self.extra.append("-default-device")
            self.found.append((Severity.PREFERENCE, "NVRTC has no --expt-relaxed-constexpr"))
            return self._first_that_compiles(dialects)
        for dialect in dialects[1:]:
            try:
                return self._attempt(dialect), dialect
            except Failed as error:
                failure.retire_worker |= error.retire_worker
        raise failure

    def _keep_the_name_pow(self, texts: dict[str, Scan]) -> bool:
        """Turn the prelude's renaming of `pow` off if the user would see it. Returns whether it did."""
        if not any(renaming_pow_would_show(scan.code, self.request.relocatable) for scan in texts.values()):
            return False
        self.extra.append(_KEEP_POW)
        text = "it uses the name `pow` itself, so `pow` of a float and an integer stays float, where nvcc's is double"
        self.found.append((Severity.MEANING, text))
        return True

    def _preprocess(self, dialect: Dialect) -> bytes:
        return self.library.preprocess(self.request, self._arguments(dialect), self.workspace.scratch)

    def _paths_read(self, headers: list[str] | Recorded | None) -> list[str]:
        if isinstance(headers, Recorded):
            return [self.request.search.path(root, name) for root, name, _ in headers.facts.get("files", ())]
        return headers or []

    def run(self) -> Compiled:
        request, before = self.request, self.workspace.watch.before
        if request.verbatim:
            return self._attempt(Dialect.NVRTC)
        likely = self._user_texts([before.path(place) for place in before.files if place[0] != NO_ROOT])
        self._keep_the_name_pow(likely)
        searched = request.search.directories(INCLUDE_DIR + SYSTEM_DIR)
        # Our headers change CCCL's integer types only if they come first on the include path.
        has_own_cccl = any(os.path.exists(f"{root}/cuda/std/cstdint") for root in searched)
        dialects = list(Dialect)[1:] if has_own_cccl else list(Dialect)
        if not self.workspace.last_resort:
            early = self.found + differences.in_text(request, likely, before, dialects[0], self.library_roots).found
            if early:  # nvcc will build it anyway
                result = Compiled(b"", "", {}, [])
                result.differences = early
                return result
        result, dialect = self._first_that_compiles(dialects)
        texts = self._user_texts(self._paths_read(result.headers))
        if _KEEP_POW not in self.extra and self._keep_the_name_pow(texts):  # for a header that was not looked at first
            result, dialect = self._first_that_compiles(dialects)
        in_text = differences.in_text(request, texts, before, dialect, self.library_roots)
        in_layout = differences.in_layout(texts, lambda: self._preprocess(dialect), self._is_library_file)
        result.differences = self.found + in_layout + in_text.found
        if not in_layout:
            result.differences += differences.in_log(result.log)
        result.unknown_macros = in_text.unknown_macros
        return result


def compile_with_nvrtc(request: CompileRequest, workspace: Workspace) -> Compiled:
    if not request.headers and sys.platform == "linux":
        os.rmdir(os.getcwd())  # or its random name ends up in LTO-IR and line info, and no two builds are alike
    return _Compile(request, workspace).run()
