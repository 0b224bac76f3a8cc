"""Private temporary folders, with fallbacks for machines whose usual locations are read-only.

`tempfile` is not used, because importing it would slow down every process's first miss.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from .config import settings
from .files import make_folders


def make_private_folder(prefix: str) -> str:
    """A new directory that only this user can enter. Raises OSError."""
    named = [os.environ.get(name) for name in ("TMPDIR", "TEMP", "TMP")]
    cache = settings().directory
    problem: OSError = FileNotFoundError()
    for folder in filter(None, (*named, "/tmp", "/var/tmp", cache, "/dev/shm")):
        path = os.path.join(os.path.realpath(folder), prefix + os.urandom(8).hex())
        try:
            if folder is cache:
                make_folders(folder)
            os.mkdir(path, 0o700)
        except OSError as error:
            problem = error
        else:
            return path
    raise problem


def remove_tree(folder: str) -> None:
    import shutil

    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder() -> Iterator[str]:
    folder = make_private_folder("ptxcache-")
    try:
        yield folder
    finally:
        remove_tree(folder)
