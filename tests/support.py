"""What the tests share."""

import atexit
import contextlib
import contextvars
import functools
import importlib.util
import io
import json
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import venv
from pathlib import Path

import pytest

import ptxcache
from ptxcache.api.cache import lookup_of
from ptxcache.base import log
from ptxcache.base.config import settings
from ptxcache.cache.history import latest_events
from ptxcache.cli import main
from ptxcache.toolchain.discovery import find_tool as tool

REPOSITORY = Path(__file__).parent.parent
LIBRARY = """
__device__ float twice(float x) { return 2 * x; }
__global__ void negate(float* x) { x[threadIdx.x] = -x[threadIdx.x]; }
"""
KERNELS = """
extern __device__ float twice(float);
__global__ void scale(float* x) { x[threadIdx.x] = twice(x[threadIdx.x]); }
"""
STORES_VALUE = "__global__ void k(int* x) { *x = VALUE; }\n"
# For when any header of the toolkit will do. It is small, and neither compiler includes it unasked.
TOOLKIT_HEADER = "#include <math_constants.h>\n"
# Keeps a compiler busy for minutes, in little memory.
ENDLESS = """
#define A(x) x x x x x x x x x x
__global__ void k(float* x) { float v = *x;
#pragma unroll
  for (int i = 0; i < 2000; ++i) { A(A(v = sinf(v) + x[i];)) } *x = v; }
"""


def kernel(value):
    return STORES_VALUE.replace("VALUE", str(value))


def value_in(ptx):
    """The constant that STORES_VALUE's kernel stores. Tests use values of 100 and more."""
    (found,) = set(re.findall(rb"(?:mov\.[ub]32\s+%r\d+|st\.[\w.]+\s+\[%rd\d+\]), (\d{3,});", ptx))
    return int(found)


def write(path, text):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return path


def define(path, value):
    return write(path, f"#define VALUE {value}\n")


def compiled(source, **keywords):
    """(the value that the code stores, whether it was a hit)."""
    artifact = ptxcache.compile_source(source, output="ptx", **keywords)
    return value_in(artifact.data), artifact.hit


def entry_files(directory=None):
    return sorted(Path(directory or os.environ["PTXCACHE_DIR"]).glob("ptxcache-v1/entries/*/*/*"))


def all_files(directory=None):
    return sorted(path for path in Path(directory or os.environ["PTXCACHE_DIR"]).rglob("*") if path.is_file())


def last_reason():
    return latest_events(store_of(ptxcache.Cache()))[0]["reason"]


def store_of(cache):
    return lookup_of(cache).store


def has_tool(name):
    return tool(name) is not None


def needs(*names):
    return pytest.mark.skipif(not all(map(has_tool, names)), reason=f"needs {' and '.join(names)}")


@functools.cache
def why_no_gpu(package="pycuda"):
    scripts = {
        "pycuda": "import pycuda.driver as d; d.init(); assert d.Device.count()",
        "cupy": "import cupy; assert cupy.cuda.runtime.getDeviceCount()",
        "tvm": "import tvm; assert tvm.cuda().exist",
        "torch": "import torch; assert torch.cuda.is_available()",
    }
    if importlib.util.find_spec(package) is None:
        return f"needs a GPU and {package}, which is not installed"
    failed = subprocess.run([sys.executable, "-c", scripts[package]], capture_output=True).returncode
    return f"needs a GPU that {package} can use" if failed else None


def in_two_places(example, code, **variables):
    """Run `code` after an example's imports, in two processes and directories. Each gives (hits, misses, output)."""
    results = []
    for place in (tempfile.mkdtemp(dir="."), tempfile.mkdtemp(dir=".")):
        shutil.copy(REPOSITORY / "examples/frameworks" / f"{example}.py", place)
        before = ptxcache.Cache().stats()
        done = python(f"from {example} import *\n{textwrap.dedent(code)}", cwd=place, **variables)
        after = ptxcache.Cache().stats()
        last_line = done.stdout.strip().rpartition("\n")[2]
        results.append((after.hits - before.hits, after.misses - before.misses, last_line))
    return results


def environment(**changes):
    merged = os.environ | {name: value if value is None else str(value) for name, value in changes.items()}
    return {name: value for name, value in merged.items() if value is not None}


def execute(command, status=0, cwd=None, seconds=300, **variables):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=seconds,
    )
    assert status is None or done.returncode == status, done.stdout[-3000:] + done.stderr[-5000:]
    return done


def script(code):
    """`code` with ptxcache imported, and `kernel` to make sources."""
    return f"import ptxcache\nkernel = lambda v: {STORES_VALUE!r}.replace('VALUE', str(v))\n{textwrap.dedent(code)}"


def python(code, interpreter=sys.executable, **keywords):
    return execute([interpreter, "-c", script(code)], **keywords)


