"""A temporary folder that the processes of one run share, with the list of the modules that they have loaded."""

from __future__ import annotations

import atexit
import os
from functools import cache

from ...api.cache import lookup_for
from ...base.config import RUN_ID, new_run_id, settings
from ...base.files import TEMP_PREFIX, make_folders, read_or_empty, touch
from ...base.scratch import remove_tree

# The file to which startup/ptxcache_startup.py appends the path of each module, with a NUL.
MODULES = "PTXCACHE_RUN_MODULES"


def _remove_if_first_process(folder: str) -> None:
    """Any other process leaves it. It is removed once it has not been touched for some minutes."""
    if os.environ.get(RUN_ID, "").startswith(f"{os.getpid()}-"):
        remove_tree(folder)


@cache
def folder_of_run() -> str | None:
    """Makes the folder, and has the processes that start from now on list their modules. None if there is no cache."""
    store = lookup_for(None, settings()).store
    if not store.keeps_entries:
        return None
    folder = f"{store.root}/tmp/{TEMP_PREFIX}run-{os.environ.setdefault(RUN_ID, new_run_id())}"
    try:
        make_folders(folder, 0o700)
        with open(f"{folder}/modules", "ab"):
            os.environ.setdefault(MODULES, f"{folder}/modules")
    except OSError:
        return None
    atexit.register(_remove_if_first_process, folder)
    return folder


def keep_folder_of_run() -> None:
    if folder := folder_of_run():
        touch(folder)


def listed_modules() -> list[str]:
    return list(map(os.fsdecode, read_or_empty(os.environ.get(MODULES, "")).split(b"\0")[:-1]))
