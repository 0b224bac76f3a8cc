"""A precompiled header is invisible: the same code and the same log as without, or it is not used."""

import json
import os
import random
from pathlib import Path

import pytest
from support import compiled, define, kernel, needs, python, tool, value_in, write

import ptxcache
from ptxcache.toolchain.workers import layout, pool

pytestmark = needs("nvrtc")
HEADERS = {
    "plain.h": "#pragma once\ntemplate <class T> __device__ T twice(T x) { return x + x; }\n#define FROM_HEADER __LINE__",
    "private.h": "#pragma once\nnamespace { __device__ int hidden = 3; }\nstatic __device__ int counter;\n__global__ void bump() { counter += hidden; }",
    "packs.h": "#pragma pack(1)",
    "warns.h": "#warning from a header",
    "quiet.h": "#pragma nv_diag_suppress 177",
    "base.h": "#pragma once\n__device__ char base[] = __BASE_FILE__;",
    "pushes.h": '#define KEPT 1\n#pragma push_macro("KEPT")\n#undef KEPT\n#define KEPT 2',
}
LINES = [f'#include "{name}"' for name in HEADERS] + ['#include "plain.h"', '#include "private.h"'] * 3
LINES += ["#include <cuda_fp16.h>", "#include <stdint.h>", "#pragma pack(2)", "#warning hello", "", "/* two\nlines */"]
LINES += ["#define TWICE 1", "#if __LINE__ > 2\n#define LATE\n#endif", "#ifndef GUARD\n#include <float.h>\n#endif"]
BODY = """
struct R { char c; float f; };
#pragma pop_macro("KEPT")
#define TWICE 2
#ifndef KEPT
#define KEPT 0
#endif
#ifdef LATE
__device__ int late;
#endif
__global__ void k(int* p) { int idle; *p = sizeof(R) + __LINE__ + KEPT + %d; }"""
BUILD_ALL = """
import hashlib, json, sys
for keywords in json.load(open("cases.json")):
    made = ptxcache.compile_source(backend="nvrtc", include_dirs=["inc"], **keywords)
    print(json.dumps([hashlib.sha256(made.data).hexdigest(), made.log]))
"""


def stored():
    return sorted(Path(os.environ["PTXCACHE_DIR"]).glob("*/pch/*"))


@pytest.fixture
def fixed_layout():
    was_randomised = layout.set_randomisation(False)
    refused = layout.set_randomisation(was_randomised)
    if refused or tool("nvrtc").release < (12, 8):
        pytest.skip("needs NVRTC 12.8, and a system that lets a process turn address randomisation off")


def test_random_openings_give_the_plain_compiles_code_and_log(fixed_layout):
    for name, text in HEADERS.items():
        write(f"inc/{name}", text)
    chance = random.Random(12)
    openings = [
        ("\n".join(chance.sample(LINES, chance.randrange(1, 4))), chance.choice(["", "", "-lineinfo", "-G"]))
        for _ in range(24)
    ]
    for round_ in range(3):  # the second makes each header, and the third is another process that uses it
        cases = [
            {
                "source": "\n" * (round_ * (index % 5 == 0)) + text + BODY % round_,
                "options": options,
                "name": f"n{round_ * (index % 3 == 0)}.cu",
                "output": ["ptx", "cubin"][index % 2],
            }
            for index, (text, options) in enumerate(openings)
        ]
        write("cases.json", json.dumps(cases))
        through_pch = python(BUILD_ALL).stdout.splitlines()
    assert len(stored()) >= 5
    # A new process for the judge, in which no opening comes twice.
    code = "import ptxcache.api.cache as p; p.NO_CACHE.context.plain = True\n" + BUILD_ALL
    plain = python(code, PTXCACHE_DISABLE=1).stdout.splitlines()
    assert [case for case, a, b in zip(cases, through_pch, plain, strict=True) if a != b] == []


PACKS = {
    "a macro of the source": ('#define BEGIN _Pragma("pack(1)")\n', [], "BEGIN"),
    "a macro of the options": ("", [r"-DBEGIN=_Pragma(\"pack(1)\")"], "BEGIN"),
    "a digraph": ("", [], "%:pragma pack(1)"),
    "pasted": ("", [], '#define JOIN(a, b) a##b\nJOIN(_Pra, gma)("pack(1)")'),
    "a macro of CCCL's": ("#include <cuda/std/version>\n", [], "_CCCL_PRAGMA(pack(1))"),
    "on two lines": ("", [], "#pra\\\ngma pack(1)"),
    "with a comment": ("", [], "#/**/pragma pack(1)"),
}


