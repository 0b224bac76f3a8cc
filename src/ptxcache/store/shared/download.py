"""A local copy of a bundle at a URL. It is downloaded once, and each process asks the server whether it has changed."""

from __future__ import annotations

import atexit
import os

from ...base import log
from ...base.files import remove, temp_name, touch
from ...base.fingerprints import memo_name
from ...base.scratch import make_private_folder, remove_tree
from ..bundle import BadBundle, Bundle
from ..disk import Store
from ..eviction import after_write
from ..locks import locked
from ..side_files import BUNDLES, DiskMemo, bundle_budget
from .tier import Downloads, Unreachable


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
                os.makedirs(f"{store.root}/{folder}", exist_ok=True)
            if os.access(f"{store.root}/{BUNDLES}", os.W_OK):
                return store
        except OSError:
            pass
    folder = make_private_folder("ptxcache-")
    atexit.register(_remove_unless_forked, folder, os.getpid())
    for part in (BUNDLES, "tmp"):
        os.makedirs(f"{Store(folder).root}/{part}")
    return Store(folder, store.max_size if store else 0)


def local_copy(server: Downloads, url: str, shown_url: str, store: Store | None) -> str:
    """The path of the local copy. An earlier copy is used while the server is unreachable. Raises OSError."""
    store = _writable(store)
    name = memo_name("bundle", url)
    path = f"{store.root}/{BUNDLES}/{name}"
    with locked(f"{store.root}/locks/{name}{name}", f"a copy of {shown_url}"):
        try:
            _refresh(server, name, path, store)
        except OSError as error:
            if _version_note(name, path) is None:
                raise
            log.warn_once(("tier", shown_url), f"bundle {shown_url}: {error}; using the copy from before")
    return path
