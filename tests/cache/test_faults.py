"""Never in the way: the program gets the right kernel, with at most one warning."""

import errno
import fcntl
import os
import random
import shutil
import signal
import stat
import tempfile
import time
from pathlib import Path

import filelock
import pytest
from support import (
    ENDLESS,
    STORES_VALUE,
    all_files,
    children,
    compiled,
    define,
    entry_files,
    is_running,
    kernel,
    needs,
    nvcc_wrapper,
    python,
    spawn,
    store_of,
    wait_until,
    write,
)

import ptxcache
from ptxcache.base import log
from ptxcache.store import locks
from ptxcache.toolchain.workers import pool
from ptxcache.toolchain.workers import process as worker_process

pytestmark = pytest.mark.any_compiler

CHECK = """
import re
def check(value):
    artifact = ptxcache.compile_source(kernel(value), output="ptx")
    assert re.search(rb", %d;" % value, artifact.data)
    return artifact.hit
"""
DAMAGE = {
    "truncated": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
    "flipped": lambda data: data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 4]) + data[len(data) // 2 + 1 :],
    "deleted": None,
}
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_file_damaged(damage, warnings_of):
    define("inc/v.h", 100)
    source = '#include <cuda_fp16.h>\n#include "v.h"\n' + STORES_VALUE
    compiled(source, include_dirs=["inc"])
    assert {path.parent.name for path in all_files()} >= {"ptxcache-v1", "notes"}
    for index in range(len(all_files())):
        path = all_files()[index % len(all_files())]
        path.write_bytes(DAMAGE[damage](path.read_bytes())) if DAMAGE[damage] else path.unlink()
        log.forget_warnings()
        before, fresh = len(warnings_of()), ptxcache.Cache()
        assert compiled(source, include_dirs=["inc"], cache=fresh)[0] == 100
        assert compiled(source, include_dirs=["inc"], cache=fresh) == (100, True), "it heals"
        assert len(warnings_of()) - before <= 1
        assert fresh.verify().damaged == {} and fresh.stats().entries == 1


def test_no_flipped_bit_goes_unnoticed(cache, warnings_of):
    compiled(kernel(100))
    (path,) = entry_files()
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        looks_like_a_later_format = at == 8  # which is a miss too
        assert list(cache.verify().damaged) == ([] if looks_like_a_later_format else [str(path)])
    assert compiled(kernel(100)) == (100, False) and len(warnings_of()) == 1


def test_an_entry_under_the_wrong_key_or_a_pipe_in_its_place():
    compiled(kernel(100)), compiled(kernel(200))
    first, second = entry_files()
    shutil.copy(first, second)
    first.unlink()
    os.mkfifo(first)
    assert [compiled(kernel(value)) for value in (100, 200)] == [(100, False), (200, False)]


def test_a_full_disk():
    """The file size limit fails writes as a full disk does. The worker, started earlier, is not bound by it."""
    done = python(
        CHECK
        + """
import resource
check(100)
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
print(check(200), check(200), check(300), check(100))
"""
    )
    assert done.stdout.split() == ["False", "False", "False", "True"]
    assert done.stderr.count("ptxcache:") == 1 and "cannot be written" in done.stderr
    assert not list(Path(os.environ["PTXCACHE_DIR"]).glob("*/tmp/*"))


@pytest.mark.parametrize("place", ["a-file", "a-file/below", "/proc/ptxcache", "loop"])
def test_an_unusable_directory(place, warnings_of):
    write("a-file", "mine")
    Path("loop").symlink_to("loop")
    cache = ptxcache.Cache(place)
    assert [compiled(kernel(value), cache=cache) for value in (100, 200)] == [(100, False), (200, False)]
    assert len(warnings_of()) == 1 and Path("a-file").read_text() == "mine"
    assert cache.entries() == [] and cache.stats().entries == cache.clear().entries == 0


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield folder


