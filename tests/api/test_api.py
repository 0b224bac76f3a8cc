"""The main job, with no GPU."""

import copy
import shutil
from pathlib import Path

import pytest
from support import (
    KERNELS,
    LIBRARY,
    TOOLKIT_HEADER,
    compiled,
    execute,
    kernel,
    needs,
    python,
    spawn,
    tool,
    value_in,
    write,
)

import ptxcache
from ptxcache.binary.elf import Cubin

pytestmark = pytest.mark.lean_headers

TEMPLATE = """
template <class T> __global__ void fill(T* x) { *x = 1; }
template <class T> __device__ T setting;
namespace ns { __global__ void add(int*) {} __global__ void both(int*) {} __global__ void both(float*) {} }
namespace { __global__ void hidden() {} }
"""
PARENT = "__global__ void child(int* x) { *x = 1; } __global__ void parent(int* x) { child<<<1, 1>>>(x); }"


def test_two_sources_link_into_one_module(backend):
    ptx = [ptxcache.compile_to_ptx(source) for source in (LIBRARY, KERNELS)]
    assert all(b".target sm_90" in text and b"\0" not in text for text in ptx)
    assert b".visible .func" in ptx[0], "an uncalled device function has to survive"
    cold, warm = ptxcache.link_modules(ptx), ptxcache.link_modules([ptx[0].decode(), ptx[1] + b"\0"])
    assert cold.kernels == warm.kernels == ["negate", "scale"]
    assert (cold.hit, warm.hit, cold.arch) == (False, True, "sm_90")
    assert cold.image == warm.image and not Cubin(cold.image).relocatable


@pytest.mark.parametrize("lto", [None, False])
def test_build_inlines_across_modules_unless_told_not_to(backend, lto):
    cold, warm = (ptxcache.build([LIBRARY, KERNELS], lto=lto) for _ in range(2))
    assert (cold.hit, warm.hit, warm.kernels) == (False, True, ["negate", "scale"])
    assert ("_Z5twicef" in Cubin(warm.image).strong_symbols()) == (lto is False)


def test_build_without_lto_reuses_the_three_calls_work():
    linked = ptxcache.link_modules([ptxcache.compile_to_ptx(source) for source in (LIBRARY, KERNELS)])
    built = ptxcache.build([LIBRARY, KERNELS], lto=False)
    assert built.hit and built.image == linked.image


def test_a_relink_assembles_only_the_changed_module(backend, cache):
    ptxcache.build([LIBRARY, KERNELS, kernel(100)], lto=False)
    before = {entry.key for entry in cache.entries()}
    ptxcache.build([LIBRARY, KERNELS, kernel(200)], lto=False)
    assert sorted(e.kind for e in cache.entries() if e.key not in before) == ["assembly", "build", "link", "ptx"]


@pytest.mark.parametrize("kinds", [("ptx", "cubin"), ("ltoir", "ptx"), ("cubin", "ltoir"), ("ltoir", "ltoir")])
def test_every_kind_of_input_links_with_every_other(backend, kinds):
    parts = [
        ptxcache.compile_source(s, output=k, relocatable=True) for s, k in zip((LIBRARY, KERNELS), kinds, strict=True)
    ]
    assert [part.kind for part in parts] == list(kinds)
    if (backend, kinds) == ("nvrtc", ("ltoir", "ptx")) and tool("nvjitlink").release[:2] == (13, 0):
        with pytest.raises(ptxcache.LinkError, match="compile every module the same way"):
            ptxcache.link_modules(parts)
        return
    assert ptxcache.link_modules(parts).kernels == ["negate", "scale"]
    assert ptxcache.link_modules([part.data for part in parts]).hit


@pytest.mark.parametrize("lto", [True, False])
def test_the_device_runtime_links_and_keeps_the_users_kernels(backend, lto):
    assert ptxcache.build([PARENT, LIBRARY], libraries=["cudadevrt"], lto=lto).kernels == ["child", "negate", "parent"]


