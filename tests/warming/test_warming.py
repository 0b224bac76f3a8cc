"""Manifests, recordings and executors."""

import json
import multiprocessing
import os
import pty
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from project import APPLICATION, BUILDS, make_project
from support import (
    KERNELS,
    LIBRARY,
    NO_NVCC,
    STORES_VALUE,
    bare_python,
    cli,
    cli_json,
    compiled,
    define,
    entry_files,
    kernel,
    needs,
    nvcc_wrapper,
    python,
    spawn,
    wait_until,
    write,
)

import ptxcache

pytestmark = pytest.mark.any_compiler


def frozen_run(cwd="project", arch="sm_90", **keywords):
    return python(APPLICATION, cwd=cwd, PTXCACHE_FROZEN=1, PTXCACHE_ARCH=arch, **keywords).stdout.split()


@pytest.mark.parametrize(
    ("arch", "targets"), [((8, 9), ["sm_89"]), ((80, 89), ["sm_80", "sm_89"]), (("80", "89"), ["sm_80", "sm_89"])]
)
def test_a_pair_is_one_capability_or_two_targets(arch, targets, cache):
    write("k.cu", kernel(100))
    assert ptxcache.warm(write("k.toml", '[[kernel]]\nsources = ["k.cu"]\ncalls = ["build"]'), arch=arch).ok
    assert sorted(entry.arch for entry in cache.entries()) == targets


@pytest.mark.lean_headers
def test_what_is_warmed_is_what_the_application_looks_up(backend):
    manifest = make_project()
    assert len(cli_json("warm", manifest, "--check", status=1)["missing"]) == BUILDS and not entry_files()
    assert cli_json("warm", manifest, "-j", "2")["built"] == BUILDS
    assert cli_json("warm", manifest)["cached"] == cli_json("warm", manifest, "--check")["cached"] == BUILDS
    shutil.move("project", "elsewhere")
    assert [frozen_run("elsewhere", arch) for arch in ("sm_80", "sm_90")] == [["True", "sm_80"], ["True", "sm_90"]]
    assert python(APPLICATION, cwd="elsewhere", **bare_python("bare")).stdout.split() == ["True", "sm_90"]
    define("elsewhere/include/value.h", 7)
    assert "`value.h` changed" in cli("warm", "elsewhere/kernels.toml", "--check", status=1).stdout


def test_sources_that_the_application_reads_itself():
    write("k.cu", STORES_VALUE)
    write("inc/pre.h", "template <class A, class B> struct pair { A a; B b; };\n#define VALUE sizeof(pair<TYPES>) * 50")
    text = 'as_text = true\n[[kernel]]\nsources = "k.cu"\noptions = "-Iinc -include pre.h"\nmatrix = {TYPES = ["int,int"]}\ncalls = ["compile_to_ptx"]'
    manifest = write("m.toml", text.replace("\n", "\r\n").encode("utf-8-sig"))
    os.chdir("..")
    assert ptxcache.warm(manifest).built == 1
    os.chdir("work")
    assert compiled(STORES_VALUE, options=["-Iinc", "-include", "pre.h", r"-DTYPES=int\,int"]) == (400, True)


def test_shards_cover_everything_once():
    manifest = make_project()
    reports = [ptxcache.warm(manifest, shard=f"{index}/3") for index in (1, 2, 3)]
    assert [report.built for report in reports] == [4, 4, 4] and ptxcache.warm(manifest, check=True).ok
    assert "from 1 to N" in cli("warm", manifest, "--shard", "0/3", status=2).stderr


def test_one_failure_stops_nothing_and_all_are_reported():
    for name, text in {"a": "oops", "b": kernel(1), "c": "x\0", "d": kernel("sizeof(__DATE__)")}.items():
        write(f"{name}.cu", text)
    report = cli_json("warm", write("m.toml", '[[kernel]]\nsources = ["*.cu"]'), status=1)
    reasons = {problem["what"]: problem["why"] for problem in report["failed"]}
    assert report["built"] == 2 and list(reasons) == ["a.cu [sm_90]", "c.cu [sm_90]", "d.cu [sm_90]"]
    assert "a.cu(1): error" in reasons["a.cu [sm_90]"] and "__DATE__" in reasons["d.cu [sm_90]"]


