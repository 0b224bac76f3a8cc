"""Routing other libraries' compiles through the cache."""

from __future__ import annotations

import importlib
import sys
import threading
from typing import TYPE_CHECKING, Any

from .registry import ADAPTERS, ENTRY_POINTS, FOLDERS, check_name

if TYPE_CHECKING:
    from ..request.compile import CompileRequest
    from .patches import Patches

_installed: dict[str, Any] = {}
# The adapters that were installed only because another adapter needs them.
_borrowed: set[str] = set()
_lock = threading.RLock()


class _BuiltIn:
    """Gives a built-in adapter the `install` and `uninstall` methods that a third-party adapter has."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def install(self) -> bool:
        works: bool = self.module.patches.apply(self.module.install)
        if not works:
            self.uninstall()
        return works

    def uninstall(self) -> None:
        self.module.patches.undo()


def _adapter(name: str) -> Any:
    check_name(name)
    if name in ADAPTERS:
        return _BuiltIn(importlib.import_module(f"{__name__}.{ADAPTERS[name].module}"))
    if name in FOLDERS:
        from .jits.folder_adapter import FolderAdapter

        return FolderAdapter(name)
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINTS)[name].load()


def install(framework: str = "pycuda") -> bool:
    """Send a framework's compiles through the cache. False, with a warning, if it lacks the hooks that we need."""
    with _lock:
        _borrowed.discard(framework)
        if framework not in _installed:
            adapter = _adapter(framework)
            if adapter.install() is False:
                return False
            _installed[framework] = adapter
        return True


def install_for(patches: Patches, framework: str) -> None:
    """Install an adapter that another adapter needs.

    It is uninstalled when that adapter's `patches` are undone, unless the program has also installed it.
    """
    with _lock:
        if framework not in _installed and install(framework):
            _borrowed.add(framework)
            patches.on_undo(lambda: uninstall(framework) if framework in _borrowed else None)


def is_installed(framework: str) -> bool:
    return framework in _installed


def uninstall(framework: str | None = None) -> None:
    """Undo `install` for one framework, or for all."""
    with _lock:
        for name in list(_installed) if framework is None else [framework]:
            if name in _installed:
                _installed.pop(name).uninstall()
            else:
                check_name(name)


def requests_of_module(module: Any, archs: list[str]) -> list[CompileRequest]:
    """The compiles that a module built by TVM or TIRx will ask for when it is loaded."""
    built = getattr(module, "mod", module)  # an Executable wraps its module
    if hasattr(built, "imports") and hasattr(built, "inspect_source"):
        for name, package in (("tirx", "tvm_tirx"), ("tvm", "tvm")):
            if package in sys.modules:
                if not install(name):
                    raise ValueError(f"cannot warm a module of this version of {package}")
                requests: list[CompileRequest] = _adapter(name).module.requests_of(built, archs)
                return requests
    raise TypeError(
        f"warm takes the path of a manifest or a recording, or a module built by TVM or TIRx, not {module!r}"
    )
