"""Changes to another library that can be taken back, and that never break it.

Every stand-in goes through `Patches.stand_in`. If a call fails, and the cause is neither the compiler's
verdict nor a frozen miss, it is made again with the adapter off. If it then works, the adapter was at
fault, and stays off.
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

# A framework's own function. A stand-in gets it as its first argument.
Theirs = Callable[..., Any]

_ABSENT = object()


class _Call:
    """The outermost call of a stand-in."""

    def __init__(self, *, adapters_off: bool) -> None:
        self.adapters_off = adapters_off
        self.is_meant_to_fail = False
        self.refusal = ""


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def expect_failure(refusal: str = "") -> None:
    """The call in progress is right to fail, in whatever way its framework reports that.

    `refusal` is what our compiler said of a source that the framework will now try by itself.
    """
    if call := _call.get():
        call.is_meant_to_fail = True
        call.refusal = refusal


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

    def step_aside(self, why: str) -> None:
        """From now on, every stand-in only calls the framework's own function."""
        self._is_on = False
        log.warn_once(
            ("aside", self.framework),
            f"the {self.framework} adapter steps aside, and its kernels are not cached: {why}. "
            f"Upgrade ptxcache, or use a release of {self.framework} that docs/frameworks.md lists",
        )

    def _guarded(self, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Any:
        call = _Call(adapters_off=False)
        try:
            result = _make(call, ours)
        except (CacheMissError, VerificationError):
            raise
        except Exception as error:
            if call.is_meant_to_fail:
                raise
            why = _summary(error)
        else:
            if call.refusal:
                why = f"it compiles a kernel that fails under ptxcache: {call.refusal}"
                Cache().note_uncached(self.framework, why)
                log.warn_once(
                    ("refused", self.framework), f"some of {self.framework}'s kernels are not cached, as {why}"
                )
            return result
        result = _make(_Call(adapters_off=True), theirs)
        self.step_aside(f"a call failed with it, and works without it ({why})")
        return result

    def stand_in(self, theirs: Theirs, around: Callable[..., Any]) -> Callable[..., Any]:
        """A function like `theirs` that calls `around`, with `theirs` as its first argument."""
        is_undone: list[bool] = []  # someone may keep the function after that
        self.on_undo(lambda: is_undone.append(True))

        @functools.wraps(theirs, updated=())
        def stand_in(*arguments: Any, **keywords: Any) -> Any:
            outer = _call.get()
            if is_undone or not self._is_on or (outer is not None and outer.adapters_off):
                return theirs(*arguments, **keywords)
            if outer is not None:
                return around(theirs, *arguments, **keywords)
            ours = functools.partial(around, theirs, *arguments, **keywords)
            return self._guarded(ours, functools.partial(theirs, *arguments, **keywords))

        return stand_in

    def set(self, owner: object, name: str, value: Any) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.on_undo(lambda: delattr(owner, name) if before is _ABSENT else setattr(owner, name, before))

    def wrap(self, owner: object, name: str, around: Callable[..., Any]) -> None:
        """Replace a function or a method by its stand-in."""
        stand_in = self.stand_in(getattr(owner, name), around)
        takes_no_self = isinstance(inspect.getattr_static(owner, name, None), (staticmethod, classmethod))
        self.set(owner, name, staticmethod(stand_in) if takes_no_self else stand_in)

    def wrap_everywhere(self, home: Any, name: str, around: Callable[..., Any]) -> None:
        """As `wrap` for a module's function, also in the package's other modules that have imported it by name."""
        theirs = getattr(home, name)
        stand_in = self.stand_in(theirs, around)
        package = home.__name__.partition(".")[0]
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith(package) and getattr(module, "__dict__", {}).get(name) is theirs:
                self.set(module, name, stand_in)

    def wrap_as_seen_by(self, user: object, function: str, around: Callable[..., Any]) -> None:
        """As `wrap` for a function like `subprocess.Popen`, but only where the module `user` calls it."""
        module_name, name = function.split(".")
        view = _ModuleView(getattr(user, module_name))
        self.wrap(view, name, around)
        self.set(user, module_name, view)

    def guard(self, home: Any, name: str) -> None:
        """Make a function the one that is called again, for stand-ins whose results it goes on to use."""
        self.wrap_everywhere(home, name, lambda theirs, /, *arguments, **keywords: theirs(*arguments, **keywords))

    def apply(self, action: Callable[[], object]) -> bool:
        """Make the changes in `action`. False, with a warning, if the framework is not as it expects."""
        try:
            return action() is not False and self._is_on
        except Error:
            raise
        except Exception as error:
            self.step_aside(f"this release is not as ptxcache expects ({_summary(error)})")
            return False

    def after_import(self, module: str, action: Callable[[], object]) -> None:
        """For a module that takes long to import, and that most programs never do."""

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
        log.warn(
            f"{module.__name__} is left alone: this release has no {', '.join(lacking)}, which ptxcache needs. "
            "Upgrade ptxcache, or use a release that docs/frameworks.md lists"
        )
    return not lacking
