"""Calls a function once a module has been imported.

This file is loaded before ptxcache, and imports nothing from it.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # importing `typing` would cost every Python under `ptxcache run` several milliseconds
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Finder:
    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.waiting:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        # Removed during the search, so that a finder that calls us back does not recurse for ever.
        callbacks = self.waiting.pop(name)
        try:
            spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        finally:
            self.waiting[name] = callbacks
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec, lambda: self._imported(name))
        return spec

    def _imported(self, name: str) -> None:
        parent, _, child = name.rpartition(".")
        if parent:  # Python sets this attribute only later, and a callback may need it
            setattr(sys.modules[parent], child, sys.modules[name])
        for callback in self.waiting.pop(name, []):
            callback()


class _Loader:
    """Wraps a module's loader, to call `done` after the module has been executed."""

    def __init__(self, spec: Any, done: Callable[[], None]) -> None:
        self._spec = spec
        self._loader = spec.loader
        self._done = done

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._done()


_finder = _Finder()


def after_import(name: str, callback: Callable[[], None]) -> None:
    if name in sys.modules:
        callback()
        return
    _finder.waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def cancel(name: str, callback: Callable[[], None]) -> None:
    """Undo `after_import`."""
    others = [each for each in _finder.waiting.pop(name, []) if each is not callback]
    if others:
        _finder.waiting[name] = others
    if not _finder.waiting and _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
