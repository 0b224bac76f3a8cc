"""An adapter's compile finds the headers that its framework's would."""

import os
from pathlib import Path

import pytest
from judge import nvcc
from support import STORES_VALUE, TOOLKIT_HEADER, cli, compiled, define, kernel, needs, tool, value_in, write

import ptxcache
from ptxcache.adapters.host_compile import HostCompile
from ptxcache.adapters.tvm_family.compiles import compile_cached

pytestmark = pytest.mark.lean_headers


def toolkit_and_mine():
    define("toolkit/v.h", 111)
    define("mine/v.h", 222)
    write("toolkit/cuda_runtime.h", "#include_next <cuda_runtime.h>\n")
    return [f"-I{os.path.abspath(folder)}" for folder in ("toolkit", "mine")]


@needs("nvcc")
def test_the_toolkits_directory_keeps_its_place(backend):
    options = toolkit_and_mine()
    source = "#include <v.h>\n" + STORES_VALUE
    for order in (options, options[::-1], options):
        assert compiled(source, options=order, backend=backend, verbatim=True)[0] == value_in(nvcc(source, *order))
    assert ptxcache.Cache().stats().hits == 1


def test_a_replay_keeps_the_toolkits_place(backend, monkeypatch):
    toolkit = os.path.dirname(
        next(Path(root, "cuda_fp16.h") for root in tool(backend).include_roots if Path(root, "cuda_runtime.h").exists())
    )
    write("mine/math_constants.h", "#error the toolkit comes first")
    keywords = {"options": [f"-I{toolkit}", "-Imine"], "backend": backend, "verbatim": True}
    source = TOOLKIT_HEADER + kernel(100)
    monkeypatch.setenv("PTXCACHE_RECORD", "kernels.jsonl")
    compiled(source, **keywords)
    cli("warm", "kernels.jsonl", PTXCACHE_DIR="elsewhere", PTXCACHE_RECORD=None)
    assert compiled(source, cache=ptxcache.Cache("elsewhere"), **keywords) == (100, True)


@needs("nvrtc")
def test_nvrtc_looks_in_the_working_directory_first():
    def value():
        return compiled('#include "v.h"\n' + STORES_VALUE, options="-Iinc", backend="nvrtc", verbatim=True)

    define("inc/v.h", 100)
    assert [value(), value()] == [(100, False), (100, True)]
    for expected in (200, 300):
        define("v.h", expected)
        assert [value(), value()] == [(expected, False), (expected, True)]
    os.remove("v.h")
    assert value() == (100, True)


@needs("nvrtc")
@pytest.mark.parametrize("link", ["mine", "mine/sub", "mine/sub/v.h"])
def test_an_installed_package_that_links_to_a_checkout_is_the_users_code(link):
    define("checkout/mine/sub/v.h", 100)
    Path("site-packages", link).parent.mkdir(parents=True)
    Path("site-packages", link).symlink_to(Path("checkout", link).absolute())
    keywords = {"options": "-Isite-packages/mine", "backend": "nvrtc", "verbatim": True}
    for value in (100, 100, 200):
        define("checkout/mine/sub/v.h", value)
        assert compiled("#include <sub/v.h>\n" + STORES_VALUE, **keywords)[0] == value


@needs("nvrtc")
def test_a_frozen_tvm_that_asks_for_nvcc_gets_no_entry_of_nvrtcs(monkeypatch):
    ptxcache.compile_source(kernel(1), name="tvm_kernels.cu", backend="nvrtc")
    monkeypatch.setenv("PTXCACHE_FROZEN", "1")
    with pytest.raises(ptxcache.CacheMissError):
        compile_cached(HostCompile("nvcc", kernel(1), ["-arch=sm_90"], "cubin", "tvm_kernels.cu"))