@pytest.mark.parametrize("spelling", PACKS)
def test_no_pragma_is_lost(fixed_layout, spelling):
    opening, options, header = PACKS[spelling]
    write("inc/begin.h", header + "\n")
    write("inc/cub/config.cuh", "")
    for n in (100, 200, 300):
        source = opening + '#include "begin.h"\nstruct S { char c; int i; };\n' + kernel(f"{n} + sizeof(S)")
        assert compiled(source, options=options, include_dirs=["inc"], backend="nvrtc")[0] == n + 5


def test_one_is_made_only_when_its_opening_comes_with_another_body(fixed_layout, cache):
    source = "#include <cuda_fp16.h>\n" + kernel("N")
    for n in (100, 200, 300):
        compiled(source, options=f"-DN={n}", backend="nvrtc")
    cache.prune(arch="sm_90")
    assert compiled(source, options="-DN=100", backend="nvrtc") == (100, False) and not stored()
    compiled(source + "// edited", options="-DN=100", backend="nvrtc")
    assert len(stored()) == 1
    cache.prune(older_than=3600)
    assert len(stored()) == 1
    cache.prune(older_than=0)
    assert not stored()


def test_adapters_get_one_only_on_request(fixed_layout, monkeypatch):
    for count in (0, 1):
        for n in (100, 200):
            compiled("#include <cuda_fp16.h>\n" + kernel(n + count), backend="nvrtc", verbatim=True)
        assert len(stored()) == count
        monkeypatch.setenv("PTXCACHE_STORE_PCH", "1")


def test_nobody_waits_for_another_maker(pch, cache):
    from ptxcache.store.locks import locked

    pch.unlink()
    with locked(f"{pch.parent.parent}/locks/{pch.stem * 2}"):
        assert in_a_new_worker(3) == 103 and not stored()


def variant(n):
    return '#include <cuda_fp16.h>\n#include "v.h"\n' + kernel(f"VALUE + {n}")


def in_a_new_worker(n, **keywords):
    pool.shutdown()
    return compiled(variant(n), include_dirs=["inc"], backend="nvrtc", **keywords)[0]


@pytest.fixture
def pch(fixed_layout):
    define("inc/v.h", 100)
    assert [in_a_new_worker(n) for n in (1, 2)] == [101, 102]
    (path,) = stored()
    return path


def test_another_process_uses_it(pch):
    os.utime(pch, (0, 0))
    assert in_a_new_worker(3) == 103 and stored() == [pch] and pch.stat().st_mtime > 0
    assert ptxcache.Cache().stats().size > pch.stat().st_size
    ptxcache.Cache().clear()
    assert not stored()


