"""Monkey patches of another library that can be undone, and that never break the library.

Every wrapper comes from `Patches.make_wrapper`. If a wrapped call fails, and the cause is not a compile error, a frozen
miss or a failed verification, the call is repeated with the adapter off. If it then works, the adapter was at fault,
and stays off.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

from ..api.cache import Cache
from ..base import log
from ..errors import CacheMissError, Error, VerificationError
from .startup import ptxcache_imports

# A framework's unpatched function. The function that wraps it gets it as its first argument.
Original = Callable[..., Any]

_ABSENT = object()


class _Call:
    """The state of the outermost wrapped call that is in progress."""

    def __init__(self, *, adapters_off: bool) -> None:
        self.adapters_off = adapters_off
        self.failure_is_expected = False
        self.compile_error = ""


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def expect_failure(compile_error: str = "") -> None:
    """Declare that a failure of the current call is legitimate, and so is no reason to turn the adapter off.

    `compile_error` is our compiler's message for a source that the framework will now try to compile itself.
    """
    if call := _call.get():
        call.failure_is_expected = True
        call.compile_error = compile_error


def _make(call: _Call, function: Callable[[], Any]) -> Any:
    token = _call.set(call)
    try:
        return function()
    finally:
        _call.reset(token)


def _summary(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


class _ModuleView:
    """A module as one framework's file sees it. Attributes that are set here hide the module's own."""

    def __init__(self, module: object) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class Patches:
    def __init__(self, framework: str) -> None:
        self.framework = framework
        self._undo: list[Callable[[], object]] = []
        self._is_on = True

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
        self._is_on = True

    def turn_off(self, why: str) -> None:
        """Warn, and from now on make every wrapper call only the framework's original function."""
        self._is_on = False
        log.warn_once(
            ("aside", self.framework),
            f"the {self.framework} adapter steps aside, and its kernels are not cached: {why}. "
            f"Upgrade ptxcache, or use a release of {self.framework} that docs/frameworks.md lists",
        )

    def _guarded(self, ours: Callable[[], Any], original: Callable[[], Any]) -> Any:
        call = _Call(adapters_off=False)
        try:
            result = _make(call, ours)
        except (CacheMissError, VerificationError):
            raise
        except Exception as error:
            if call.failure_is_expected:
                raise
            why = _summary(error)
        else:
            if call.compile_error:
                why = f"it compiles a kernel that fails under ptxcache: {call.compile_error}"
                Cache().note_uncached(self.framework, why)
                log.warn_once(
                    ("refused", self.framework), f"some of {self.framework}'s kernels are not cached, as {why}"
                )
            return result
        result = _make(_Call(adapters_off=True), original)
        self.turn_off(f"a call failed with it, and works without it ({why})")
        return result

    def make_wrapper(self, original: Original, around: Callable[..., Any]) -> Callable[..., Any]:
        """A wrapper for `original` that calls `around`, with `original` as its first argument."""
        is_undone: list[bool] = []  # someone may still hold the wrapper after `undo`
        self.on_undo(lambda: is_undone.append(True))

        @functools.wraps(original, updated=())
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            outer = _call.get()
            if is_undone or not self._is_on or (outer is not None and outer.adapters_off):
                return original(*arguments, **keywords)
            if outer is not None:
                return around(original, *arguments, **keywords)
            ours = functools.partial(around, original, *arguments, **keywords)
            return self._guarded(ours, functools.partial(original, *arguments, **keywords))

        return wrapper

    def set(self, owner: object, name: str, value: Any) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.on_undo(lambda: delattr(owner, name) if before is _ABSENT else setattr(owner, name, before))

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Replace a function or a method by a wrapper that calls `around`."""
        wrapper = self.make_wrapper(getattr(owner, name), around)
        takes_no_self = isinstance(inspect.getattr_static(owner, name, None), (staticmethod, classmethod))
        self.set(owner, name, staticmethod(wrapper) if takes_no_self else wrapper)

    def wrap_everywhere(self, home: Any, name: str, around: Callable[..., Any]) -> None:
        """As `wrap` for a module's function, also in the package's other modules that have imported it by name."""
        original = getattr(home, name)
        wrapper = self.make_wrapper(original, around)
        package = home.__name__.partition(".")[0]
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith(package) and getattr(module, "__dict__", {}).get(name) is original:
                self.set(module, name, wrapper)

    def wrap_as_seen_by(self, user: object, function: str, around: Callable[..., Any]) -> None:
        """As `wrap` for a function like `subprocess.Popen`, but only where the module `user` calls it."""
        module_name, name = function.split(".")
        view = _ModuleView(getattr(user, module_name))
        self.wrap(view, name, around)
        self.set(user, module_name, view)

    def guard(self, home: Any, name: str) -> None:
        """Wrap a function without changing it, so that the whole function is what is repeated after a failure.

        Use this on a function that calls other wrappers and can then fail on their results.
        """
        self.wrap_everywhere(home, name, lambda original, /, *arguments, **keywords: original(*arguments, **keywords))

    def apply(self, action: Callable[[], object]) -> bool:
        """Make the changes in `action`. False, with a warning, if the framework is not as it expects."""
        try:
            return action() is not False and self._is_on
        except Error:
            raise
        except Exception as error:
            self.turn_off(f"this release is not as ptxcache expects ({_summary(error)})")
            return False

    def after_import(self, module: str, action: Callable[[], object]) -> None:
        """Apply `action` once `module` is imported.

        This is for a module that is slow to import, and that few programs use.
        """

        def apply() -> None:
            self.apply(action)

        self.on_undo(lambda: ptxcache_imports.cancel(module, apply))
        ptxcache_imports.after_import(module, apply)


def import_framework(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name == package:
            raise Error(f"{package} is not installed") from None
        # If this release has moved the module, `has_hooks` will report that.
        if error.name and module.startswith(error.name):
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
        log.warn(
            f"{module.__name__} is left alone: this release has no {', '.join(lacking)}, which ptxcache needs. "
            "Upgrade ptxcache, or use a release that docs/frameworks.md lists"
        )
    return not lacking
