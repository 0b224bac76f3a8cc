"""The environment variables that steer ptxcache."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping

# nvcc and its host compiler read these variables. We turn them into options, so that they are part of the key, and then
# remove them from the compiler's environment, so that they do not apply twice.
COMPILER_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "OCG_FLAGS",
    "PTXAS_FLAGS",
    "CUDAFE_FLAGS",
    "NVVM_FLAGS",
    "NV_NVVM_VERSION",
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
)
# NVRTC and nvJitLink read most of these variables while they are being loaded, which is too early for us to watch. A
# test checks that the list is complete.
LIBRARY_VARIABLES = (
    "CAN_FINALIZE_DEBUG",
    "DUMP_KNOBS_TO_FILE",
    "EDG_BASE",
    "EDG_MODULES_PATH",
    "FINALIZER_CUBIE",
    "FINALIZER_USE_LEGACY_ELF_BUILDER",
    "LLVM_OVERRIDE_PRODUCER",
    "NVRTCWIZ",
    "NVRTC_APPEND_FLAGS",
    "NVRTC_PREPEND_FLAGS",
    "NVVMCCWIZ",
    "NVVM_IR_VER_CHK",
    "NV_NVVM_VERSION",
    "USR_INCLUDE",
)
# Set by `ptxcache run`: the compilers that its C hooks intercept, separated by spaces.
CATCH = "PTXCACHE_RUN_CATCH"
# The compilers in CATCH that the user named explicitly. For the others, a miss in a frozen cache only warns.
CATCH_NAMED = "PTXCACHE_RUN_NAMED"
# Set by an adapter for the compiler launcher: the bundles that the program added with `use_bundle`, one per line.
RUN_BUNDLES = "PTXCACHE_RUN_BUNDLES"
# Set by a `ptxcache run` that stays as the command's parent: a folder that exists for as long as it does.
RUN_FOLDER = "PTXCACHE_RUN_FOLDER"
# The same for all processes of one `ptxcache run`; see `new_run_id`.
RUN_ID = "PTXCACHE_RUN_ID"
# Set by `ptxcache run --trace`: pairs of a trace's path and a folder that exists while the trace is open.
RUN_TRACES = "PTXCACHE_RUN_TRACES"
# Set in the environment of every compiler that we start. That compiler may be a wrapper that calls our launcher, which
# must then bypass the cache, or it would wait for the lock that we hold.
IN_OUR_COMPILE = "PTXCACHE_IN_COMPILE"
# Frameworks insist on a CUDA toolkit directory. On a machine that has only wheels, or only a cache, adapters give them
# this placeholder.
NO_TOOLKIT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "adapters", "no_toolkit")
# The folder in a cache directory for the C libraries that base/native.py builds.
NATIVE = "native"
# These decide which compilers are found.
_SEARCH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
_VARIABLES = (
    "PTXCACHE_DIR",
    "PTXCACHE_ARCH",
    "PTXCACHE_BACKEND",
    "PTXCACHE_MAX_SIZE",
    "PTXCACHE_SHARED",
    "PTXCACHE_PUSH",
    "PTXCACHE_AHEAD",
    "PTXCACHE_TRUSTED_KEYS",
    "PTXCACHE_FROZEN",
    "PTXCACHE_DISABLE",
    "PTXCACHE_VERIFY",
    "PTXCACHE_ANY_PATH",
    "PTXCACHE_STORE_PCH",
    "PTXCACHE_LOG",
    "PTXCACHE_RECORD",
    "PTXCACHE_RUN_RECORDS",
    "PTXCACHE_RUN_COUNTS",
    RUN_FOLDER,
    RUN_TRACES,
    "PTXCACHE_SHARE_SOURCES",
    "HOME",
    "XDG_CACHE_HOME",
    "CUDA_VISIBLE_DEVICES",
    *COMPILER_VARIABLES,
    *_SEARCH_VARIABLES,
)


def parse_size(size: int | str, what: str = "size") -> int:
    """Bytes from `1000`, `"500M"` or `"1.5 GiB"`. Every unit is a power of 1024."""
    if isinstance(size, bool) or not isinstance(size, (int, str)):
        raise TypeError(f"{what} must be a number of bytes or a string like '5G', not {size!r}")
    text = str(size).strip().upper().removesuffix("B")
    unit = text.removesuffix("I")[-1:]
    power = 0
    if unit and unit in "KMGT":
        text = text.removesuffix("I")[:-1].rstrip()
        power = "KMGT".index(unit) + 1
    whole, _, fraction = text.partition(".")
    digits = whole + fraction
    if not (digits.isascii() and digits.isdigit() and len(digits) < 30):
        raise ValueError(f"{what} must be a size like 500M or 5G (0 for no limit), not {size!r}")
    divisor: int = 10 ** len(fraction)
    total, remainder = divmod(int(digits) << (10 * power), divisor)
    return total + 1 if remainder else total


def new_run_id() -> str:
    return f"{os.getpid()}-{os.urandom(8).hex()}"


def as_variable(texts: list[str]) -> str:
    """A list as the value of a variable. It has no newline, because build tools read the lines that `env` prints."""
    return json.dumps(texts)


def list_in(value: str | None) -> list[str]:
    """Undoes `as_variable`."""
    return list(json.loads(value or "[]"))


def _parse_switch(values: Mapping[str, str], name: str, default: bool = False) -> bool:
    value = values.get(name, "").strip().lower()
    if not value:
        return default
    if value in ("0", "false", "no", "off"):
        return False
    if value in ("1", "true", "yes", "on"):
        return True
    raise ValueError(f"{name} must be 1 or 0, not {values[name]!r}")


def default_directory() -> str | None:
    """`platformdirs.user_cache_dir("ptxcache")`, or None for a user with no home."""
    if sys.platform == "linux":  # importing platformdirs costs more than all the rest of a first hit
        base = os.environ.get("XDG_CACHE_HOME", "").strip()
        if not os.path.isabs(base):
            base = os.path.expanduser("~/.cache")
        directory = os.path.join(base, "ptxcache")
    else:
        import platformdirs

        directory = platformdirs.user_cache_dir("ptxcache")
    return directory if os.path.isabs(directory) else None


def _watch_reads() -> None:
    from .reads import watch_reads

    watch_reads()


class Settings:
    """The values of the variables above at one moment.

    `settings()` returns the same object until one of the variables changes, so other modules use the object as a key
    for caching what they derive from it.
    """

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        directory = values.get("PTXCACHE_DIR")
        self.directory = os.path.abspath(os.path.expanduser(directory)) if directory else default_directory()
        self.arch = values.get("PTXCACHE_ARCH")
        self.backend = values.get("PTXCACHE_BACKEND", "auto")
        self.max_size = parse_size(values.get("PTXCACHE_MAX_SIZE", "5G"), "PTXCACHE_MAX_SIZE")
        self.shared = values.get("PTXCACHE_SHARED", "")
        push = values.get("PTXCACHE_PUSH", "").strip()
        self.push = push if "://" in push or not push else os.path.abspath(os.path.expanduser(push))
        self.ahead = _parse_switch(values, "PTXCACHE_AHEAD", default=True)
        self.trusted_keys = values.get("PTXCACHE_TRUSTED_KEYS")
        self.frozen = _parse_switch(values, "PTXCACHE_FROZEN")
        self.disabled = _parse_switch(values, "PTXCACHE_DISABLE")
        self.verify = _parse_switch(values, "PTXCACHE_VERIFY")
        self.any_path = _parse_switch(values, "PTXCACHE_ANY_PATH")
        self.store_pch = _parse_switch(values, "PTXCACHE_STORE_PCH", default=True)
        self.pch_for_adapters = _parse_switch(values, "PTXCACHE_STORE_PCH")
        self.log = _parse_switch(values, "PTXCACHE_LOG")
        # When runs of `ptxcache run --record` are nested, PTXCACHE_RUN_RECORDS has the outer runs' files.
        recordings = [values.get("PTXCACHE_RECORD"), *list_in(values.get("PTXCACHE_RUN_RECORDS"))]
        self.recordings = list(dict.fromkeys(os.path.abspath(path) for path in recordings if path))
        if self.recordings:
            _watch_reads()
        # Set by `ptxcache run --stats`: a journal that every process of the run adds its counts to.
        self.run_counts = values.get("PTXCACHE_RUN_COUNTS")
        self.run_folder = values.get(RUN_FOLDER)
        traces = list_in(values.get(RUN_TRACES))
        self.run_traces = list(zip(traces[::2], traces[1::2], strict=True))
        self.share_sources = _parse_switch(values, "PTXCACHE_SHARE_SOURCES")
        self.tool_search = tuple(values.get(name) for name in _SEARCH_VARIABLES)
        # The variables that can name nvcc's host compiler.
        self.nvcc_flags = tuple(values.get(name) for name in COMPILER_VARIABLES[:3])


def _raw_environment() -> dict[bytes, bytes] | None:
    """`posix.environ`, if this Python keeps it in step with `os.environ`, as CPython does.

    Comparing that plain dict with a copy takes a microsecond. Asking `os.environ` for each of our
    variables would add half to the time of a hit.
    """
    if os.name != "posix":
        return None
    import posix

    os.environ["PTXCACHE_PROBE"] = ""
    in_step = b"PTXCACHE_PROBE" in posix.environ
    del os.environ["PTXCACHE_PROBE"]
    return posix.environ if in_step else None


if os.environ.get("PTXCACHE_RECORD"):  # a program reads its kernel before its first call
    _watch_reads()

_raw = _raw_environment()
_last: tuple[dict[bytes, bytes] | None, Settings] | None = None


def settings() -> Settings:
    global _last
    last = _last
    if last is not None and _raw is not None and last[0] == _raw:
        return last[1]
    snapshot = None if _raw is None else dict(_raw)
    values = {name: value for name in _VARIABLES if (value := os.environ.get(name))}
    if os.environ.get("PTXCACHE_TRUSTED_KEYS") == "":  # for every other variable, empty means unset
        values["PTXCACHE_TRUSTED_KEYS"] = ""
    unchanged = last is not None and last[1].values == values
    current = last[1] if last is not None and unchanged else Settings(values)
    _last = snapshot, current
    return current


def environment_stamp() -> object:
    """An object whose identity changes whenever `settings()` sees a change in any environment variable."""
    return _last
