"""Keeps TileLang's own caches from returning stale kernels.

TileLang's keys leave out headers, the environment and much of the toolchain. So into each of its
entries goes a receipt: the compiles that made the kernel, and a digest of their results. An entry is
used only if those compiles, which are hits in our cache, still give those results. If they do not, the
kernel gets a new key. No entry is ever changed or removed, so a read-only cache works too.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path

from ...binary.compare import code_of
from ...errors import Error
from ...runtime.artifact import Artifact
from ..host_compile import HostCompile

_FILE = "ptxcache_receipt.json"
_VERSION = 1
_PACKAGE = "<tilelang>"  # stands for its directory, so that a receipt holds in another environment


def _package_directory() -> str:
    import tilelang

    return str(os.path.dirname(tilelang.__file__))


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def _tilelangs_nvcc() -> str:
    from tilelang.contrib import nvcc

    return str(nvcc.get_nvcc_compiler())


def _tilelangs_nvcc_version() -> str:
    from tilelang.contrib import nvcc

    try:
        return str(nvcc.get_nvcc_version())
    except (OSError, RuntimeError, AttributeError):  # there is no nvcc, or this release does not ask it
        return ""


class Receipt:
    def __init__(self) -> None:
        self.compiles: list[HostCompile] = []
        self.files: list[str] = []  # the headers of a compile that TileLang ran itself
        self.compile_digests: list[str] = []
        self.file_digests: list[str] = []
        self.nvcc_version = ""  # only for a kernel that we did not compile
        self.has_gap = False

    def add_nvcc_version(self) -> None:
        self.nvcc_version = _tilelangs_nvcc_version()

    def add_compile(self, call: HostCompile, artifact: Artifact | None) -> None:
        if artifact is None:
            self.has_gap = True
        else:
            self.compiles.append(call._replace(nvcc=None))
            # The code alone, since debug information names the folder that it was compiled in.
            self.compile_digests.append(_digest(b" ".join(code_of(artifact.data))))

    def add_files(self, paths: list[str]) -> None:
        self.files += paths
        self.file_digests += [_digest(Path(path).read_bytes()) for path in paths]

    def what_changed(self) -> str | None:
        """None if the kernel is up to date. Otherwise a string that identifies the new state."""
        now = Receipt()
        try:
            for call in self.compiles:
                nvcc = _tilelangs_nvcc() if call.compiler == "nvcc" else None
                now.add_compile(call, call._replace(nvcc=nvcc).run())
            now.add_files(self.files)
            if self.nvcc_version:
                now.add_nvcc_version()
        except (Error, ValueError, OSError):  # TileLang will compile it, and report what there is to report
            return "unusable"
        state = now._state()
        return None if state == self._state() else state

    def _state(self) -> str:
        return " ".join([*self.compile_digests, *self.file_digests, self.nvcc_version])

    def save(self, entry: str) -> None:
        fields = {
            "version": _VERSION,
            "compiles": self.compiles,
            "files": self.files,
            "compile_digests": self.compile_digests,
            "file_digests": self.file_digests,
            "nvcc_version": self.nvcc_version,
        }
        Path(entry, _FILE).write_text(json.dumps(fields).replace(_package_directory(), _PACKAGE))

    @classmethod
    def load(cls, entry: str) -> Receipt | None:
        receipt = cls()
        try:
            fields = json.loads(Path(entry, _FILE).read_text().replace(_PACKAGE, _package_directory()))
            receipt.compiles = [HostCompile(*call) for call in fields["compiles"]]
            receipt.files = fields["files"]
            receipt.compile_digests = fields["compile_digests"]
            receipt.file_digests = fields["file_digests"]
            receipt.nvcc_version = fields["nvcc_version"]
            return receipt if fields["version"] == _VERSION else None
        except (OSError, ValueError, KeyError, TypeError):
            return None


def first_valid_key(
    key: str, places_of: Callable[[str], Iterable[str]], in_memory: Callable[[str], Receipt | None]
) -> str:
    """Derive keys from TileLang's `key`, one from another, until one has no entry or an entry that is up to date."""
    why: str | None = "ptxcache"  # so that we never share an entry with a TileLang that runs without us
    while why is not None:
        key = _digest(f"{key} {why}".encode())
        stored = next(filter(os.path.lexists, places_of(key)), None)
        receipt = in_memory(key) or (Receipt.load(stored) if stored else None)
        if receipt is not None:
            why = "incomplete" if receipt.has_gap else receipt.what_changed()
        else:
            why = "no receipt" if stored else None
    return key
