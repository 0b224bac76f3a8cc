"""Arms the adapters that `ptxcache run` names. Each is installed only once the program has imported its framework."""

import os
import sys

from ptxcache_imports import after_import  # type: ignore[import-not-found]

# Compilers that are linked into their frameworks, by a module whose import shows that one is loaded.
_UNSEEN = {
    "triton.compiler": "Triton",
    "torch._inductor.compile_fx": "Inductor",
    "warp": "Warp",
    "cutlass.cute": "CuTe DSL",
    "jaxlib": "XLA",
    "tensorflow": "XLA",
    "numba.cuda": "numba's NVVM",
    "numba_cuda_mlir": "numba's NVVM",
}


def _say(message: str) -> None:
    print(f"ptxcache: {message}", file=sys.stderr)


def _is_part_of_another(name: str) -> bool:
    """TileLang imports its own copy of TVM, under TVM's name."""
    return name == "tvm" and "tilelang" in sys.modules


def _install(name: str) -> None:
    if _is_part_of_another(name):
        return
    try:
        import ptxcache

        ptxcache.install(name)
    except Exception as error:  # it would come out of the program's own import
        is_missing = isinstance(error, ImportError) and error.name == "ptxcache"
        _say(f"{name}'s kernels are not cached: {f'install ptxcache for {sys.executable}' if is_missing else error}")


def _say_if_off(name: str) -> None:
    """At exit, since the program may yet install the adapter by itself."""
    import atexit

    def say() -> None:
        adapters = sys.modules.get("ptxcache.adapters")
        if not (_is_part_of_another(name) or (adapters is not None and adapters.is_installed(name))):
            _say(f"{name}'s kernels were not cached; for that, use `ptxcache run --with {name}`")

    # A child process then leaves it to this one.
    others = [pair for pair in os.environ.get("PTXCACHE_RUN_OFF", "").split() if not pair.startswith(f"{name}=")]
    os.environ["PTXCACHE_RUN_OFF"] = " ".join(others)
    atexit.register(say)


def _watch_frameworks() -> None:
    """Each variable holds `adapter=module` pairs, with spaces between."""
    for variable, action in (("PTXCACHE_RUN_ON", _install), ("PTXCACHE_RUN_OFF", _say_if_off)):
        for pair in os.environ.get(variable, "").split():
            name, _, module = pair.partition("=")
            after_import(module, lambda action=action, name=name: action(name))


def _note_unseen(title: str) -> None:
    """As an empty file beside the counts of `ptxcache run --stats`."""
    try:
        open(f"{os.environ['PTXCACHE_RUN_COUNTS']}.{title}", "w").close()
    except (OSError, KeyError):  # the run is over
        pass


def _record_reads() -> None:
    """The helper records what goes through NVRTC's own interface, but it cannot see which files this process read."""
    try:
        with open("/proc/self/maps") as maps:
            if sys.modules["ptxcache.base.reads"].opened and "libnvrtc" in maps.read():
                from ptxcache.jobs.recording import record

                record(os.environ["PTXCACHE_RECORD"], None)
    except (OSError, KeyError, ImportError):
        pass


def _watch_reads() -> None:
    """A package may read its kernels before it imports a framework, and so before ptxcache is imported."""
    from importlib.util import module_from_spec, spec_from_file_location

    package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    spec = spec_from_file_location("ptxcache.base.reads", os.path.join(package, "base", "reads.py"))
    if spec is not None and spec.loader is not None:
        reads = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(reads)
        reads.watch_reads()
    if "nvrtc" in os.environ.get("PTXCACHE_RUN_CATCH", ""):
        import atexit

        atexit.register(_record_reads)


_watch_frameworks()
if os.environ.get("PTXCACHE_RECORD"):
    _watch_reads()
if os.environ.get("PTXCACHE_RUN_COUNTS"):
    for module, title in _UNSEEN.items():
        after_import(module, lambda title=title: _note_unseen(title))
