"""Worker processes behave."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from support import (
    ENDLESS,
    children,
    cli,
    execute,
    is_running,
    kernel,
    needs,
    python,
    script,
    spawn,
    tool,
    wait_until,
    write,
)

import ptxcache

pytestmark = needs("nvrtc")


@pytest.mark.lean_headers
def test_a_worker_is_isolated_when_its_parent_is():
    hostile = write("path/queue.py", 'raise SystemExit("an unrelated queue.py ran")').parent
    code = f"import sys; sys.path[:] = {sys.path!r}\n" + script("print(ptxcache.build(kernel(1), cache=False).kernels)")
    assert (
        execute([sys.executable, "-I", "-c", code], PYTHONPATH=hostile, PYTHONHOME="/nonexistent").stdout == "['k']\n"
    )


@pytest.mark.lean_headers
def test_an_application_in_the_place_of_python_is_never_run():
    app = write("app", f"#!/bin/sh\ntouch {os.getcwd()}/ran")
    app.chmod(0o755)
    for executable in (str(app), ""):
        code = f"import sys; sys.executable = {executable!r}\n%s\nprint(ptxcache.build(kernel(1), cache=False).kernels)"
        assert python(code % "").stdout == "['k']\n"
    error = python(code % "sys.exec_prefix = sys.base_exec_prefix = '/nonexistent'", status=1).stderr
    assert "compiles in a Python subprocess" in error and "Install NVIDIA" not in error and not os.path.exists("ran")


def test_sigterm_leaves_no_large_file(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    source = "#include <cub/block/block_reduce.cuh>\n" + kernel(1)
    process = spawn(
        f"for n in range(3): ptxcache.build(kernel(n))\nptxcache.build({source!r})",
        TMPDIR=temporary,
        PTXCACHE_BACKEND="nvrtc",
    )
    wait_until(lambda: list(temporary.glob("*/pch/*")))
    workers = children(process.pid)
    for pid in (*workers, process.pid):
        os.kill(pid, signal.SIGTERM)
    process.communicate()
    wait_until(lambda: not any(map(is_running, workers)))
    assert not list(temporary.iterdir()) and not list(Path(os.environ["PTXCACHE_DIR"]).glob("*/tmp/*.pch"))


def test_a_long_define_takes_little_memory():
    code = """
        import re
        from ptxcache.toolchain.workers import pool
        ptxcache.build("#define W " + "123," * (10 << 18) + "\\n" + kernel(1), backend="nvrtc")
        print(*(re.search(r"VmHWM:\\s*(\\d+)", open(f"/proc/{w.process.pid}/status").read())[1] for w in pool.current.workers))
        """
    assert int(python(code).stdout) < 500_000


def test_no_writable_temporary_directory():
    hide = 'for d in /tmp /var/tmp /dev/shm; do mount -t tmpfs -o ro none $d; done; exec "$@"'
    if execute(["unshare", "-m", "true"], status=None).returncode:
        pytest.skip("needs a mount namespace")
    if ptxcache.__file__.startswith(("/tmp/", "/var/tmp/")):
        pytest.skip("the checkout lies in a directory that this test hides")
    command = ["unshare", "-m", "sh", "-c", f"mount -t tmpfs none /mnt; cd /mnt; {hide}", "sh", sys.executable, "-c"]
    code = script("print([ptxcache.build(kernel(1)).hit for _ in range(2)])")
    done = execute([*command, code], PTXCACHE_DIR="/mnt/cache", TMPDIR=None, PTXCACHE_TEST_COVERAGE=None)
    assert done.stdout == "[False, True]\n"


def test_a_higher_address_limit_is_no_worse():
    code = """
        import resource
        from ptxcache.toolchain.workers import pool
        for mib in (1536, 4800, 5000):
            resource.setrlimit(resource.RLIMIT_AS, (mib << 20, resource.RLIM_INFINITY))
            ptxcache.compile_source("#include <cuda_fp16.h>\\n" + kernel(mib), backend="nvrtc")
            (worker,) = pool.current.workers
            print(open(f"/proc/{worker.process.pid}/statm").read().split()[0])
            pool.shutdown()
        """
    pages = list(map(int, python(code).stdout.split()))
    assert max(pages) < 1.1 * pages[0]


@pytest.mark.lean_headers
@pytest.mark.parametrize("module", ["selectors", "logging"])  # `subprocess` imports one, and `filelock` the other
def test_a_fork_during_the_first_compile_does_not_hang_the_child(module):
    code = """
        import os, signal, sys, threading
        inside, forked = threading.Event(), threading.Event()
        def pause_in_an_import(event, arguments):
            if event == "import" and arguments[0] == sys.argv[1] and not inside.is_set():
                inside.set()
                forked.wait()
        sys.addaudithook(pause_in_an_import)
        threading.Thread(target=ptxcache.build, args=[kernel(1)]).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(60)
            print(ptxcache.build(kernel(2)).kernels, flush=True)
            os._exit(0)
        forked.set()
        os.wait()
        """
    done = execute([sys.executable, "-c", script(code), module])
    assert (done.stdout, done.stderr) == ("['k']\n", "")


@pytest.mark.lean_headers
def test_exit_is_silent_with_many_descriptors(backend):
    code = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        ptxcache.build(kernel(1))
        """
    assert python(code).stderr == ""


@needs("nvcc")
def test_an_interrupted_compile_leaves_no_zombie():
    """As the first process of a container, this one inherits every orphan."""
    code = f"""
        import ctypes, os, sys
        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
        try:
            ptxcache.build({ENDLESS!r})
        except KeyboardInterrupt:
            os.waitpid(-1, os.WNOHANG)
        """
    process = spawn(code)
    wait_until(lambda: [pid for worker in children(process.pid) for nvcc in children(worker) for pid in children(nvcc)])
    process.send_signal(signal.SIGINT)
    assert "ChildProcessError" in process.communicate()[1]


@needs("nvcc")
def test_a_host_compiler_that_only_a_variable_names():
    """As in conda-forge's CUDA, which has no program called gcc."""
    os.mkdir("bin")
    for name in ("nvcc", "sh", "rm", "as", "ld"):
        write(f"bin/{name}", f'#!/bin/sh\nexec {shutil.which(name) or tool(name).path} "$@"\n').chmod(0o755)
    variables = {"PATH": os.path.abspath("bin"), "NVCC_PREPEND_FLAGS": f" -ccbin={shutil.which('g++')}"}
    python("ptxcache.build([kernel(1), '__device__ int x;'], backend='nvcc')", **variables)
    cli("cuda-home", "home", **variables)


def test_many_threads_close_one_worker():
    """At exit, the main thread closes a worker that another thread may be closing too."""
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from ptxcache.toolchain.workers.process import Worker
        with ThreadPoolExecutor(8) as threads:
            for _ in range(10):
                worker = Worker(())
                assert set(threads.map(Worker.close, [worker] * 8)) == {"signal 9"}
        """
    assert not python(code).stderr
