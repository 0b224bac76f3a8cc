"""Changes to another library that can be taken back."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from ..base import log
from ..errors import Error
from .startup import ptxcache_imports

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def set(self, owner: object, name: str, value: Any) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.on_undo(lambda: delattr(owner, name) if before is _ABSENT else setattr(owner, name, before))

    def after_import(self, module: str, action: Callable[[], None]) -> None:
        """For a module that takes long to import, and that most programs never do."""
        self.on_undo(lambda: ptxcache_imports.cancel(module, action))
        ptxcache_imports.after_import(module, action)

    def set_everywhere(self, package: str, original: object, name: str, value: Any) -> None:
        """Replace `original` in each of a package's modules that has it, also those that have imported it by name."""
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith(package) and getattr(module, "__dict__", {}).get(name) is original:
                self.set(module, name, value)

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Replace a function or method by `around`, which gets the original as its first argument."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*arguments: Any, **keywords: Any) -> Any:
            return around(original, *arguments, **keywords)

        self.set(owner, name, wrapped)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


def import_framework(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name == package:
            raise Error(f"{package} is not installed") from None
        if error.name and module.startswith(error.name):  # a release that has moved it; `has_hooks` says so
            return importlib.import_module(package)
        raise


def _lacks(module: Any, name: str, parameters: tuple[str, ...]) -> str | None:
    try:
        hook = attrgetter(name)(module)
    except AttributeError:
        return name
    missing = [parameter for parameter in parameters if parameter not in inspect.signature(hook).parameters]
    return f"{name}({missing[0]}=)" if missing else None


def has_hooks(module: Any, hooks: Mapping[str, tuple[str, ...]]) -> bool:
    """Whether `module` has each of these functions, with at least these parameters. Warns if not."""
    lacking = [found for name, parameters in hooks.items() if (found := _lacks(module, name, parameters))]
    if lacking:
        log.warn(f"{module.__name__} is left alone: this release has no {', '.join(lacking)}, which ptxcache needs")
    return not lacking