def as_user(uid, code, umask=0o022, **variables):
    """Root loads the code and starts the worker first, since other users may not be able to read this Python."""
    prelude = f"""
import os, sys
ptxcache.compile_source(kernel(1), cache=ptxcache.Cache("primer"))
ptxcache.compile_source(kernel(1), cache=ptxcache.Cache("a-file" + "/x" * 3000))
ptxcache.base.log.forget_warnings(); print("primed", file=sys.stderr, flush=True)
from ptxcache.toolchain import discovery, registry
known = {{name: discovery.installation(backend) for name, backend in registry.BACKENDS.items()}}
for found in known.values(): found.answer["watched"] = []
discovery._recall_or_probe = lambda backend, inputs, memo: known[backend.name]
inputs = registry.BACKENDS["nvrtc"].probe_inputs(None, None)
registry.BACKENDS["nvrtc"].probe_inputs = lambda *_: inputs
import pkgutil, ptxcache.store.eviction, ptxcache.cache.history
os.umask({umask}); os.setegid({uid}); os.seteuid({uid})
"""
    done = python(CHECK + prelude + code + "\nos.seteuid(0)", **variables)
    shutil.rmtree("primer")
    return done.stdout.split(), done.stderr.partition("primed")[2].count("ptxcache:")


@as_root
def test_a_cache_that_another_user_owns_is_read_only(open_folder):
    assert as_user(5001, "print(check(100))", PTXCACHE_DIR=open_folder) == (["False"], 0)
    code = "print(check(100), check(200), check(300))"
    assert as_user(5002, code, PTXCACHE_DIR=open_folder) == (["True", "False", "False"], 1)


@as_root
def test_two_users_share_a_cache_if_their_umask_allows(open_folder):
    assert as_user(5001, "print(check(100))", 0, PTXCACHE_DIR=open_folder) == (["False"], 0)
    assert as_user(5002, "print(check(100), check(200))", 0, PTXCACHE_DIR=open_folder) == (["True", "False"], 0)
    assert as_user(5001, "print(check(200))", 0, PTXCACHE_DIR=open_folder) == (["True"], 0)


@as_root
def test_a_cache_that_cannot_be_read(open_folder):
    as_user(5001, "check(100)", 0o077, PTXCACHE_DIR=open_folder)
    assert as_user(5002, "print(check(100), check(200))", PTXCACHE_DIR=open_folder) == (["False", "False"], 1)


@as_root
def test_no_home():
    """No HOME, and a user id that the password file does not know: usual in a container."""
    code = "os.setreuid(54321, 0); os.environ['XDG_CACHE_HOME'] = 'relative'; print(ptxcache.Cache().directory, check(100), check(100))"
    variables = {"PTXCACHE_DIR": None, "HOME": None, "XDG_CACHE_HOME": None}
    done = python(CHECK + "import os; ptxcache.compile_source('', cache=False)\n" + code, **variables)
    assert done.stdout.split() == ["None", "False", "False"] and done.stderr.count("ptxcache:") == 1


@pytest.mark.empty_cache
def test_files_honour_the_umask():
    python("import os; os.umask(0o027); ptxcache.compile_source(kernel(1))")
    assert {stat.S_IMODE(path.stat().st_mode) for path in all_files()} == {0o640}


def test_kill_9_at_every_step_of_a_miss(cache):
    """A forked child is killed at its Nth file operation, for every N until one gets through."""
    done = python(
        """
import os, sys, signal, filelock
def check(value):
    made = []
    assert ptxcache.cached(str(value), lambda: made.append(value) or b"%d" % value) == b"%d" % value
    return not made
check(100)
for step in range(1, 500):
    if (pid := os.fork()) == 0:
        left = [step]
        def die(event, arguments):
            if event.startswith(("open", "os.", "fcntl")) and event != "os.kill":
                left[0] -= 1
                if left[0] == 0:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(die)
        check(1000 + step)
        os._exit(0)
    status = os.waitpid(pid, 0)[1]
    check(1000 + step)
    assert check(1000 + step)
    if status == 0:
        break
print(step)
"""
    )
    assert 10 < int(done.stdout) < 499 and "ptxcache:" not in done.stderr
    assert cache.verify().damaged == {}
    root = Path(cache.directory, "ptxcache-v1")
    litter = [*root.glob("tmp/*"), *root.glob("locks/*")]
    assert litter
    for path in litter:
        os.utime(path, (0, 0))
    compiled(kernel(200))
    assert not [*root.glob("tmp/*"), *root.glob("locks/*")]