@pytest.mark.parametrize("sources", [[TEMPLATE], [TEMPLATE, LIBRARY]])
def test_name_expressions_survive_hits_and_saving(backend, sources):
    expressions = {0: ["fill<unsigned>", "&setting<int>", "hidden"]}
    ptxcache.build(sources, name_expressions=expressions).save("saved")
    for module in (ptxcache.build(sources, name_expressions=expressions), ptxcache.load_module("saved")):
        assert module.hit
        assert module._names["fill<unsigned>"] == "_Z4fillIjEvPT_"
        assert module._names["&setting<int>"] in Cubin(module.image).variables()
        assert module._names["hidden"] in Cubin(module.image).kernels()
        assert copy.deepcopy(module)._names == module._names


def test_kernels_are_found_by_symbol_then_expression_then_cpp_name():
    from ptxcache.runtime.module import find_symbol

    module = ptxcache.build(TEMPLATE, name_expressions=["fill<unsigned>", "fill<float>", "hidden"])

    def find(name):
        return find_symbol(name, module._record["kernels"], module._names, "kernel")

    assert find("add") == find("ns::add") == find("::ns::add") == find("_ZN2ns3addEPi") == "_ZN2ns3addEPi"
    assert find("fill<unsigned>") == find("fill< unsigned int >") == "_Z4fillIjEvPT_"
    assert find("ns::both(float *)") == "_ZN2ns4bothEPf"
    assert len({find(name) for name in module.kernels}) == len(module.kernels) == 6
    with pytest.raises(ptxcache.KernelNotFoundError, match=r"ns::both\(float\*\); ns::both\(int\*\)"):
        module.get_function("both")


def test_any_cubin_loads(backend):
    image = ptxcache.build(LIBRARY, arch="sm_90a").image
    module = ptxcache.load_module(image)
    assert (module.kernels, module.arch, module.image) == (["negate"], "sm_90a", image)
    module.save("again")
    assert ptxcache.load_module(Path("again")).image == image


def test_a_warning_comes_back_on_a_hit(backend):
    cold, warm = (ptxcache.compile_source("__global__ void k() { int forgotten; }") for _ in range(2))
    assert "forgotten" in cold.log and warm.hit and warm.log == cold.log


def test_target_spellings_share_one_entry(cache):
    spellings = ["sm_80", "compute_80", 80, "8.0", 8.0, (8, 0)]
    results = [ptxcache.compile_source(LIBRARY, arch=arch) for arch in spellings]
    options = ["-arch=sm_80", "--gpu-architecture compute_80", "-gencode arch=compute_80,code=sm_80"]
    options += ["-gencode=arch=compute_80,code=[sm_80,compute_80]", "-arch=compute_80 -code=sm_80,compute_80"]
    results += [ptxcache.compile_source(LIBRARY, options=option) for option in options]
    assert {result.arch for result in results} == {"sm_80"} and len(cache.entries()) == 1
    assert ptxcache.compile_source(LIBRARY, arch=86, options="-arch=sm_80").arch == "sm_86"


def test_with_no_target_and_no_gpu():
    done = python(
        """
        old = [ptxcache.compile_to_ptx(kernel(v)) for v in (1, 2)][0]
        new = ptxcache.compile_to_ptx('__global__ void j() {}', arch='sm_90a')
        print(ptxcache.link_modules([old]).arch, ptxcache.link_modules([old, new]).arch)
        """,
        PTXCACHE_ARCH=None,
        CUDA_VISIBLE_DEVICES="",
    )
    assert done.stdout.split() == ["sm_75", "sm_90a"]
    assert done.stderr.count("sm_75") == 1


@pytest.mark.empty_cache
def test_the_cache_can_be_bypassed(cache, monkeypatch):
    assert [compiled(kernel(100), cache=False) for _ in range(2)] == [(100, False)] * 2
    monkeypatch.setenv("PTXCACHE_DISABLE", "1")
    assert not ptxcache.build([LIBRARY, KERNELS]).hit
    assert not Path(cache.directory).exists()


def test_the_default_directory_is_platformdirs(monkeypatch, tmp_path):
    import platformdirs

    monkeypatch.delenv("PTXCACHE_DIR")
    for xdg in ("", str(tmp_path)):
        monkeypatch.setenv("XDG_CACHE_HOME", xdg)
        assert ptxcache.Cache().directory == platformdirs.user_cache_dir("ptxcache")


