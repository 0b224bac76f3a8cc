"""Sets up the adapters that `ptxcache run` names.

Each is installed only once the program has imported its framework.
"""

import os
import sys
import time

from ptxcache_imports import after_import  # type: ignore[import-not-found]

STARTED = time.time_ns()
LOADED: list[str] = []
_PYTHONS_OWN = os.path.dirname(os.__file__)
# Compilers that are built into their frameworks, where we cannot see them. Importing a key's module loads one.
_UNSEEN = {
    "triton.compiler": "triton",
    "torch._inductor.compile_fx": "inductor",
    "warp": "warp",
    "cutlass.cute": "cutedsl",
    "jaxlib": "jax",
    "tensorflow": "TensorFlow's XLA",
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
    except Exception as error:  # an exception here would be raised by the program's own import
        is_missing = isinstance(error, ImportError) and error.name == "ptxcache"
        _say(f"{name}'s kernels are not cached: {f'install ptxcache for {sys.executable}' if is_missing else error}")


def _say_if_off(name: str) -> None:
    """Suggest the adapter to the user.

    This waits until exit, because the program may still install the adapter itself.
    """
    import atexit

    def say() -> None:
        adapters = sys.modules.get("ptxcache.adapters")
        if not (_is_part_of_another(name) or (adapters is not None and adapters.is_installed(name))):
            _say(f"{name}'s kernels were not cached; for that, use `ptxcache run --with {name}`")

    # Remove the adapter from the list, so that child processes do not repeat the message.
    others = [pair for pair in os.environ.get("PTXCACHE_RUN_OFF", "").split() if not pair.startswith(f"{name}=")]
    os.environ["PTXCACHE_RUN_OFF"] = " ".join(others)
    atexit.register(say)


def _watch_frameworks() -> None:
    """Hook the frameworks' imports. Each of the two variables holds `adapter=module` pairs, separated by spaces."""
    for variable, action in (("PTXCACHE_RUN_ON", _install), ("PTXCACHE_RUN_OFF", _say_if_off)):
        for pair in os.environ.get(variable, "").split():
            name, _, module = pair.partition("=")
            after_import(module, lambda action=action, name=name: action(name))


def _note_unseen(title: str) -> None:
    """Tell `ptxcache run --stats` that an `_UNSEEN` compiler was loaded, with an empty file beside its counts."""
    try:
        open(f"{os.environ['PTXCACHE_RUN_COUNTS']}.{title}", "w").close()
    except (OSError, KeyError):  # the run is over
        pass


def _record_reads() -> None:
    """Note which of this process's files had a part in a kernel.

    The NVRTC helper process records compiles, but cannot see those files.
    """
    try:
        with open("/proc/self/maps") as maps:
            if "libnvrtc" in maps.read():
                from ptxcache.jobs.recording import record

                record(os.environ["PTXCACHE_RECORD"], None)
    except (OSError, KeyError, ImportError):
        pass


def _watch_reads() -> None:
    """Start tracking file reads now.

    A package may read its kernels before it imports a framework, and with it ptxcache.
    """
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


def _note_module(path: str) -> None:
    """For the snapshots of a JIT's folder, which depend on the program's own code. See jits/run_files.py."""
    if "-packages/" in path or path.startswith(_PYTHONS_OWN):
        return
    try:
        LOADED.append(os.path.abspath(path))
        with open(os.open(os.environ["PTXCACHE_RUN_MODULES"], os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(os.fsencode(LOADED[-1]) + b"\0")
    except (KeyError, OSError):  # nobody carries a folder
        pass


def _note_modules() -> None:
    from importlib.machinery import SourceFileLoader

    plain = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> object:
        _note_module(os.fspath(loader.path))
        return plain(loader, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    if sys.argv and os.path.isfile(sys.argv[0]):
        _note_module(sys.argv[0])


_note_modules()
_watch_frameworks()
if os.environ.get("PTXCACHE_RECORD"):
    _watch_reads()
if os.environ.get("PTXCACHE_RUN_COUNTS"):
    for module, title in _UNSEEN.items():
        if f" {title}=" not in f" {os.environ.get('PTXCACHE_RUN_ON')}":  # an adapter keeps what it makes
            after_import(module, lambda title=title: _note_unseen(title))
