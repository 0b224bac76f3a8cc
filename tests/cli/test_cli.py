"""The command, from outside."""

import importlib.util
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    KERNELS,
    LIBRARY,
    STORES_VALUE,
    bare_python,
    cli,
    cli_json,
    define,
    entry_files,
    execute,
    kernel,
    needs,
    nvcc_wrapper,
    python,
    write,
)

import ptxcache

pytestmark = [pytest.mark.lean_headers, pytest.mark.any_compiler]


@pytest.fixture
def filled():
    define("inc/common.cuh", 100)
    source = '#include "common.cuh"\n__global__ void tile(int* x) { int idle; __shared__ int s[VALUE];'
    source += "s[threadIdx.x] = N; __syncthreads(); *x = s[*x]; }"
    write("tile.cu", source), write("library.cu", LIBRARY), write("kernels.cu", KERNELS)
    tile = ptxcache.build(Path("tile.cu"), include_dirs=["inc"], options="-DN=4")
    linked = ptxcache.link_modules(
        [ptxcache.compile_to_ptx(Path(n), arch=80) for n in ("library.cu", "kernels.cu")], arch=80
    )
    return tile, linked


def test_list(filled):
    assert re.search(rf"{filled[0].key[:12]} +cubin +sm_90 +[\d.]+ KiB +.* ago +tile.cu +tile", cli("list").stdout)
    assert [e["kernels"] for e in cli_json("list", "--kind", "link")] == [["negate", "scale"]]
    assert {e["arch"] for e in cli_json("list", "--arch", "8.0")} == {"sm_80"}
    assert [e["name"] for e in cli_json("list", "t*e")] == ["tile.cu"]
    sizes = [e["size"] for e in cli_json("list", "--sort", "size", "-n", "3")]
    assert len(sizes) == 3 and sizes == sorted(sizes, reverse=True)


def test_show(filled):
    tile, linked = filled
    text = cli("show", tile.key[:8], "-o", "out.cubin", "--source", "out.cu").stdout
    assert all(word in text for word in ("-DN=4", "common.cuh", "idle", "registers, 400 bytes of shared memory"))
    assert Path("out.cubin").read_bytes() == tile.image and Path("out.cu").read_text() == Path("tile.cu").read_text()
    assert [item["name"] for item in cli_json("show", linked.key)["inputs"]] == ["library.cu", "kernels.cu"]
    ptx_key = cli_json("list", "--kind", "ptx")[0]["key"]
    assert ".target sm_80" in cli("show", ptx_key, "-o", "-").stdout
    assert "no entry" in cli("show", "0" * 20, status=1).stderr
    assert "not a key" in cli("show", "../x", status=2).stderr


def test_registers_are_those_that_ptxas_reports(backend):
    module = ptxcache.build(LIBRARY, options="-Xptxas -v")
    (shown,) = cli_json("show", module.key)["resources"]
    assert f"Used {shown['registers']} registers" in module.log and shown["shared_bytes"] == 0


def test_stats_explain_the_log_and_the_frozen_error_use_the_same_words(filled):
    arguments = ["build", "tile.cu", "-I", "inc"]
    assert "hit " in cli(*arguments, "-DN=4", PTXCACHE_LOG=1).stderr
    for define_, reason in (("-DN=8", "option `-DN=8` was `-DN=4`"), ("-DN=4", "`common.cuh` changed")):
        assert reason in cli(*arguments, define_, PTXCACHE_FROZEN=1, status=1).stderr
        assert reason in cli(*arguments, define_, PTXCACHE_LOG=1).stderr
        assert reason in cli("explain").stdout and cli_json("explain", "-n", "1")[0]["reason"] == reason
        define("inc/common.cuh", 200)
    stats = cli_json("stats")
    assert (stats["hits"], stats["miss_reasons"]["option"], stats["miss_reasons"]["header"]) == (1, 2, 2)
    assert stats["seconds_saved"] > 0 and stats["max_size"] == 5 << 30
    assert "of 5.0 GiB" in cli("stats").stdout


def test_hits_and_misses_reach_logging(caplog):
    caplog.set_level("DEBUG", "ptxcache")
    for _ in range(2):
        ptxcache.compile_to_ptx(kernel(1))
    assert [record.getMessage().split()[1] for record in caplog.records if record.name == "ptxcache"] == ["miss", "hit"]


def test_prune_and_clear(filled):
    count = len(entry_files())
    assert cli_json("clear", "--dry-run")["entries"] == count == len(entry_files())
    assert cli_json("prune", "--arch", "sm_80", "--dry-run")["entries"] == count - 1 and len(entry_files()) == count
    assert cli_json("prune")["entries"] == cli_json("prune", "--older-than", "1h")["entries"] == 0
    assert cli_json("prune", filled[0].key[:10])["keys"] == [filled[0].key]
    os.utime(entry_files()[0], (0, 0))
    assert cli_json("prune", "--older-than", "30d")["entries"] == 1
    cli("prune", "--max-size", "17K")
    assert 0 < cli_json("stats")["size"] <= 17 << 10
    assert "Removed" in cli("clear").stdout and list(Path(os.environ["PTXCACHE_DIR"]).iterdir()) == []


def test_clear_asks_on_a_terminal(filled):
    for answer, status in ((b"n\n", 1), (b"y\n", 0)):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        assert subprocess.call([sys.executable, "-m", "ptxcache", "clear"], stdin=theirs, stdout=theirs) == status
        assert b"[y/N]" in os.read(ours, 4096) and bool(entry_files()) == bool(status)
        os.close(ours), os.close(theirs)


