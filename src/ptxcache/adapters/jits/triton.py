"""`install("triton")`: Triton's cache manager asks our cache for what Triton's own folder lacks."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from ...base import log
from ..patches import Original, Patches, import_framework

_STARTUP = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "startup")
_SAVES_TUNING = "TRITON_CACHE_AUTOTUNING"

patches = Patches("triton")


def _survives_json(key: Any, configs: list[Any]) -> bool:
    try:
        json.dumps(key)
        fields = [vars(config) for config in configs]
        is_plain = all(type(config) is sys.modules["triton"].Config for config in configs)
        return is_plain and repr(json.loads(json.dumps(fields))) == repr(fields)
    except (TypeError, ValueError):
        return False


def _only_where_json_holds(check_disk_cache: Original) -> Original:
    """Triton saves a tuning result as JSON, and fails if a configuration has a dtype or a tuple in it."""

    def checked(tuner: Any, tuning_key: Any, configs: list[Any], bench_fn: Original) -> Any:
        if _survives_json(tuning_key, configs):
            return check_disk_cache(tuner, tuning_key, configs, bench_fn)
        bench_fn()
        return False

    return checked


def install() -> bool:
    import_framework("triton")
    knobs = import_framework("triton.knobs")
    if os.environ.get("TRITON_CACHE_MANAGER") or knobs.cache.manager_class is not None:
        log.warn("triton is left alone: the program has its own cache manager")
        return False
    from .triton_manager import Manager

    knobs.cache.manager_class = Manager
    patches.on_undo(lambda: setattr(knobs.cache, "manager_class", knobs.env))
    if _SAVES_TUNING not in os.environ:
        knobs.autotuning.cache = True
        os.environ.pop(_SAVES_TUNING, None)  # Triton has set it too, but a child may not have our manager
        patches.on_undo(lambda: setattr(knobs.autotuning, "cache", knobs.env))
        tuner = import_framework("triton.runtime").Autotuner
        patches.set(tuner, "check_disk_cache", _only_where_json_holds(tuner.check_disk_cache))
    if _STARTUP in os.environ.get("PYTHONPATH", "") and _STARTUP not in sys.path:
        sys.path.insert(1, _STARTUP)  # Inductor gives its compiling processes this list as their PYTHONPATH
    return True
