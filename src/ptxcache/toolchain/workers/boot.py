"""The script that a worker process starts with: `boot.py SCRATCH IDLE_SECONDS PARENT LIBRARIES SYS_PATH...`.

It loads the compiler before anything else, so that every worker has it at the same address. It also
skips `ptxcache/__init__.py`, whose imports a worker does not need.
"""

import os
import sys


def _start() -> None:
    scratch, idle_seconds, parent, libraries, *paths = sys.argv[1:]
    package = type(sys)("ptxcache")
    package.__path__ = [os.path.dirname(os.path.dirname(os.path.dirname(__file__)))]
    sys.modules["ptxcache"] = package
    if libraries:
        from ptxcache.toolchain.workers import layout

        layout.load_at_fixed_addresses(libraries.split(os.pathsep))
    sys.path += [path for path in paths if path not in sys.path]
    from ptxcache.toolchain.workers.main import serve

    serve(scratch, float(idle_seconds), int(parent))


if __name__ == "__main__":
    _start()