def test_verify(filled):
    assert "0 damaged" in cli("verify").stdout
    entry_files()[0].write_bytes(b"junk")
    assert "--repair" in cli("verify", status=1).stdout
    assert cli_json("verify", "--repair")["repaired"] == 1 and cli_json("verify")["damaged"] == {}


def test_build(filled):
    assert cli_json("build", "library.cu", "kernels.cu", "--arch", "sm_86", "-o", "m.cubin")["hit"] is False
    assert cli("build", "library.cu", "kernels.cu", "--arch", "sm_86", "-o", "saved").stdout.startswith("Cached")
    assert Path("m.cubin").read_bytes() == ptxcache.load_module("saved").image
    cli("build", "library.cu", "-o", "library.ptx")
    assert cli_json("build", "library.ptx", "kernels.cu")["kernels"] == ["negate", "scale"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("build absent.cu", 2, "absent.cu: No such file"),
        ("build bad.cu", 1, "bad.cu(1): error"),
        ("build bad.cu -o bad.cu", 2, "overwrite"),
        ("build bad.cu --arch volta", 2, "like sm_90"),
        ("prune --older-than 5", 2, "with a unit"),
        ("prune abcdef", 1, "no entry has a key"),
        ("build bad.cu -o bad.o", 2, "does not make .o"),
        ("show 0 -o bad.cu", 2, "overwrite"),
        ("export new.zip --arch 75", 1, "nothing to export"),
        ("run --record bad.cu app.py", 2, "is not a recording"),
        ("warm absent.toml", 2, "absent.toml: No such file"),
        ("import bad.cu", 1, "not a bundle"),
        ("export bad.cu", 2, "is not a bundle"),
        ("push ftp://127.0.0.1/x", 1, "not one of"),
        ("lsit", 2, "invalid choice"),
        ("run", 2, "usage"),
    ],
)
def test_mistakes(arguments, status, words):
    write("bad.cu", STORES_VALUE)
    ptxcache.compile_to_ptx(kernel(1))
    assert words in cli(*arguments.split(), status=status).stderr


def test_show_takes_the_candidate_that_was_used_last():
    write("k.cu", '#include "v.h"\n' + STORES_VALUE)
    for value in (111, 222, 111):
        define("v.h", value)
        key = cli_json("build", "k.cu", "-o", "k.ptx")["key"]
        assert cli("show", key, "-o", "-").stdout == Path("k.ptx").read_text()


def test_prune_refuses_a_prefix_of_several_keys():
    keys = [ptxcache.compile_source(kernel(value), output="ptx").key[0] for value in range(17)]
    assert "keys start with" in cli_json("prune", max(keys, key=keys.count), status=1)["error"]
    assert len(entry_files()) == 17


def test_a_wrong_variable():
    assert "not a directory" in cli("verify", PTXCACHE_DIR=write("file", ""), status=1).stderr
    assert "PTXCACHE_MAX_SIZE must be" in cli("stats", PTXCACHE_MAX_SIZE="big", status=2).stderr


@pytest.mark.whole_headers
def test_doctor():
    found = {item["what"]: item for item in cli_json("doctor")}
    assert found["compiling"]["status"] == found["cache"]["status"] == "ok"
    assert all(item["cure"] for item in found.values() if item["status"] != "ok")
    assert "Set PTXCACHE_DIR" in cli("doctor", PTXCACHE_DIR="/proc/nope", status=1).stdout


@needs("nvcc", "nvrtc")
def test_doctor_compiles_with_each_compiler_and_adapter():
    broken = nvcc_wrapper("bin", before="echo cuda_runtime.h: No such file; exit 1")
    findings = [(item["what"], item["status"]) for item in cli_json("doctor", PATH=broken, status=1)]
    assert {("compiling", "problem"), ("compiling", "ok")} <= set(findings)
    assert ("cupy adapter", "ok") in findings or not importlib.util.find_spec("cupy")


def test_it_works_with_no_compiler_gpu_or_pycuda(filled):
    bare = bare_python("bare")
    command = [bare.pop("interpreter"), "-m", "ptxcache"]
    for arguments in (["list"], ["show", filled[0].key], ["stats"], ["explain"], ["verify"], ["prune"], ["--help"]):
        assert execute([*command, *arguments], **bare).stdout
    assert "cuda-toolkit[nvrtc" in execute([*command, "doctor"], status=1, **bare).stdout


def test_run_is_python_with_the_same_arguments_status_and_main():
    program = write(
        "app/prog.py", "import sys; print(__name__, sys.argv, sys.path[0], sys.modules.get('hidden')); sys.exit(7)"
    )
    write("site/sitecustomize.py", "import sys; sys.modules['hidden'] = 'ran'")
    path = os.pathsep.join([os.path.abspath("site"), *sys.path])
    for arguments in ([program, "--record", "-m", "a b"], ["-m", "app.prog", "--help"]):
        ours = cli("run", *arguments, status=7, PYTHONPATH=path).stdout
        assert ours == execute([sys.executable, *arguments], status=7, PYTHONPATH=path).stdout and "ran" in ours


def test_lazy_names():
    code = "import sys; print('ptxcache.warming' in sys.modules, callable(ptxcache.warm), ptxcache.pycuda.__name__)"
    assert python(code).stdout.split() == ["False", "True", "ptxcache.pycuda"]