def test_killing_the_lock_holder_frees_the_waiter_and_ends_its_compiler(backend):
    source = '#include "v.h"\n' + STORES_VALUE
    write("inc/v.h", "#define VALUE 100\n" + ENDLESS.replace(" k(", " j("))
    code = f"print(ptxcache.compile_source({source!r}, include_dirs=['inc']).hit)"
    holder = spawn(code)
    wait_until(lambda: ptxcache.Cache().stats().misses)
    workers = wait_until(lambda: [p for p in children(holder.pid) if "/job/_" in os.readlink(f"/proc/{p}/cwd")])
    scratch = os.readlink(f"/proc/{workers[0]}/cwd").partition("/job")[0]
    waiter = spawn(code)
    time.sleep(0.5)
    compilers = children(workers[0])
    assert waiter.poll() is None
    define("inc/v.h", 100)
    holder.kill()
    holder.communicate()
    assert waiter.communicate(timeout=60) == ("False\n", "")
    wait_until(lambda: not any(map(is_running, workers + compilers)))
    assert not os.path.exists(scratch)


@needs("nvrtc")
def test_a_compiler_that_crashes_once_is_run_again():
    process = spawn(CHECK + "check(100); print(flush=True); input(); print(check(200))", PTXCACHE_BACKEND="nvrtc")
    process.stdout.readline()
    (worker,) = children(process.pid)
    os.kill(worker, signal.SIGSEGV)
    assert process.communicate("\n") == ("False\n", "")


@needs("nvcc")
def test_a_compiler_that_kills_its_worker(monkeypatch):
    crash_once = f"mkdir '{os.getcwd()}/crashed' 2>/dev/null && kill -SEGV $PPID"
    always, once = nvcc_wrapper("always", before="kill -SEGV $PPID"), nvcc_wrapper("once", before=crash_once)
    monkeypatch.setenv("PATH", always)
    with pytest.raises(ptxcache.CompileError, match=r"nvcc crashed \(signal 11"):
        compiled(kernel(100), backend="nvcc")
    monkeypatch.setenv("PATH", once)
    assert compiled(kernel(100), backend="nvcc") == (100, False) and os.path.exists("crashed")


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_locks_that_are_unsupported(monkeypatch, code, warnings_of):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert [compiled(kernel(100)) for _ in range(2)] == [(100, False), (100, True)]
    assert len(warnings_of()) <= 1 and not list(Path(os.environ["PTXCACHE_DIR"]).glob("*/locks/*"))


def test_locks_that_do_nothing_lose_no_candidate(cache):
    source = '#include "v.h"\n' + STORES_VALUE
    values = [100, 100, 200, 300, 400, 500]
    code = "import fcntl; fcntl.flock = lambda *_: None; input(); ptxcache.compile_to_ptx({!r}, include_dirs=['{}'])"
    for value in values:
        define(f"{value}/v.h", value)
    processes = [spawn(code.format(source, value)) for value in values]
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    assert [process.communicate()[1] for process in processes] == [""] * 6
    assert [compiled(source, include_dirs=[str(value)]) for value in values] == [(value, True) for value in values]


def test_a_stuck_lock_holder_is_waited_for_then_passed(cache, monkeypatch, warnings_of):
    key = ptxcache.compile_source(kernel(100), output="ptx", cache=False).key
    monkeypatch.setattr(locks, "SAY_SO_AFTER", 0.05)
    monkeypatch.setattr(locks, "GIVE_UP_AFTER", 0.2)
    with filelock.FileLock(f"{store_of(cache).root}/locks/{key}"):
        assert compiled(kernel(100)) == (100, False)
    assert warnings_of() == ["ptxcache: waiting for another process that is building k in kernel.cu (ptx, sm_90)"]