def spawn(code, **variables):
    # When the tests are a shell's background job, their children start with Ctrl-C ignored.
    hear_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    command = [sys.executable, "-c", hear_ctrl_c + script(code)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=environment(**variables), text=True, **pipes)


# These only read or move files, and starting a Python takes many times as long as that.
FILE_COMMANDS = {"list", "show", "stats", "explain", "verify", "prune", "clear", "export", "import", "keygen"}


def cli_in_process(*arguments, status=0, cwd=".", **variables):
    """Gives what `cli` does. It changes this process's variables and streams meanwhile, so it is not for threads."""
    settings()  # so that a relative path in `variables` is not remembered from a call in another directory
    out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        patch.chdir(cwd)
        for name, value in variables.items():
            patch.delenv(name, raising=False) if value is None else patch.setenv(name, str(value))
        # As in a new process, each warning is new and goes to stderr.
        patch.setattr(log, "_warned", {})
        patch.setattr(logging.getLogger("ptxcache"), "propagate", False)
        patch.setattr(logging.getLogger("ptxcache"), "handlers", [])
        try:
            returncode = contextvars.copy_context().run(main, list(map(str, arguments)))
        except SystemExit as end:
            returncode = end.code
    stdout, stderr = (stream.buffer.getvalue().decode(errors="replace") for stream in (out, err))
    assert status is None or returncode == status, stdout[-3000:] + stderr[-5000:]
    return subprocess.CompletedProcess(arguments, returncode, stdout, stderr)


def cli(*arguments, interpreter=None, **keywords):
    """Runs the command. One of FILE_COMMANDS gets a process of its own only with an `interpreter` or a PYTHONPATH."""
    if arguments[0] in FILE_COMMANDS and interpreter is None and "PYTHONPATH" not in keywords:
        return cli_in_process(*arguments, **keywords)
    done = execute([interpreter or sys.executable, "-m", "ptxcache", *arguments], **keywords)
    assert "Traceback" not in done.stderr or arguments[0] == "run"
    return done


def cli_json(*arguments, **keywords):
    return json.loads(cli(*arguments, "--json", **keywords).stdout)


def bare_python(folder):
    """A new virtual environment with ptxcache and its two dependencies, and the variables that hide nvcc."""
    venv.create(folder, symlinks=True)
    site = next(Path(folder).absolute().glob("lib/python*/site-packages"))
    for package in ("ptxcache", "filelock", "platformdirs"):
        (site / package).symlink_to(importlib.util.find_spec(package).submodule_search_locations[0])
    return {"interpreter": Path(folder).absolute() / "bin/python", "PYTHONPATH": None, **NO_NVCC}


# No nvcc works here. One from NVIDIA's wheel is still found, but has no gcc; `bare_python` hides that too.
NO_NVCC = {"PATH": "/nonexistent", "CUDA_HOME": "/nonexistent", "CUDA_PATH": None}


@functools.cache
def release(commit):
    """The variables with which a new process runs an earlier release. The tests share it, and so its bytecode."""
    folder = Path(tempfile.mkdtemp(), commit)
    atexit.register(shutil.rmtree, folder.parent)
    if execute(["git", "-C", REPOSITORY, "archive", "-o", f"{folder}.tar", commit, "src"], status=None).returncode:
        pytest.skip("needs the git history, to run an earlier release")
    shutil.unpack_archive(f"{folder}.tar", folder, filter="data")
    return {"PYTHONPATH": folder / "src"}


def wait_until(condition, seconds=60, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


def children(pid):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent = path.read_text().rpartition(") ")[2].split()[:2]
        except OSError:
            continue
        if int(parent) == pid and state != "Z":
            found.append(int(path.parent.name))
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def nvcc_wrapper(folder, before="", after="", flags=""):
    """PATH with a script in front that runs the real nvcc, and `before` and `after` around each compile."""
    path = write(
        Path(folder) / "nvcc",
        f"""\
        #!/bin/sh
        case "$*" in *--dryrun*|*--version*|*--list-gpu-arch*) ;; *) {before or ":"} ;; esac
        "{tool("nvcc").path}" {flags} "$@" || exit
        case "$*" in *--dryrun*|*--version*|*--list-gpu-arch*) ;; *) {after or ":"} ;; esac
        """,
    )
    path.chmod(0o755)
    return f"{path.parent}:{os.environ['PATH']}"


def launched(*command, output="out", cwd=".", **variables):
    """Whether the command is a hit. What it writes must be what the plain compiler does."""
    execute([*command, "-o", output], cwd=cwd, **variables)
    plain = Path(cwd, output).read_bytes()
    Path(cwd, output).unlink()
    before = ptxcache.Cache().stats().hits
    cli(*command, "-o", output, cwd=cwd, **variables)
    assert Path(cwd, output).read_bytes() == plain
    return ptxcache.Cache().stats().hits > before
