"""`ptxcache run` puts this folder on PYTHONPATH, so every Python that the command starts runs this.

It imports nothing heavy. An adapter is installed only once the program has imported its framework.
"""

import os
import sys
from functools import partial
from importlib.machinery import PathFinder

from ptxcache_imports import after_import  # type: ignore[import-not-found]

_HERE = os.path.dirname(os.path.abspath(__file__))


def _is_part_of_another(name: str) -> bool:
    """TileLang imports its own copy of TVM, under TVM's name."""
    return name == "tvm" and "tilelang" in sys.modules


def _install(name: str) -> None:
    if _is_part_of_another(name):
        return
    try:
        import ptxcache
    except ImportError:
        print(f"ptxcache: {name}'s kernels are not cached: install ptxcache for {sys.executable}", file=sys.stderr)
        return
    ptxcache.install(name)


def _say_if_off(name: str) -> None:
    """At exit, since the program may yet install the adapter by itself."""
    import atexit

    def say() -> None:
        integrations = sys.modules.get("ptxcache.integrations")
        if _is_part_of_another(name) or (integrations is not None and integrations.is_installed(name)):
            return
        print(
            f"ptxcache: {name}'s kernels were not cached; for that, use `ptxcache run --with {name}`", file=sys.stderr
        )

    # A child process then leaves it to this one.
    others = [pair for pair in os.environ.get("PTXCACHE_RUN_OFF", "").split() if not pair.startswith(f"{name}=")]
    os.environ["PTXCACHE_RUN_OFF"] = " ".join(others)
    atexit.register(say)


def _watch_frameworks() -> None:
    """Each variable holds `adapter=module` pairs, with spaces between."""
    for variable, action in (("PTXCACHE_RUN_ON", _install), ("PTXCACHE_RUN_OFF", _say_if_off)):
        for pair in os.environ.get(variable, "").split():
            name, _, module = pair.partition("=")
            after_import(module, partial(action, name))


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


_watch_frameworks()
_run_the_hidden_sitecustomize()
