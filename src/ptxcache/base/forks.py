"""Makes a fork safe while another thread is importing a part of ptxcache, as a first compile does.

The child inherits that thread's import locks but not the thread, so the child would wait for the locks for ever.

Python has no public way to drop those locks, so this reads its private table of them, and does nothing if that is
gone. Waiting for the import before the fork does not work: the other thread can start the next one just after the
wait, and `filelock`'s import needs a lock that `logging` takes for the fork.
"""

import os
import sys


def _forget_unfinished_imports() -> None:
    threading = sys.modules.get("threading")
    if threading is None:  # so there was no other thread
        return
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) == threading.get_ident():
            continue
        locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            for module in [module for module in sys.modules if f"{module}.".startswith(f"{name}.")]:
                del sys.modules[module]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_unfinished_imports)
