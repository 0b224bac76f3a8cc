"""When to make a precompiled header (PCH), and how to use one so that it changes nothing.

NVRTC would go on using a PCH after one of its headers was edited, and does not list the headers
inside one. So a PCH is made from a source's opening alone and keeps the facts of that compile. It
serves only sources with the very same opening and no later #include, and only while the facts hold.

A PCH is large and slow to make, so one is made only on evidence that it will be used: the same opening
and options have come before, with another body.
"""

from __future__ import annotations

import os
import re
import sys

from ...base.files import remove
from ...base.fingerprints import Memo, content_digest, memo_name, signature
from ...base.threads import has_address_limit
from ...headers.check import check_user_headers
from ...headers.scan import Scan
from ...headers.toolkit import toolkit_unchanged
from ...headers.watch import Recorded, Watch, watched
from ...request.compile import CompileRequest
from ...request.source import as_bytes
from ...store.pch import CachesPchFolder, PchFolder, PchInfo
from ..backend import Failed, Workspace
from ..seed import seed_option
from ..tools import RECIPE
from ..workers import layout
from ..workers.scratch import remove_with_worker
from .arguments import headers_in
from .library import Output, library_of
from .opening import has_lasting_pragma, opening_of, uses_changing_macro
from .preprocessed import NvidiasFiles, users_lines

# Only address space, until it is used. If a PCH needs more, NVRTC says how much.
_FIRST_HEAP_SIZE = 512 << 20
_LARGEST_HEAP = 3 << 30
_WORKERS_OWN_BUDGET = 700 << 20
_ABOUT_THE_PCH = re.compile(r"^.*(?:\bPCH\b|precompiled header).*\n*", re.MULTILINE)
# An opening's history is one of these, or else the digest of the body that it last came with.
_REFUSED = b"refused"
_TOO_LARGE = b"too large"