def test_a_stale_one(pch):
    define("inc/v.h", 200)
    assert [in_a_new_worker(n) for n in (3, 4, 5)] == [203, 204, 205]


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_damaged_one(pch, damage):
    data = pch.read_bytes()
    at = data.rindex(b"100")
    pch.write_bytes(data[: len(data) // 2] if damage == "truncated" else data[:at] + b"3" + data[at + 1 :])
    assert compiled(variant(3), include_dirs=["inc"], backend="nvrtc")[0] == 103, "in the worker that has used it"
    assert in_a_new_worker(4) == 104


def test_one_that_is_evicted_in_use(pch):
    import threading

    done = threading.Event()
    aside = pch.with_name("aside")

    def evict_again_and_again():
        while not done.wait(0.003):
            try:
                os.link(aside, pch)
            except FileExistsError:
                pch.unlink(missing_ok=True)

    os.link(pch, aside)
    thread = threading.Thread(target=evict_again_and_again)
    thread.start()
    try:
        assert [compiled(variant(n), include_dirs=["inc"], backend="nvrtc")[0] for n in range(3, 9)] == list(
            range(103, 109)
        )
    finally:
        done.set()
        thread.join()


def test_one_from_another_nvrtc(pch, cu12_python):
    source = variant("%d + __CUDACC_VER_MAJOR__")
    code = f"for n in (0, 1, 2): ptx = ptxcache.compile_to_ptx({source!r} % n, include_dirs=['inc'], backend='nvrtc')\nprint(ptx.decode())"
    assert value_in(python(code, cu12_python, PYTHONPATH=None).stdout.encode()) == 114
    (theirs,) = set(stored()) - {pch}
    theirs.replace(pch)
    assert in_a_new_worker(3) == 103


def test_they_keep_to_their_share_and_can_be_turned_off(fixed_layout, monkeypatch):
    define("inc/v.h", 100)
    assert [in_a_new_worker(n, cache=ptxcache.Cache(max_size="4M")) for n in (1, 2, 3)] == [101, 102, 103]
    assert not stored() and ptxcache.Cache().stats().entries == 3
    monkeypatch.setenv("PTXCACHE_STORE_PCH", "0")
    assert [in_a_new_worker(n, options="-DOTHER") for n in (1, 2, 3)] == [101, 102, 103] and not stored()


def test_a_stored_one_serves_where_randomisation_cannot_be_turned_off():
    code = """
        from ptxcache.toolchain.workers import layout
        layout.set_randomisation = lambda on: True  # as in a container that refuses
        print(ptxcache.compile_to_ptx("#include <cuda_fp16.h>\\n" + kernel(%d), backend="nvrtc", cache=%s).decode())
    """
    results = [python(code % (value, "None")).stdout for value in (1, 2, 3)]
    assert len(stored()) == 1, "it is made at second sight, and one that NVRTC refuses is deleted"
    assert results[2] == python(code % (3, "False")).stdout


def test_cubs_is_stored_by_the_second_process_and_passes_verification(fixed_layout):
    source = "#include <cub/block/block_reduce.cuh>\n__global__ void k(int* x) { using R = cub::BlockReduce<int, 64>; __shared__ R::TempStorage s; *x = R(s).Sum(*x) + %d; }"
    code = "print(ptxcache.compile_source({!r}, backend='nvrtc').hit)"
    assert [python(code.format(source % n)).stdout for n in (1, 2)] == ["False\n"] * 2 and len(stored()) == 1
    assert python(code.format(source % 2), PTXCACHE_VERIFY=1).stdout == "True\n"
    assert {entry.toolchain.split()[0] for entry in ptxcache.Cache().entries()} == {"NVRTC"}


def test_a_heap_that_is_too_small_is_made_as_large_as_nvrtc_asks(tmp_path):
    from ptxcache.api.arguments import SharedArguments
    from ptxcache.base.config import settings
    from ptxcache.binary.kinds import Kind
    from ptxcache.request.choice import Choice

    define("inc/v.h", 100)
    arguments = SharedArguments(settings(), include_dirs=["inc"], choice=Choice.NVRTC)
    request = arguments.request(variant(1), "kernel.cu", Kind.PTX)
    code = f"""
        import ctypes, glob
        from ptxcache.watching.trace import Trace
        from ptxcache.request.compile import CompileRequest
        from ptxcache.toolchain.nvrtc import arguments, precompiled, preprocessed
        from ptxcache.toolchain.backend import Workspace
        from ptxcache.toolchain.tools import Tool
        tool, request = Tool({tool("nvrtc").fields!r}), CompileRequest.from_fields({json.loads(json.dumps(request.fields()))!r}, {request.source!r})
        libraries = [ctypes.CDLL(path) for path in tool.fields["libraries"]]
        precompiled._FIRST_HEAP_SIZE = 1 << 20
        workspace = Workspace(tool, {str(tmp_path)!r}, Trace({str(tmp_path / "job")!r}), {{"directory": None, "max_size": 0}})
        words = arguments.arguments_for(request, tool, arguments.Dialect.NVCC)
        edits = [request.replace(source=request.source + b' ' * n) for n in range(3)]
        nvidias = preprocessed.NvidiasFiles(tool, request.search)
        print([precompiled.Plan(edit, workspace, words, nvidias).compile() and bool(glob.glob(workspace.scratch + '/pch/*')) for edit in edits])
        """
    assert python(code).stdout == "[False, True, True]\n"