def test_a_cache_too_small_for_the_manifest_is_a_failure():
    report = ptxcache.warm(make_project(), cache=ptxcache.Cache(max_size="60K"))
    assert not report.ok and "evicted" in report.failed[0].why


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[kernel]]\nsorces = ["k.cu"]', "unknown key `kernel[1].sorces`; did you mean `sources`?"),
        ('[[kernels]]\nsources = ["k.cu"]', "unknown key `kernels`; did you mean `kernel`?"),
        ('targets = [80]\n[[kernel]]\nsources = ["k.cu"]', "did you mean `arch`?"),
        ('[kernel]\nsources = ["k.cu"]', "with two brackets"),
        ('[[kernel]]\nsources = ["kk.cu"]', "`kernel[1].sources`: no file matches kk.cu; did you mean k.cu?"),
        ('[[link]]\nsources = ["k.cu"]\narch = ["ampere"]', "`link[1].arch`"),
        ('[[kernel]]\nsources = ["k.cu"]\noptions = [1]', "`kernel[1].options`: must be a list of strings"),
        ('[[kernel]]\nsources = ["k.cu"]\nmatrix = {N = []}', "`kernel[1].matrix.N`"),
        ('[[kernel]]\nsources = ["k.cu"]\ncalls = ["link"]', "unknown call"),
        ('include_dirs = ["nope"]\n[[kernel]]\nsources = ["k.cu"]', "`include_dirs`: there is no directory nope"),
        (
            '[[kernel]]\nsources = ["k.cu"]\n[kernel.matrix]\n' + "".join(f"M{i} = [0, 1]\n" for i in range(60)),
            "the limit is 100,000",
        ),
        ("version = 2", "this release reads 1"),
        ("[[kernel]\n", "line 1"),
        ("", "nothing to build"),
    ],
)
def test_mistakes_in_a_manifest(text, words):
    write("k.cu", kernel(1))
    with pytest.raises(ValueError, match=r"m\.toml") as caught:
        ptxcache.warm(write("m.toml", text))
    assert words in str(caught.value)


def test_a_progress_bar_only_on_a_terminal():
    manifest = make_project()
    assert cli("warm", manifest).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "ptxcache", "warm", manifest], stderr=theirs, stdout=subprocess.DEVNULL, check=True
    )
    assert f"6/{BUILDS}".encode() in os.read(ours, 4096)
    os.close(ours), os.close(theirs)


def test_a_frozen_miss_says_what_differs():
    compiled(kernel(100), options="-DN=4")
    frozen = ptxcache.Cache(frozen=True)
    assert compiled(kernel(100), options="-DN=4", cache=frozen) == (100, True)
    for keywords, words in (
        ({"options": "-DN=8"}, "option `-DN=8` was `-DN=4`"),
        ({"options": "-DN=4", "arch": 80}, "target sm_80 was sm_90"),
        ({"options": "-DN=4", "name": "other.cu"}, "name `other.cu` was `kernel.cu`"),
    ):
        with pytest.raises(ptxcache.CacheMissError, match=words):
            compiled(kernel(100), cache=frozen, **keywords)


def test_a_machine_that_cannot_compile_takes_a_lower_minor(monkeypatch):
    """The detection itself needs a GPU; here it is given its answer."""
    ptxcache.warm(make_project(), arch=["sm_80"])
    pretend = "ptxcache.api.arguments.detect_arch = lambda: 'sm_{}'\n"
    for keywords in ({"PTXCACHE_FROZEN": 1}, bare_python("bare")):
        done = python(pretend.format(86) + APPLICATION, cwd="project", PTXCACHE_ARCH=None, **keywords)
        assert done.stdout.split() == ["True", "sm_80"]
    for code, arch in ((pretend.format(90) + APPLICATION, None), (APPLICATION, "sm_86")):
        assert "CacheMissError" in python(code, cwd="project", PTXCACHE_ARCH=arch, PTXCACHE_FROZEN=1, status=1).stderr
    assert python(pretend.format(86) + APPLICATION, cwd="project", PTXCACHE_ARCH=None).stdout.split() == [
        "False",
        "sm_86",
    ]


def test_record_and_replay_in_another_checkout_for_other_targets(tmp_path):
    make_project()
    processes = [
        spawn(f"import os; os.chdir('project')\n{APPLICATION}", PTXCACHE_RECORD=tmp_path / "run.jsonl")
        for _ in range(3)
    ]
    assert [process.communicate()[1] for process in processes] == [""] * 3
    assert str(tmp_path) not in (tmp_path / "run.jsonl").read_text()
    shutil.move("project", "second")
    # With the checkout, its own files count; without one, the recorded files do.
    for cwd, cache in ((".", "a"), ("second", "b")):
        cli("warm", tmp_path / "run.jsonl", "--arch", "sm_80,sm_86", cwd=cwd, PTXCACHE_DIR=tmp_path / cache)
        assert frozen_run("second", "sm_86", PTXCACHE_DIR=tmp_path / cache) == ["True", "sm_86"]
        define("second/include/value.h", 555)


def test_a_recording_keeps_generated_sources_foreign_ptx_and_outside_headers(tmp_path):
    define(tmp_path / "site/lib/v.h", 100), write(tmp_path / "site/inc/outer.h", '#define N "../lib/v.h"\n#include N')
    write("foreign.ptx", ptxcache.compile_to_ptx(LIBRARY, arch=75, cache=False))
    code = f"""
        source = '#include <outer.h>\\n#include "m.h"\\n' + kernel("VALUE")
        ptx = ptxcache.compile_to_ptx(source, include_dirs=[{str(tmp_path / "site/inc")!r}], headers={{"m.h": {KERNELS!r}}})
        print(*ptxcache.link_modules([ptx, open("foreign.ptx").read()]).kernels)
        """
    python(code, PTXCACHE_RECORD="run.jsonl")
    with open("run.jsonl", "a") as file:
        file.write('{"ptxcache": 1, "call": "comp')  # a writer was killed
    (tmp_path / "site").rename(tmp_path / "away")
    assert "line is damaged" in cli("warm", "run.jsonl", "--arch", "80", status=1).stderr
    (tmp_path / "away").rename(tmp_path / "site")
    assert python(code, PTXCACHE_ARCH=80, PTXCACHE_FROZEN=1).stdout.split() == ["k", "negate", "scale"]