class Plan:
    """One compile, through a PCH where that pays. On any doubt, the plain compile decides."""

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
        self.opening = opening_of(request.source) if wanted else None
        self.key = self._key()
        self.own_folder = PchFolder(workspace.scratch, _WORKERS_OWN_BUDGET)
        self.folder = self._caches_folder() or self.own_folder
        self.memo = self.folder.history

    def _key(self) -> str:
        search = self.request.search
        opening = (self.opening or b"").decode("latin-1")
        # Debug information, and a warning about a macro, name the file that the opening was in.
        names_file = "define" in opening or any(word in self.arguments for word in ("-G", "-lineinfo"))
        return memo_name(
            "pch",
            RECIPE,
            (self.tool.version, signature(self.tool.path), layout.addresses, os.geteuid() if self.opening else 0),
            (opening, self.request.shown_path() if names_file else ""),
            (self.arguments, search.kinds, search.roots),
        )

    def _caches_folder(self) -> PchFolder | None:
        """The cache to keep the PCH in, if another process could use it from there."""
        plan = self.workspace.pch
        has_headers = bool(self.opening or self.request.search.pre_includes)
        if plan is None or plan["directory"] is None or layout.addresses is None or not has_headers:
            return None
        folder = CachesPchFolder(plan["directory"], plan["max_size"])
        return folder if os.access(folder.root, os.W_OK) else None

    def _history_name(self) -> str:
        """For what happened with this opening while the user's headers had the contents that they have now."""
        return memo_name("pch history", self.key, [scan.digest for scan in self.workspace.watch.before.files.values()])

    def _refuse(self) -> None:
        """Do not try this opening again."""
        for memo in (self.memo, self.own_folder.history):
            memo.put(self._history_name(), _REFUSED)

    def _run(self, request: CompileRequest, *extra: str) -> Output:
        arguments = [*self.arguments, *seed_option(request, self.tool), *extra]
        return library_of(self.tool).compile(request, arguments)

    def _run_with_heap(self, request: CompileRequest, heap_size: int, option: str) -> Output:
        layout.free_room_for_heap()
        library_of(self.tool).set_pch_heap_size(heap_size)
        return self._run(request, option, "--pch-messages=false")

    def _holds(self, info: PchInfo) -> bool:
        facts, toolkit = info["facts"], bytes.fromhex(info["toolkit"])
        if check_user_headers(facts, toolkit, self.request.search, self.memo, has_toolkit=True):
            return False
        return toolkit_unchanged(facts, toolkit, self.tool.include_roots, self.memo)

    def _find(self) -> tuple[PchFolder, PchInfo] | None:
        for folder in dict.fromkeys((self.own_folder, self.folder)):
            info = folder.info(self.key)
            if info is not None and self._holds(info):
                return folder, info
        return None

    def _use(self) -> tuple[Output, Recorded | None] | None:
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
        if output is not None and output.opened is None and not _ABOUT_THE_PCH.search(output.log):
            return output, Recorded(info["facts"], bytes.fromhex(info["toolkit"]))
        # NVRTC would not take it, and has compiled plainly instead.
        folder.discard(self.key)
        self._refuse()
        if output is None or output.opened is None:
            return None
        return output._replace(log=_ABOUT_THE_PCH.sub("", output.log).strip()), None

    def _create(self, path: str) -> tuple[int, Recorded] | None:
        """Write the PCH to `path`. Returns its heap's size and its facts, or None if it must not be used."""
        opening = self.request.replace(source=(self.opening or b"") + b"\ntypedef int ptxcache_end;\n", expressions=())
        preprocessed = library_of(self.tool).preprocess(opening, self.arguments)
        if has_lasting_pragma(users_lines(preprocessed, self.nvidias)):
            return None
        heap_size = _FIRST_HEAP_SIZE

        def compile_once(_: Watch) -> tuple[Output, list[str] | None]:
            nonlocal heap_size
            output = self._run_with_heap(opening, heap_size, f"--create-pch={path}")
            if heap_size < output.heap_needed < _LARGEST_HEAP:
                heap_size = (output.heap_needed // (64 << 20) + 2) * (64 << 20)
                output = self._run_with_heap(opening, heap_size, f"--create-pch={path}")
            return output, output.opened and headers_in(output.opened, opening, self.tool)

        output, recorded = watched(opening, self.tool.include_roots, compile_once)
        # A warning from the opening would be missing from the logs of later compiles.
        if output.log or output.opened is None or not isinstance(recorded, Recorded) or not os.path.exists(path):
            return None
        snapshot = self.workspace.watch.before.snapshot
        paths = [self.request.search.path(root, name) for root, name, _ in recorded.facts.get("files", ())]
        scans = [snapshot.scan(path) for path in paths if path not in self.nvidias]
        # A header can also use a macro that the opening or an option defines.
        scans += [Scan(opening.source), Scan(as_bytes("\n".join(opening.options)))]
        return None if any(scan is None or uses_changing_macro(scan) for scan in scans) else (heap_size, recorded)

    def _make(self, folder: PchFolder) -> None:
        path = ""
        try:
            path = folder.new_file()
            remove_with_worker(self.workspace.scratch, path)
            made = self._create(path)
            if made is None:
                self._refuse()
                return
            if os.path.getsize(path) > folder.budget:
                self.memo.put(self._history_name(), _TOO_LARGE)
                folder = self.own_folder
            folder.add(self.key, path, made[0], *made[1])
        except (Failed, OSError):
            self._refuse()
        finally:
            remove(path)

    def _came_with_another_body(self, memo: Memo) -> bool:
        body = memo_name(content_digest(self.request.source), self.request.expressions).encode()
        earlier = memo.get(self._history_name())
        if earlier is None:
            memo.put(self._history_name(), body)
        return earlier not in (None, body, _REFUSED)

    def _make_if_worthwhile(self) -> bool:
        """There is no PCH to use. Returns whether there may be one now."""
        folder = self.own_folder if self.memo.get(self._history_name()) == _TOO_LARGE else self.folder
        if not self._came_with_another_body(folder.history):
            return False
        if folder is self.own_folder:
            self._make(folder)
            return True
        # If another process is making it, the plain compile is quicker than waiting.
        with folder.making(self.key) as is_free:
            if is_free and self._find() is None:
                self._make(folder)
        return is_free

    def compile(self) -> tuple[Output, Recorded | None]:
        """The output and, if it came through a PCH, the facts about its headers."""
        result = None
        if self.opening is not None:
            result = self._use()
            if result is None and self._make_if_worthwhile():
                result = self._use()
        return result or (self._run(self.request), None)