def test_a_warm_process_starts_nothing_and_imports_nothing_heavy(backend):
    write("inc/a.h", TOOLKIT_HEADER)
    code = f"""
        import sys
        started = []
        sys.addaudithook(lambda event, _: started.append(event) if event.startswith(("subprocess", "os.fork", "os.posix_spawn", "fcntl")) else 0)
        sources = ['#include "a.h"' + {LIBRARY!r}, {KERNELS!r}]
        ptxcache.link_modules([ptxcache.compile_to_ptx(s, include_dirs=["inc"]) for s in sources])
        ptxcache.build(sources, include_dirs=["inc"])
        print(bool(started), [name for name in ("filelock", "numpy", "cuda.bindings", "cuda.pathfinder") if name in sys.modules])
        """
    assert python(code).stdout.strip() == "True ['filelock']"
    assert python(code).stdout.strip() == "False []"


def test_sixteen_processes_compile_once(backend):
    code = "print(flush=True); input(); print(ptxcache.compile_source(kernel(123)).hit)"
    processes = [spawn(code) for _ in range(16)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    assert sorted(process.communicate()[0].strip() for process in processes) == ["False"] + ["True"] * 15


def test_threads_compile_once():
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: compiled(kernel(100)), range(8))) == [(100, False)] + [(100, True)] * 7


@pytest.mark.parametrize("lto", [True, False])
def test_a_register_limit_reaches_the_link(backend, lto):
    greedy = """__global__ void k(float* x) { float v[60];
        _Pragma("unroll") for (int i = 0; i < 60; ++i) v[i] = ((volatile float*)x)[i];
        _Pragma("unroll") for (int i = 0; i < 60; ++i) ((volatile float*)x)[i] = v[59 - i]; }"""

    def registers(*options):
        return Cubin(ptxcache.build([greedy, LIBRARY], lto=lto, options=options).image).resources()["_Z1kPf"][0]

    assert registers("--maxrregcount=32") <= 32 < registers()


def test_fast_math_reaches_lto(backend):
    divide = "__global__ void k(float* x) { x[0] = x[1] / x[2]; }"
    exact, fast = (ptxcache.build([divide, LIBRARY], options=o).image for o in ("", "--use_fast_math"))
    assert b"slowpath" in exact and b"slowpath" not in fast


def test_debug_builds_link(backend):
    assert b".debug_info" in ptxcache.build([LIBRARY, KERNELS], options="-G").image


@needs("nvcc")
def test_libraries_by_path_and_by_name(backend):
    write("library.cu", LIBRARY)
    execute([tool("nvcc").path, "-lib", "-rdc=true", "-arch=sm_90", "library.cu", "-o", "libtwice.a"])
    ptx = [ptxcache.compile_to_ptx(KERNELS)]
    assert "scale" in ptxcache.link_modules(ptx, libraries=[Path("libtwice.a")]).kernels
    Path("elsewhere").mkdir()
    shutil.move("libtwice.a", "elsewhere")
    assert ptxcache.link_modules(ptx, libraries=["twice"], options="-L elsewhere").hit
    assert "scale" in ptxcache.build(KERNELS, options="-L elsewhere -ltwice").kernels


@pytest.mark.whole_headers
@needs("nvcc", "nvrtc")
def test_auto_takes_host_code():
    host = "#include <vector>\n" + kernel(100) + "int main() { std::vector<int> v(1); k<<<1, 1>>>(v.data()); }"
    assert value_in(ptxcache.compile_to_ptx(host)) == 100


def test_the_cu12_extra(cu12_python):
    done = python(
        f"""
        for _ in range(2):
            linked = ptxcache.link_modules([ptxcache.compile_to_ptx(s) for s in ({LIBRARY!r}, {KERNELS!r})])
            built = ptxcache.build([{LIBRARY!r}, {KERNELS!r}])
            listed = ptxcache.compile_source("#include <cuda_fp16.h>\\n#include <mma.h>\\n#include <cstdint>\\n" + kernel(1))
            print(*linked.kernels, *built.kernels, linked.hit, built.hit, listed.hit)
        print(ptxcache.Cache().stats().uncached_reasons, ptxcache.load_module(built.image).arch)
        """,
        cu12_python,
        PTXCACHE_BACKEND="nvrtc",
        PYTHONPATH=None,
    )
    names = "negate scale negate scale"
    assert done.stdout.splitlines() == [
        f"{names} False False False",
        f"{names} True True True",
        "{} sm_90",
    ]
