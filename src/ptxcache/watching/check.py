"""Checks whether an entry's dependencies are unchanged. This runs on every hit.

`compare.py` compares file contents. Its verdict stays valid while the paths that it looked at keep their stat
signatures, so we remember those signatures, in the process and in the memo. Installed packages have many files, so most
calls stat only their folders, which change when an installer replaces a file.
"""

from __future__ import annotations

import marshal
import os
import time
from operator import attrgetter
from typing import TYPE_CHECKING, Literal

from ..base.config import environment_stamp
from ..base.fingerprints import Memo, Signature, content_digest, memo_name, settled, variable_digest

if TYPE_CHECKING:
    from ..base.miss import Miss
    from .compare import Comparer
    from .facts import Anchors

ListName = Literal["own", "own without times", "system"]

# An installed file can also be overwritten in place, which does not change its folder. So a file that changed recently
# is checked on every call, and all files are checked once the pause has passed since the last full check.
_RECENT_NS = 300 * 10**9
_PAUSE_SECONDS = 0.1
_FEW_PATHS = 8  # for this few paths, reading the memo is no faster than comparing the files
_MOST_REMEMBERED = 1024
_SIGNATURE = attrgetter("st_dev", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


def _signatures(paths: list[bytes]) -> list[Signature] | None:
    try:
        return list(map(_SIGNATURE, map(os.stat, paths)))
    except OSError:
        return None


def _digest(signatures: list[Signature] | None) -> bytes:
    return content_digest(marshal.dumps(signatures, 2)).encode()


def _variables_digest(names: list[str]) -> bytes:
    return memo_name([(name, variable_digest(name)) for name in names if name in os.environ]).encode()


class _Confirmed:
    """The state of the paths and variables at the time when a dependency list was confirmed to be up to date.

    The paths from index `first_installed` on are installed files.
    """

    def __init__(self, paths: list[bytes], signatures: list[Signature], first_installed: int, names: list[str]) -> None:
        self.paths = paths
        self.signatures = signatures
        recent = time.time_ns() - _RECENT_NS
        each_time = [at for at, sign in enumerate(signatures) if at < first_installed or sign[4] > recent]
        self.few_paths = [paths[at] for at in each_time]
        self.few_signatures = [signatures[at] for at in each_time]
        self.next_full_look = time.monotonic() + _PAUSE_SECONDS
        self.names = names
        self.variables = _variables_digest(names)
        self.environment = environment_stamp()

    def holds(self) -> bool:
        if self.names and self.environment is not environment_stamp():
            if _variables_digest(self.names) != self.variables:
                return False
            self.environment = environment_stamp()
        now = time.monotonic()
        if now < self.next_full_look:
            return _signatures(self.few_paths) == self.few_signatures
        self.next_full_look = now + _PAUSE_SECONDS
        return _signatures(self.paths) == self.signatures


_confirmed: dict[tuple[object, ...], _Confirmed] = {}


def _recall(note: bytes) -> _Confirmed | None:
    digest, variables, first_installed, names, *paths = note.split(b"\0")
    signatures = _signatures(paths)
    if signatures is None or _digest(signatures) != digest:
        return None
    confirmed = _Confirmed(paths, signatures, int(first_installed), os.fsdecode(names).split("="))
    return confirmed if confirmed.variables == variables else None


def is_confirmed(digest: str, anchors: Anchors, memo: Memo) -> bool:
    """Whether the dependency list with this digest was confirmed earlier, and nothing has changed since."""
    subject = (digest, *anchors.items())
    confirmed = _confirmed.get(subject)
    if confirmed is not None and confirmed.holds():
        return True
    _confirmed.pop(subject, None)
    note = memo.get(memo_name("confirmed", subject))
    if note and (confirmed := _recall(note)):
        _confirmed[subject] = confirmed
        return True
    return False


def _remember(digest: str, anchors: Anchors, memo: Memo, comparer: Comparer) -> None:
    installed = {path: sign for path, sign in comparer.installed.items() if path not in comparer.watched}
    seen = comparer.watched | installed
    if all(map(settled, seen.values())):
        if len(_confirmed) > _MOST_REMEMBERED:
            _confirmed.clear()
        subject = (digest, *anchors.items())
        first_installed = len(comparer.watched)
        paths = list(map(os.fsencode, seen))
        confirmed = _confirmed[subject] = _Confirmed(paths, list(seen.values()), first_installed, comparer.variables)
        if len(paths) > _FEW_PATHS:
            head = [_digest(confirmed.signatures), confirmed.variables, b"%d" % first_installed]
            memo.put(
                memo_name("confirmed", subject), b"\0".join([*head, os.fsencode("=".join(confirmed.names)), *paths])
            )


def check_list(which: ListName, digest: str, lists: bytes, anchors: Anchors, memo: Memo) -> Miss | None:
    """Why one of an entry's dependency lists is out of date, or None if it is up to date."""
    digest = f"{which} {digest}"
    if is_confirmed(digest, anchors, memo):
        return None
    from .compare import Comparer
    from .facts import unpack

    comparer = Comparer(anchors)
    if which == "system":
        miss = comparer.compare(unpack(lists)["system"], if_present=True)
    else:
        miss = comparer.compare_own(unpack(lists), with_times=which == "own")
    if miss is None:
        _remember(digest, anchors, memo, comparer)
    return miss


def check_tools_list(digest: str, lists: bytes, anchors: Anchors, memo: Memo, installation: list[str]) -> Miss | None:
    """Compare a `tools` list that `is_confirmed` did not accept.

    `installation` has the paths at which a change can mean another compiler. Their signatures are remembered too.
    """
    from .compare import Comparer
    from .facts import unpack

    comparer = Comparer(anchors)
    for path in installation:
        comparer.watch(path)
    miss = comparer.compare_tools(unpack(lists))
    if miss is None:
        _remember(digest, anchors, memo, comparer)
    return miss
