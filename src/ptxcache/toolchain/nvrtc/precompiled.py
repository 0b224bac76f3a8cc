"""Decides when to make a precompiled header (PCH), and uses one only where it cannot change the result.

NVRTC does not check the headers inside a PCH, so it would go on using a PCH after one of them was edited. We therefore
make a PCH from a source's include prefix alone, and store the trace of that compile with it. The PCH is used only for
sources with exactly the same prefix and no later #include, and only while the traced files are unchanged.

A PCH is large and slow to make, so we make one only when it is likely to be used: when the same prefix and options have
been compiled before with another body.
"""

from __future__ import annotations

import json
import os
import re
import sys

from ...base.files import remove
from ...base.fingerprints import content_digest, file_digest, memo_name, signature
from ...base.text import as_bytes
from ...base.threads import has_address_limit
from ...request.compile import CompileRequest
from ...watching.libraries import watching_library
from ...watching.trace import READ, Trace
from ..backend import Failed, Workspace
from ..pch import CachePchFolder, PchFolder, PchInfo
from ..seed import seed_option
from ..tools import RECIPE
from ..workers import layout
from ..workers.scratch import remove_with_worker
from .include_prefix import has_stateful_pragma, include_prefix_of, uses_changing_macro
from .library import Output, library_of
from .preprocessed import NvidiasFiles, users_lines
from .texts import Text, text_at

# The heap takes only address space until it is used. If a PCH needs a larger heap, NVRTC reports the size.
_FIRST_HEAP_SIZE = 512 << 20
_LARGEST_HEAP = 3 << 30
_WORKERS_OWN_BUDGET = 700 << 20
_ABOUT_THE_PCH = re.compile(r"^.*(?:\bPCH\b|precompiled header).*\n*", re.MULTILINE)
# The history of an include prefix is one of these outcomes, or else the digest of the body that last followed it.
_REFUSED = "refused"
_TOO_LARGE = "too large"