@pytest.mark.parametrize("path", ["../escaped.h", "/tmp/escaped.h", "a/../../escaped.h"])
def test_no_path_in_a_recording_leaves_its_folder(path, tmp_path):
    define("inc/v.h", 100)
    python("ptxcache.compile_to_ptx('#include <v.h>', include_dirs=['inc'])", PTXCACHE_RECORD="run.jsonl")
    *files, call = map(json.loads, Path("run.jsonl").read_text().splitlines())
    call["request"]["files"] = {path.replace("/tmp", str(tmp_path)): files[0]["file"]}
    write("run.jsonl", "\n".join(map(json.dumps, [*files, call])))
    assert "leaves its folder" in cli("warm", "run.jsonl", status=1, TMPDIR=tmp_path).stderr
    assert not list(tmp_path.rglob("escaped.h"))


def test_an_unwritable_recording_costs_one_warning():
    done = python("for v in (1, 2): ptxcache.compile_to_ptx(kernel(v))", PTXCACHE_RECORD="/proc/nope/run.jsonl")
    assert done.stderr.count("cannot record") == 1


def process_pool(**keywords):
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), **keywords)


@pytest.mark.parametrize("make_executor", [ThreadPoolExecutor, process_pool])
def test_any_executor(make_executor):
    with make_executor() as executor:
        report = ptxcache.warm(make_project(), executor=executor)
    assert (report.built, report.warnings, ptxcache.Cache().stats().misses) == (BUILDS, [], 0)
    assert frozen_run() == ["True", "sm_90"]


def test_sources_and_headers_travel_with_the_job():
    from ptxcache.api.cache import lookup_of
    from ptxcache.cache.finding import admit
    from ptxcache.warming import remote
    from ptxcache.warming.loading import tasks_of

    manifest = make_project()
    write("project/include/value.h", '#define H "deep/real.h"\n#include H'), define("project/include/deep/real.h", 100)
    with tasks_of(manifest, "sm_90") as tasks:
        messages = [remote.encode_plan(task.plan) for task in tasks]
    shutil.move("project", "hidden")
    with ThreadPoolExecutor() as executor:
        results = [remote.result_of(executor.submit(remote.serve, message)) for message in messages]
    lookup = lookup_of(ptxcache.Cache())
    for raw in (raw for result in results for raw in result.entries):
        lookup.keep(admit(raw, None, ()))
    assert frozen_run("hidden") == ["True", "sm_90"]


def test_a_broken_process_pool_loses_no_result():
    with process_pool() as executor:
        victim = executor.submit(os.getpid).result()
        threading.Thread(target=lambda: (wait_until(entry_files), os.kill(victim, signal.SIGKILL))).start()
        report = ptxcache.warm(make_project(), executor=executor)
    assert report.ok and report.built == BUILDS and "a worker was lost" in report.warnings[0]


@needs("nvcc")
def test_a_worker_with_another_toolchain_is_reported(monkeypatch):
    write("k.cu", kernel(1))
    monkeypatch.setenv("PTXCACHE_BACKEND", "nvcc")
    other = nvcc_wrapper("bin", flags="-DOTHER")
    with process_pool(initializer=exec, initargs=(f"import os; os.environ['PATH'] = {other!r}",)) as executor:
        report = ptxcache.warm(write("m.toml", '[[kernel]]\nsources = "k.cu"'), executor=executor)
    (warning,) = report.warnings
    assert "serves only frozen machines" in warning and "nvcc` changed" in warning


def test_a_dask_cluster_that_loses_a_worker():
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        victim = cluster.workers[0].pid
        threading.Thread(target=lambda: (wait_until(entry_files), os.kill(victim, signal.SIGKILL))).start()
        report = cli_json("warm", make_project(), "--scheduler", cluster.scheduler_address, **NO_NVCC)
    assert (report["built"], ptxcache.Cache().stats().misses) == (BUILDS, 0)
    assert frozen_run() == ["True", "sm_90"]


def test_dask_with_no_workers_says_so_and_builds_here():
    distributed = pytest.importorskip("distributed")
    write("k.cu", kernel(100))
    write("m.toml", '[[kernel]]\nsources = ["k.cu"]\n')
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, processes=False, **loopback) as cluster:
        code = f"""
            import runpy, sys
            from ptxcache.warming import remote
            remote.WAIT_FOR_WORKERS = 1
            sys.argv = ["ptxcache", "warm", "m.toml", "--scheduler", {cluster.scheduler_address!r}]
            runpy.run_module("ptxcache", run_name="__main__")
        """
        assert "has no workers" in python(code).stderr
    assert ptxcache.warm("m.toml", check=True).ok
