"""Routing other libraries' compiles through the cache."""

from __future__ import annotations

import importlib
import threading
from typing import Any

from ..request.compile import CompileRequest

_BUILT_IN = {
    "pycuda": "pycuda.adapter",
    "tilelang": "tvm_family.tilelang",
    "tvm": "tvm_family.tvm",
    "tirx": "tvm_family.tirx",
}
ENTRY_POINTS = "ptxcache.adapters"

_installed: dict[str, Any] = {}
_lock = threading.RLock()


def _adapter(name: str) -> Any:
    if not isinstance(name, str):
        raise TypeError(f"an adapter's name must be a string like 'pycuda', not {name!r}")
    if name in _BUILT_IN:
        return importlib.import_module(f"{__name__}.{_BUILT_IN[name]}")
    from importlib.metadata import entry_points

    others = entry_points(group=ENTRY_POINTS)
    if name not in others.names:
        raise ValueError(f"no adapter for {name!r}; there are {', '.join([*_BUILT_IN, *sorted(others.names)])}")
    return others[name].load()


def install(framework: str = "pycuda") -> bool:
    """Send a framework's compiles through the cache. False, with a warning, for a version that we do not know."""
    with _lock:
        if framework not in _installed:
            adapter = _adapter(framework)
            if adapter.install() is False:
                return False
            _installed[framework] = adapter
        return True


def uninstall(framework: str | None = None) -> None:
    """Undo `install` for one framework, or for all."""
    with _lock:
        for name in list(_installed) if framework is None else [framework]:
            if name in _installed:
                _installed.pop(name).uninstall()
            else:
                _adapter(name)  # refuses a misspelt name


def requests_of_module(module: Any, archs: list[str]) -> list[CompileRequest]:
    """The compiles that a module built by TVM or TIRx will ask for when it is loaded."""
    import sys

    built = getattr(module, "mod", module)  # an Executable wraps its module
    if hasattr(built, "imports") and hasattr(built, "inspect_source"):
        for name, package in (("tirx", "tvm_tirx"), ("tvm", "tvm")):
            if package in sys.modules:
                requests: list[CompileRequest] = _adapter(name).requests_of(built, archs)
                return requests
    raise TypeError(
        f"warm takes the path of a manifest or a recording, or a module built by TVM or TIRx, not {module!r}"
    )
