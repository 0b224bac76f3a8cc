"""Worker processes behave."""

import os
import signal
import sys
from pathlib import Path

from support import children, execute, is_running, kernel, needs, python, script, spawn, wait_until, write

pytestmark = needs("nvrtc")


def test_a_worker_is_isolated_when_its_parent_is():
    hostile = write("path/queue.py", 'raise SystemExit("an unrelated queue.py ran")').parent
    code = f"import sys; sys.path[:] = {sys.path!r}\n" + script("print(ptxcache.build(kernel(1), cache=False).kernels)")
    assert (
        execute([sys.executable, "-I", "-c", code], PYTHONPATH=hostile, PYTHONHOME="/nonexistent").stdout == "['k']\n"
    )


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
