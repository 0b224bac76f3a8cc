"""If a result contains one of the user's paths, its entry can be used only at that same path."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import TYPE_CHECKING

from ..base.fingerprints import content_digest
from ..base.miss import Miss, Reason

if TYPE_CHECKING:
    from .facts import Anchors, Facts

# Appended to an anchor, this suffix stands for the anchor's real path. A path below the anchor can follow it.
REAL = " real"
# Temporary directories that pip, uv, build and setuptools create for each build, as does our replay of a recording.
_THROWAWAY = (
    r"/(pip-(req-build|install|wheel|build-env|download|modern-metadata)-\w{8}|build-(env|via-sdist)-\w{8}"
    r"|builds-v\d+/\.tmp\w{6}|sdists-v\d+|tmp\w{8}\.build-(temp|lib)|ptxcache-[0-9a-f]{16})/"
)
_CURES = "map it with -ffile-prefix-map, or set PTXCACHE_ANY_PATH=1 to accept the other path"


def is_installed(folder: str) -> bool:
    """Whether the folder is in site-packages. A package that is a symlink to a checkout counts as the user's code."""
    return "-packages" in folder and bool(re.search("/(site|dist)-packages/", os.path.realpath(folder) + "/"))


@lru_cache(maxsize=256)
def label(path: str) -> str:
    """A short label for a path. Paths with the same label are interchangeable in a result."""
    if is_installed(path):
        return "installed"
    is_throwaway = any(word in path for word in ("pip-", "build", "sdists-", "ptxcache-"))
    if is_throwaway and re.search(_THROWAWAY, f"{path}/"):
        return "throwaway"
    return content_digest(os.fsencode(path))[:16]


def path_of(folder: str, spellings: Anchors) -> str:
    """The path for `folder`, which is a key of `spellings`, optionally followed by `REAL`."""
    anchor, is_real, below = folder.partition(REAL)
    path = spellings.get(anchor, "")
    return os.path.realpath(os.path.join(spellings.get("c0", ""), (path or os.curdir) + below)) if is_real else path


def _other_path(labels: dict[str, str], spellings: Anchors) -> str | None:
    for folder, recorded in labels.items():
        if label(path := path_of(folder, spellings)) != recorded:
            return path or os.curdir
    return None


def check_paths(facts: Facts, spellings: Anchors) -> Miss | None:
    other = _other_path(facts.get("named", {}), spellings)
    maybe_other = other or _other_path(facts.get("maybe_named", {}), spellings)
    if maybe_other is None:
        return None
    if script := facts.get("script"):
        why = f"it was built with another path than `{maybe_other}`, and the script `{script}` may act on that"
        return Miss(Reason.PATH, f"{why}; set PTXCACHE_ANY_PATH=1 if it does not")
    miss = Miss(Reason.PATH, f"it was built in another folder than `{maybe_other}`, and names that one; {_CURES}")
    miss.needs_recheck = other is None
    return miss


def with_current_paths(message: str, facts: Facts, spellings: Anchors) -> str:
    """A stored compiler message, with its paths replaced by the current ones."""
    new = {old: os.path.join(spellings.get(folder, old), "") for folder, old in facts.get("in_log", {}).items()}
    if all(old == path for old, path in new.items()):
        return message
    return re.sub("|".join(map(in_a_message, sorted(new, key=len, reverse=True))), lambda old: new[old[0]], message)


def in_a_message(folder: str) -> str:
    """A regex for a folder's path in a message. A relative path must start a word, or follow an ANSI colour code."""
    return re.escape(folder) if folder.startswith("/") else rf'(?:(?<![\w./"<-])|(?<=\x1b\[K)){re.escape(folder)}'
