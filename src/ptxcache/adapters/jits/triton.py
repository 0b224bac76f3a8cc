"""`install("triton")`: Triton's cache manager asks our cache for what Triton's own folder lacks."""

from __future__ import annotations

import os
import sys

from ...base import log
from ..patches import Patches, import_framework

_STARTUP = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "startup")
_SAVES_TUNING = "TRITON_CACHE_AUTOTUNING"

patches = Patches("triton")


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
    if _STARTUP in os.environ.get("PYTHONPATH", "") and _STARTUP not in sys.path:
        sys.path.insert(1, _STARTUP)  # Inductor gives its compiling processes this list as their PYTHONPATH
    return True