class Plan:
    """One compile, which uses a PCH if that saves time. In any doubt, it compiles without one."""

    def __init__(
        self,
        request: CompileRequest,
        workspace: Workspace,
        arguments: list[str],
        nvidias: NvidiasFiles,
    ) -> None:
        self.request = request
        self.workspace = workspace
        self.tool = workspace.tool
        self.arguments = arguments
        self.nvidias = nvidias
        possible = workspace.pch is not None and self.tool.release >= (12, 8) and sys.platform == "linux"
        wanted = possible and not request.headers and not has_address_limit()
        self.include_prefix = include_prefix_of(request.source) if wanted else None
        self.key = self._key()
        self.own_folder = PchFolder(workspace.scratch, _WORKERS_OWN_BUDGET)
        self.folder = self._caches_folder() or self.own_folder
        self.memo = self.folder.history
        self.body = memo_name(content_digest(request.source), request.expressions)
        self.outcome: str | None = None  # for the history, if this compile changes it

    def _key(self) -> str:
        search = self.request.search
        include_prefix = (self.include_prefix or b"").decode("latin-1")
        # Debug information and macro warnings name the source file, so its name then has to be in the key.
        names_file = "define" in include_prefix or any(word in self.arguments for word in ("-G", "-lineinfo"))
        return memo_name(
            "pch",
            RECIPE,
            (
                self.tool.version,
                signature(self.tool.path),
                layout.addresses,
                os.geteuid() if self.include_prefix else 0,
            ),
            (include_prefix, self.request.shown_path() if names_file else ""),
            (self.arguments, search.kinds, search.roots),
        )

    def _caches_folder(self) -> PchFolder | None:
        """The cache to keep the PCH in, if another process could use it from there."""
        plan = self.workspace.pch
        has_headers = bool(self.include_prefix or self.request.search.pre_includes)
        if plan is None or plan["directory"] is None or layout.addresses is None or not has_headers:
            return None
        folder = CachePchFolder(plan["directory"], plan["max_size"])
        return folder if os.access(folder.root, os.W_OK) else None

    def _history(self) -> str | None:
        """The last outcome for this include prefix, if there is one and the user's headers are unchanged."""
        outcome, headers = json.loads(self.memo.get(memo_name("pch history", self.key)) or b"[null, {}]")
        is_current = all(file_digest(path) == digest for path, digest in headers.items())
        return outcome if is_current else None

    def _remember(self, outcome: str) -> None:
        """Store the outcome in the history. Call this after the compile, because only then are the headers known."""
        headers = {path: file_digest(path) for path in self.workspace.trace.paths(READ) if path not in self.nvidias}
        self.memo.put(memo_name("pch history", self.key), json.dumps([outcome, headers]).encode())

    def _run(self, request: CompileRequest, *extra: str) -> Output:
        arguments = [*self.arguments, *seed_option(request, self.tool), *extra]
        return library_of(self.tool).compile(request, arguments)

    def _run_with_heap(self, request: CompileRequest, heap_size: int, option: str) -> Output:
        layout.release_heap_reservation()
        library_of(self.tool).set_pch_heap_size(heap_size)
        return self._run(request, option, "--pch-messages=false")

    def _trace_of(self, info: PchInfo) -> Trace:
        trace = Trace(self.workspace.trace.temporary, map(tuple, info["events"]))  # type: ignore[arg-type]
        trace.directory = self.workspace.trace.directory
        return trace

    def _find(self) -> tuple[PchFolder, PchInfo] | None:
        for folder in dict.fromkeys((self.own_folder, self.folder)):
            info = folder.info(self.key)
            if info is not None and self._trace_of(info).changed_file() is None:
                return folder, info
        return None

    def _use(self) -> Output | None:
        found = self._find()
        descriptor = found and found[0].open_checked(self.key, found[1])
        if found is None or descriptor is None:
            return None
        folder, info = found
        try:
            output = self._run_with_heap(self.request, info["heap_size"], f"--use-pch=/proc/self/fd/{descriptor}")
        except Failed as failure:
            if not _ABOUT_THE_PCH.search(failure.log):
                raise
            output = None
        finally:
            os.close(descriptor)
        if output is not None and not _ABOUT_THE_PCH.search(output.log):
            self.workspace.trace.events |= self._trace_of(info).events
            return output
        # NVRTC rejected the PCH.
        folder.discard(self.key)
        self.outcome = _REFUSED
        return None

    def _create(self, path: str) -> tuple[int, Trace] | None:
        """Write the PCH to `path`. Returns its heap's size and its trace, or None if it must not be used."""
        prefix_only = self.request.replace(
            source=(self.include_prefix or b"") + b"\ntypedef int ptxcache_end;\n", expressions=()
        )
        preprocessed = library_of(self.tool).preprocess(prefix_only, self.arguments)
        if has_stateful_pragma(users_lines(preprocessed, self.nvidias)):
            return None
        heap_size = _FIRST_HEAP_SIZE

        trace = Trace(self.workspace.trace.temporary)
        trace.directory = self.workspace.trace.directory
        with watching_library(self.tool.path, trace):
            output = self._run_with_heap(prefix_only, heap_size, f"--create-pch={path}")
            if heap_size < output.heap_needed < _LARGEST_HEAP:
                heap_size = (output.heap_needed // (64 << 20) + 2) * (64 << 20)
                output = self._run_with_heap(prefix_only, heap_size, f"--create-pch={path}")
        # NVRTC also looks at the file that the source is named after, which changes with every body.
        no_inputs = (os.path.dirname(path), os.path.normpath(trace.full_path(prefix_only.shown_path())))
        events = [event for event in trace.events if event[0] == READ or event[2] not in no_inputs]
        trace.events = {event: None for event in events if event[2] != path}
        # A warning from the include prefix would be missing from the logs of later compiles.
        if output.log or trace.gap() or trace.changed_file() or not os.path.exists(path):
            return None
        texts = [text_at(header) for header in trace.paths(READ) if header not in self.nvidias]
        # A header can also use a macro that the include prefix or an option defines.
        texts += [Text(prefix_only.source), Text(as_bytes("\n".join(prefix_only.options)))]
        return None if any(text is None or uses_changing_macro(text) for text in texts) else (heap_size, trace)

    def _make(self, folder: PchFolder) -> None:
        path = ""
        try:
            path = folder.new_file()
            remove_with_worker(self.workspace.scratch, path)
            made = self._create(path)
            if made is None:
                self.outcome = _REFUSED
                return
            if os.path.getsize(path) > folder.budget:
                self.outcome = _TOO_LARGE
                folder = self.own_folder
            folder.add(self.key, path, made[0], list(made[1].events))
        except (Failed, OSError):
            self.outcome = _REFUSED
        finally:
            remove(path)

    def _make_if_worthwhile(self) -> bool:
        """Make a PCH if this include prefix was seen before with another body. Returns whether a PCH may exist now."""
        earlier = self.outcome or self._history()
        if earlier is None:
            self.outcome = self.body
        if earlier in (None, self.body, _REFUSED):
            return False
        folder = self.own_folder if earlier == _TOO_LARGE else self.folder
        if folder is self.own_folder:
            self._make(folder)
            return True
        # If another process is making this PCH, compiling without it is quicker than waiting.
        with folder.making(self.key) as is_free:
            if is_free and self._find() is None:
                self._make(folder)
        return is_free

    def compile(self) -> Output:
        output = None
        if self.include_prefix is not None:
            output = self._use()
            if output is None and self._make_if_worthwhile():
                output = self._use()
        output = output or self._run(self.request)
        if self.outcome is not None:
            self._remember(self.outcome)
        return output
