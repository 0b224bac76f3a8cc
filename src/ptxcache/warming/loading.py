"""The tasks of a file, whether it is a manifest or a recording."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..base.files import PathLike
from ..base.scratch import scratch_folder
from ..request.arch import Arch, parse_arch
from .manifest import load_manifest
from .replay import is_recording, load_recording
from .tasks import Task


def targets(arch: Arch | Iterable[Arch] | None) -> list[str]:
    """`(8, 9)` is one target, and `(80, 89)` is two."""
    items: Iterable[object]
    if arch is None:
        items = []
    elif isinstance(arch, str):
        items = arch.split(",")
    elif isinstance(arch, (int, float)) or (isinstance(arch, tuple) and len(arch) == 2 and arch[1] in range(10)):
        items = [arch]
    else:
        items = arch
    return list(dict.fromkeys(map(parse_arch, items)))


@contextmanager
def tasks_of(source: PathLike, arch: Arch | Iterable[Arch] | None) -> Iterator[list[Task]]:
    """Each task once, in an order that every machine agrees on. Recorded headers exist until the block ends."""
    path = os.fspath(source)
    archs = targets(arch)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a manifest or a recording, but a directory or a device")
    with scratch_folder() as scratch:
        tasks = load_recording(path, archs, scratch) if is_recording(path) else load_manifest(path, archs)
        yield list({task.identity(): task for task in tasks}.values())
