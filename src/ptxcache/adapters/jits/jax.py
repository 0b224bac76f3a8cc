"""JAX's compilation cache. It is off unless the program names a folder, so without one we lend it one.

JAX's settings show that folder only during a compile. So the program never sees it, and XLA's own caches do not put its
path into JAX's key.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...base import log
from ...base.files import make_folders
from ...base.fingerprints import memo_name
from ...base.threads import at_exit
from ..patches import import_framework
from .carrier import Carrier, Folder
from .folders import carry, this_program
from .run_files import folder_of_run

_COMPILE = "/jax/core/compile/backend_compile_duration"
_DIRECTORY = "jax_compilation_cache_dir"
_SHORTEST_KEPT = "jax_persistent_cache_min_compile_time_secs"


class _JaxCache:
    def __init__(self) -> None:
        self.jax = import_framework("jax")
        self.program = this_program()
        self.lent: Folder | None = None
        if self.program is not None and (shared := folder_of_run()) is not None:
            self.lent = Folder("jax", f"{shared}/jax-{memo_name(self.program.identity)}", can_move=True, is_lent=True)
        self.lock = threading.RLock()
        self.is_on = True
        self.folder: Folder | None = None  # the one that JAX has used last
        self.carrier: Carrier | None = None
        self.compiles = 0  # in progress
        self.changed: dict[str, object] = {}  # the settings that we have changed, with their values before

    @contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except Exception as error:
            self.is_on = False
            log.warn(f"jax's folder is not carried: {error!r}")

    def _wanted_folder(self) -> Folder | None:
        named = getattr(self.jax.config, _DIRECTORY)
        # In a job of several processes, one that hits would leave the others waiting for its share of the tuning.
        if not self.is_on or self.jax.distributed.is_initialized() or not self.jax.config.jax_enable_compilation_cache:
            return None
        if named is None:
            return self.lent
        return None if "://" in named else Folder("jax", os.path.abspath(named), r".*-atime|\.lockfile")

    def _switch_to(self, folder: Folder | None) -> None:
        if self.carrier is not None:
            self.carrier.finish()
        if self.folder is not None and self.folder.is_lent:
            import_framework("jax.experimental.compilation_cache.compilation_cache").reset_cache()
        self.folder = folder
        self.carrier = None if folder is None else carry(folder)

    def before_compile(self, event: str, *_: Any, **__: Any) -> None:
        if event != _COMPILE:
            return
        with self._never_failing():
            self.compiles += 1
            if self.compiles > 1:
                return
            if (folder := self._wanted_folder()) != self.folder:
                self._switch_to(folder)
            if folder is not None and folder.is_lent:
                make_folders(folder.path)
                for name, value in ((_DIRECTORY, folder.path), (_SHORTEST_KEPT, 0.0)):
                    self.changed[name] = getattr(self.jax.config, name)
                    self.jax.config.update(name, value)

    def after_compile(self, event: str, *_: Any, **__: Any) -> None:
        if event != _COMPILE:
            return
        with self._never_failing():
            self.compiles = max(0, self.compiles - 1)
            while self.changed and not self.compiles:
                self.jax.config.update(*self.changed.popitem())

    def store_childrens_work(self) -> None:
        """A pool's workers are terminated, and so cannot store their last files."""
        with self._never_failing():
            if self.folder is None and self.lent and os.path.isdir(self.lent.path) and (carrier := carry(self.lent)):
                carrier.finish()

    def stop(self) -> None:
        self.is_on = False
        with self._never_failing():
            self._switch_to(None)


def carry_from_first_compile() -> Callable[[], None]:
    """By then the program has made its own settings. Returns a function that undoes this."""
    cache = _JaxCache()
    cache.jax.monitoring.register_scalar_listener(cache.before_compile)
    cache.jax.monitoring.register_event_duration_secs_listener(cache.after_compile)
    at_exit(cache.store_childrens_work)
    return cache.stop
