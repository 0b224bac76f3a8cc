"""JAX's compilation cache. It is off unless the program names a folder, so without one we lend it one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ...api.cache import lookup_for
from ...base import log
from ...base.config import settings
from ...base.files import make_folders, temp_name, touch
from ...base.scratch import remove_tree
from ...base.threads import at_exit
from ..patches import import_framework
from .carrier import Carrier, Folder
from .folders import carry, this_program

# JAX reports this just before each compile.
_LOWERED = "/jax/core/compile/jaxpr_to_mlir_module_duration"
_DIRECTORY = "jax_compilation_cache_dir"
# For our own folder: each setting's default, and our value. XLA's own caches would put its path into JAX's key.
_SETTINGS = {
    "jax_persistent_cache_min_compile_time_secs": (1.0, 0.0),
    "jax_persistent_cache_enable_xla_caches": ("xla_gpu_per_fusion_autotune_cache_dir", "none"),
}


class _JaxCache:
    def __init__(self) -> None:
        self.jax = import_framework("jax")
        self.lock = threading.RLock()
        self.is_on = True
        self.followed: str | None = ""  # the setting's value when we last looked
        self.lent: str | None = None
        self.changed: dict[str, object] = {}  # the settings that we have changed, with their defaults
        self.carrier: Carrier | None = None

    def _lend(self) -> None:
        store = lookup_for(None, settings()).store
        # In a job of several processes, one that hits would leave the others waiting for its share of the tuning.
        if not store.keeps_entries or self.jax.distributed.is_initialized() or this_program() is None:
            return
        path = temp_name(f"{store.root}/tmp")
        make_folders(path, 0o700)
        self.lent = path
        at_exit(partial(self._remove, path, os.getpid()))
        for name, (default, ours) in _SETTINGS.items():
            if getattr(self.jax.config, name) == default and name.upper() not in os.environ:
                self.changed[name] = default
                self.jax.config.update(name, ours)
        self.jax.config.update(_DIRECTORY, path)
        # A folder that has not been touched for some minutes is taken for a killed process's, and is removed.
        self.carrier = carry(Folder("jax", path, can_move=True), partial(touch, path))

    def _remove(self, path: str, owner: int) -> None:
        if os.getpid() == owner:
            if self.carrier is not None:
                self.carrier.finish()
            remove_tree(path)

    def _take_back(self) -> None:
        if self.carrier is not None:
            self.carrier.finish()
        if self.lent is not None:
            for name, default in self.changed.items():
                if getattr(self.jax.config, name) == _SETTINGS[name][1]:
                    self.jax.config.update(name, default)
            if getattr(self.jax.config, _DIRECTORY) == self.lent:
                self.jax.config.update(_DIRECTORY, None)
            import_framework("jax.experimental.compilation_cache.compilation_cache").reset_cache()
        self.lent, self.changed, self.carrier = None, {}, None

    def _follow_setting(self) -> None:
        named = getattr(self.jax.config, _DIRECTORY)
        if named == self.followed or not self.jax.config.jax_enable_compilation_cache:
            return
        self._take_back()
        if named is None:
            self._lend()
        elif "://" not in named and not self.jax.distributed.is_initialized():
            self.carrier = carry(Folder("jax", os.path.abspath(named), r".*-atime|\.lockfile"))
        self.followed = getattr(self.jax.config, _DIRECTORY)

    def on_event(self, event: str, *_: Any, **__: Any) -> None:
        if event == _LOWERED and self.is_on:
            try:
                with self.lock:
                    self._follow_setting()
            except Exception as error:
                self.is_on = False
                log.warn(f"jax's folder is not carried: {error!r}")

    def stop(self) -> None:
        self.is_on = False
        self._take_back()


def carry_from_first_compile() -> Callable[[], None]:
    """By then the program has made its own settings. Returns a function that undoes this."""
    cache = _JaxCache()
    cache.jax.monitoring.register_event_duration_secs_listener(cache.on_event)
    return cache.stop