def test_a_fork_with_a_lock_held_and_a_worker_running():
    done = python(
        CHECK
        + """
import os, sys, threading, time, warnings
from ptxcache.store.locks import locked
warnings.simplefilter("ignore", DeprecationWarning)
check(100)
slow = "#include <cub/block/block_reduce.cuh>\\n" + kernel(1)
thread = threading.Thread(target=ptxcache.compile_source, args=[slow])
thread.start()
while ptxcache.Cache().stats().misses < 2: time.sleep(0.01)
with locked(os.path.abspath("held")):
    if (pid := os.fork()) == 0:
        print(check(200), ptxcache.compile_source(slow).hit, flush=True)
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
    with locked(os.path.abspath("held"), wait=False) as free:
        print(free)
thread.join()
print(check(300), check(200))
"""
    )
    assert (done.stdout.split(), done.stderr) == (["False", "True", "False", "False", "True"], "")


def test_clear_and_prune_while_32_processes_build_and_read(cache):
    process = spawn(
        CHECK
        + """
import multiprocessing, random
check(100)
def work(seed):
    chance = random.Random(seed)
    return [check(chance.randrange(100, 112)) for _ in range(12)]
with multiprocessing.get_context("fork").Pool(32) as processes:
    hits = sum(processes.map(work, range(32), 1), [])
print(len(hits), any(hits))
"""
    )
    chance, removed = random.Random(1), 0
    while process.poll() is None:
        removed += (cache.clear() if chance.random() < 0.5 else cache.prune(max_size="20K")).entries
        time.sleep(0.2)
    assert process.communicate() == ("384 True\n", "")
    assert removed and cache.verify().damaged == {}


def test_idle_workers_leave_and_are_replaced(monkeypatch):
    pool.shutdown()
    monkeypatch.setattr(worker_process, "IDLE_SECONDS", 0.3)
    compiled(kernel(100))
    workers = list(pool.current.workers)
    wait_until(lambda: not any(is_running(worker.process.pid) for worker in workers))
    assert workers and not any(os.path.exists(worker.scratch) for worker in workers)
    monkeypatch.setattr(worker_process, "IDLE_SECONDS", 30)
    assert compiled(kernel(200)) == (200, False)


def test_the_number_of_workers_respects_affinity_and_container_limits():
    from ptxcache.base.threads import usable_cpus

    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from concurrent.futures import ThreadPoolExecutor
        list(ThreadPoolExecutor(4).map(lambda v: ptxcache.compile_source(kernel(v)), range(4)))
        print(len(ptxcache.toolchain.workers.pool.current.workers))
        """
    assert python(code).stdout == "1\n"
    groups = write("cgroup", "0::/pod/app\n")
    write("free/pod/app/cpu.max", "max 100000")
    write("cpu/pod/cpu.max", "50000 100000")
    write("memory/pod/app/memory.max", str(1 << 30))
    write("v1/cpu/cpu.cfs_quota_us", "100000"), write("v1/cpu/cpu.cfs_period_us", "100000")
    assert usable_cpus("free", groups) == len(os.sched_getaffinity(0))
    assert usable_cpus("cpu", groups) == usable_cpus("memory", groups) == 1
    assert usable_cpus("v1", write("cgroup1", "3:cpu,cpuacct:/docker/abc\n")) == 1


def test_a_python_that_prints_at_start_default_sigpipe_and_no_working_directory():
    site = write("site/sitecustomize.py", "print('hello', flush=True)").parent
    code = """
import os, signal
from ptxcache.toolchain.workers import pool
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
check(100)
for worker in pool.current.workers:
    worker.stop(), worker.process.wait()
os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
print(check(200))
"""
    path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    assert python(CHECK + code, PYTHONPATH=path).stdout.split() == ["hello", "False"]
