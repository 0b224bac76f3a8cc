"""A local copy of a bundle at a URL. It is downloaded once, and each process asks the server whether it has changed."""

from __future__ import annotations

import atexit
import os
import time
from functools import partial

from ...base import log
from ...base.files import make_folders, remove, temp_name, touch
from ...base.fingerprints import memo_name
from ...base.scratch import make_private_folder, remove_tree
from ..bundle import BadBundle, Bundle
from ..disk import Store
from ..eviction import after_write
from ..locks import locked
from ..side_files import BUNDLES, DiskMemo, bundle_budget
from .bundle_file import BundleTier
from .outages import Outage
from .tier import Downloads, Unreachable, obeys_retry_after
from .token import is_presigned


def _version_note(name: str, path: str) -> str | None:
    """The memo key under which the version of the copy at `path` is stored. None if `path` is not an intact bundle."""
    try:
        Bundle(path).close()
        status = os.stat(path)
    except (OSError, BadBundle):
        return None
    return memo_name("bundle", name, status.st_ino, status.st_size)


def _refresh(server: Downloads, name: str, path: str, store: Store) -> None:
    memo = DiskMemo(store.root, store.max_size)
    note = _version_note(name, path)
    version = (note and memo.get(note)) or b""
    temp = temp_name(f"{store.root}/tmp")
    try:
        with open(temp, "xb") as file:
            new_version = server.download(file, version.decode(), bundle_budget(store.max_size))
        if new_version is None:
            touch(path)
            return
        note = _version_note(name, temp)
        if note is None:
            raise Unreachable("what its URL gives is not a bundle")
        store.ledger.append(f"bytes {os.path.getsize(temp)}")
        os.replace(temp, path)
        memo.put(note, new_version.encode())
        after_write(store)
    finally:
        remove(temp)


def _remove_unless_forked(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        remove_tree(folder)


def _writable(store: Store | None) -> Store:
    """`store` if it is writable, or else a temporary store that lasts as long as the process."""
    if store is not None and store.keeps_entries:
        try:
            for folder in (BUNDLES, "tmp"):
                make_folders(f"{store.root}/{folder}")
            if os.access(f"{store.root}/{BUNDLES}", os.W_OK):
                return store
        except OSError:
            pass
    folder = make_private_folder("ptxcache-")
    atexit.register(_remove_unless_forked, folder, os.getpid())
    for part in (BUNDLES, "tmp"):
        os.makedirs(f"{Store(folder).root}/{part}")
    return Store(folder, store.max_size if store else 0)


def _local_copy(server: Downloads, url: str, shown_url: str, store: Store | None) -> str:
    """The path of the local copy. An earlier copy is used while the server is unreachable. Raises OSError."""
    store = _writable(store)
    # A presigned URL is another one each time that it is signed.
    name = memo_name("bundle", shown_url if is_presigned(url) else url)
    path = f"{store.root}/{BUNDLES}/{name}"
    outage = Outage(store, shown_url)
    with locked(f"{store.root}/locks/{name}{name}", f"a copy of {shown_url}"):
        started = time.monotonic()
        problem = outage.problem()
        # A process that cannot compile has nothing to lose by asking, unless there is a copy.
        if problem is None or (obeys_retry_after.get() and _version_note(name, path) is None):
            try:
                _refresh(server, name, path, store)
                outage.end()
                return path
            except OSError as error:
                problem = error.strerror or str(error)
                outage.note(problem, started)
    if _version_note(name, path) is None:
        raise Unreachable(problem)
    log.warn_once(("tier", shown_url), f"bundle {shown_url}: {problem}; using the copy from before")
    return path


class DownloadedBundle(BundleTier):
    def __init__(self, server: Downloads, url: str, shown_url: str, store: Store | None) -> None:
        self._download = partial(_local_copy, server, url, shown_url, store)
        super().__init__(self._download())

    def _bundle(self) -> Bundle:
        if not os.path.exists(self._path):  # the cache was cleared or pruned
            if self._opened is not None and self._opened[0][0] == os.getpid():
                return self._opened[1]
            self._path = self._download()
        return super()._bundle()
