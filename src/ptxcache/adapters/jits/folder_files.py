"""Reading whole files from a folder that a JIT is writing to, and putting files back."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress

from ...base.files import TEMP_PREFIX, list_folder, remove, temp_name
from ...base.fingerprints import Signature, changed_at, signature
from ...jobs.files import File

# Names under which a file is written before it is renamed, and files that belong to one machine.
_PASSING = re.compile(
    rf"{re.escape(TEMP_PREFIX)}.*|\.nfs.*|.*[.~-](tmp|temp|part|lock|swp)|.*~|tmp(\w{{8}}|\.pid_).*|locks?|__pycache__"
)


def changed_files(folder: str, since: int, skipped: re.Pattern[str]) -> Iterator[tuple[str, Signature]]:
    """The regular files that were written since that time, by their paths below the folder. No link is followed."""
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with suppress(OSError), os.scandir(f"{folder}/{prefix}") as items:
            for item in items:
                if _PASSING.fullmatch(item.name) or skipped.fullmatch(item.name):
                    continue
                if item.is_dir(follow_symlinks=False):
                    waiting.append(f"{prefix}{item.name}/")
                sign = signature(item.path) if item.is_file(follow_symlinks=False) else None
                if sign is not None and changed_at(sign) >= since:
                    yield prefix + item.name, sign


def writers_of(folder: str) -> dict[str, str]:
    """The files below a folder that are open for writing, each with its process's folder in /proc."""
    writers = {}
    for process in filter(str.isdecimal, list_folder("/proc")):
        for descriptor in list_folder(f"/proc/{process}/fd"):
            link = f"/proc/{process}/fd/{descriptor}"
            with suppress(OSError):
                if (path := os.readlink(link)).startswith(f"{folder}/") and os.lstat(link).st_mode & stat.S_IWUSR:
                    writers[path.removeprefix(f"{folder}/")] = f"/proc/{process}"
    return writers


def put_back(folder: str, name: str, file: File) -> bool:
    """Make the file whole at once, unless something is at its path. `folder` is a real path. Raises OSError."""
    path = os.path.join(folder, name)
    parent = os.path.dirname(path)
    if os.path.realpath(parent) != os.path.normpath(parent):  # a link could lead out of the folder
        return False
    os.makedirs(parent, exist_ok=True)
    temp = temp_name(parent)
    try:
        with open(
            os.open(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if file.is_program else 0o666), "wb"
        ) as out:
            out.write(file.data)
        os.link(temp, path)  # unlike a rename, this replaces nothing
    except FileExistsError:
        return False
    finally:
        remove(temp)
    return True
