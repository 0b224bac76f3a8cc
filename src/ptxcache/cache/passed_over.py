"""Warns once when a bundle has a kernel but cannot be used for it, because the user expects a hit."""

from __future__ import annotations

import contextlib
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from ..base import log
from ..base.miss import Miss, Reason
from ..store.entry import BadEntry, key_folder, peek_record
from .job import Job

if TYPE_CHECKING:
    from ..store.shared.shared_cache import SharedCache

# Keys are hashes, so these many entries are a fair sample of a bundle's targets.
_SAMPLE = 100
_OTHER_COMPILER = (
    "another compiler built it",
    "To use it all the same, set PTXCACHE_FROZEN=1 or add it with ptxcache.use_bundle",
)
_WORDS = {
    Reason.TOOLCHAIN: _OTHER_COMPILER,
    Reason.TOOLKIT: _OTHER_COMPILER,
    Reason.RECIPE: _OTHER_COMPILER,
    Reason.BACKEND: ("another backend built it", "Warm it with the backend that the program uses"),
    Reason.DRIVER: ("this GPU's driver cannot load it", "Upgrade the driver, or warm it with an older CUDA"),
    Reason.HEADER: ("it was built with other headers", "Warm it again, with these files and packages"),
}


@cache
def _targets_in(bundle: SharedCache) -> list[str]:
    targets = set()
    with contextlib.suppress(OSError, BadEntry):
        if place := bundle.local:
            for key, name in islice(place.walk(), _SAMPLE):
                with place.open(f"{key_folder(key)}/{name}") as file:
                    targets.add(peek_record(file)["arch"])
    return sorted(targets)


def _other_targets(bundle: SharedCache, job: Job) -> list[str]:
    jobs = {arch: job.for_target(arch) for arch in _targets_in(bundle)}
    with contextlib.suppress(OSError):
        return [arch for arch, other in jobs.items() if other and other.key != job.key and bundle.names(other.key)]
    return []


def warn_if_unusable(bundle: SharedCache, job: Job, miss: Miss | None) -> None:
    """Warn if `bundle` has the job's kernel in an unusable form.

    `miss` says why the bundle's candidate was rejected, and is None if the bundle has no candidate for this key.
    """
    if miss is not None and miss.reason in _WORDS:
        why, cure = _WORDS[miss.reason]
        why += f" ({miss.text})"
    elif miss is None and (targets := _other_targets(bundle, job)):
        arch = job.describe()["arch"]
        why, cure = f"it is for another GPU ({', '.join(targets)})", f"Warm it with --arch {arch} too"
    else:
        return
    log.warn_once(("passed over", bundle.name), f"bundle {bundle.name} is passed over, because {why}. {cure}.")
