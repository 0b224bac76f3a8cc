"""Changes to another library that can be taken back."""

from __future__ import annotations

from typing import Any

from ..base import log
from ..errors import Error

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[tuple[object, str, object]] = []

    def set(self, owner: object, name: str, value: Any) -> None:
        self._undo.append((owner, name, vars(owner).get(name, _ABSENT)))
        setattr(owner, name, value)

    def undo(self) -> None:
        while self._undo:
            owner, name, value = self._undo.pop()
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)


def is_supported(distribution: str, *releases: str) -> bool:
    """Whether the installed version is one of `releases`, or a patch of one. Warns if not."""
    from importlib import metadata

    try:
        version = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        raise Error(f"{distribution} is not installed") from None
    if any(version == release or version.startswith((f"{release}.", f"{release}+")) for release in releases):
        return True
    log.warn(f"{distribution} {version} is left alone: its adapter supports {', '.join(releases)}")
    return False
