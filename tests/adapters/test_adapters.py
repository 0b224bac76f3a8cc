"""The parts of the drop-in and of `install` that need no GPU and no framework."""

import inspect
import os
import shutil
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import (
    NO_NVCC,
    STORES_VALUE,
    cli,
    define,
    entry_files,
    kernel,
    needs,
    nvcc_wrapper,
    python,
    value_in,
    write,
)

import ptxcache
from ptxcache.adapters.host_compile import HostCompile, cached
from ptxcache.adapters.patches import Patches
from ptxcache.pycuda import compile as compile_


def test_the_extern_c_wrapper_and_the_targets(backend):
    assert b".entry k(" in compile_(kernel(100), target="ptx")
    assert b".entry _Z1kPi(" in compile_(kernel(100), target="ptx", no_extern_c=True)
    assert ptxcache.load_module(compile_(kernel(100), arch="compute_80", code="sm_86")).arch == "sm_86"
    with pytest.raises(AssertionError):
        compile_(kernel(100), target="sass")


@needs("nvcc")
def test_a_fatbin_and_a_named_nvcc():
    assert compile_(kernel(1), target="fatbin", arch="compute_80", code="sm_80,sm_86").startswith(b"\x50\xed\x55\xba")
    nvcc_wrapper("bin", flags="-DVALUE=321")
    assert value_in(compile_(STORES_VALUE, nvcc="bin/nvcc", target="ptx")) == 321


def test_a_header_given_by_include_is_not_stale(backend):
    for value in (100, 200):
        assert value_in(compile_(STORES_VALUE, options=["-include", str(define("v.h", value))], target="ptx")) == value


def test_pycudas_variables(monkeypatch):
    monkeypatch.delitem(sys.modules, "pycuda.compiler", raising=False)
    monkeypatch.setenv("PYCUDA_DEFAULT_NVCC_FLAGS", "-DVALUE=123")
    assert value_in(compile_(STORES_VALUE, target="ptx", cache_dir=False)) == 123 and not entry_files()
    monkeypatch.setenv("PYCUDA_CACHE_DIR", "from-variable")
    compile_(STORES_VALUE), compile_(STORES_VALUE, cache_dir="from-argument")
    monkeypatch.setenv("PYCUDA_DISABLE_CACHE", "")
    compile_(kernel(5), cache_dir="from-argument")
    assert [len(entry_files(place)) for place in (None, "from-variable", "from-argument")] == [0, 1, 1]


def test_a_compile_warns_and_keeps_its_files_but_a_hit_is_silent(capsys):

    source = "__global__ void k() { int unused; }"
    with pytest.warns(UserWarning, match="(?s)compiler succeeded, but said the following.*unused") as caught:
        image = compile_(source, keep=True)
    assert caught[0].filename == __file__
    kept = Path(capsys.readouterr().out.split()[-1])
    assert (kept / "kernel.cubin").read_bytes() == image
    shutil.rmtree(kept)
    with warnings.catch_warnings(action="error"):
        assert compile_(source, keep=True) == image


@needs("nvrtc")
def test_with_no_nvcc_the_drop_in_needs_nvrtc_to_be_named():
    code = "print(ptxcache.pycuda.compile('#include <stdio.h>\\n' + kernel('INT_MAX'))[:4])"
    assert "PTXCACHE_BACKEND=nvrtc" in python(code, status=1, **NO_NVCC).stderr
    assert "ELF" in python(code, PTXCACHE_BACKEND="nvrtc", **NO_NVCC).stdout


def test_signatures_match_pycudas():
    theirs = pytest.importorskip("pycuda.compiler")
    methods = [f"DynamicModule.{name}" for name in ("add_source", "add_data", "add_file", "add_stdlib", "link")]
    for name in (*ptxcache.pycuda.__all__, *methods):
        signatures = [inspect.signature(eval(name, vars(module))) for module in (theirs, ptxcache.pycuda)]
        one, other = ([(p.name, p.default) for p in s.parameters.values()] for s in signatures)
        assert one == other


def distribution(name, version, entry_points=""):
    write(f"site/{name}-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    write(f"site/{name}-{version}.dist-info/entry_points.txt", entry_points)
    return os.pathsep.join([os.path.abspath("site"), *sys.path])


def test_another_package_adds_an_adapter():
    write("site/theirs.py", "def install(): print('in')\ndef uninstall(): print('out')")
    path = distribution("theirs", "1.0", "[ptxcache.adapters]\nmylang = theirs\n")
    code = "print(ptxcache.install('mylang'), ptxcache.install('mylang')); ptxcache.uninstall()"
    assert python(code, PYTHONPATH=path).stdout.split() == ["in", "True", "True", "out"]
    assert ", mylang" in python("ptxcache.install('nonesuch')", PYTHONPATH=path, status=1).stderr


@pytest.mark.parametrize(
    ("name", "package"), [("tilelang", "tilelang"), ("tvm", "tvm"), ("tirx", "tvm_tirx"), ("cupy", "cupy")]
)
def test_a_release_without_the_hooks_warns_and_is_left_alone(name, package):
    write(f"site/{package}/__init__.py", "")
    done = python(f"print(ptxcache.install({name!r}))", PYTHONPATH="site")
    assert done.stdout == "False\n" and "is left alone: this release has no" in done.stderr


@pytest.fixture
def host():
    """A framework with one function, and the calls that it has had."""
    calls = []

    def compile_(source):
        calls.append(source)
        if source == "wrong":
            raise SyntaxError(source)
        return source.upper()

    return SimpleNamespace(compile=compile_, calls=calls, patches=Patches("toy"))


def test_a_stand_in_that_fails_steps_aside_with_one_warning(host, warnings_of):
    host.patches.wrap(host, "compile", lambda theirs, source: source.no_such_method())
    assert [host.compile("a"), host.compile("b")] == ["A", "B"]
    assert len(warnings_of()) == 1 and "no_such_method" in warnings_of()[0]


def test_the_hosts_own_error_does_not_turn_the_adapter_off(host, warnings_of):
    host.patches.wrap(host, "compile", lambda theirs, source: theirs(source) + "!")
    with pytest.raises(SyntaxError):
        host.compile("wrong")
    assert host.compile("a") == "A!" and not warnings_of()


def test_a_verdict_or_a_frozen_miss_is_not_tried_again(host, backend, monkeypatch):
    def through_the_cache(theirs, source):
        try:
            return cached(HostCompile(backend, source, ["-arch=sm_90"], "cubin", "k.cu")) or theirs(source)
        except ptxcache.CacheMissError as error:
            raise RuntimeError(str(error)) from None  # as TVM's FFI does

    host.patches.wrap(host, "compile", through_the_cache)
    with pytest.raises(SyntaxError):
        host.compile("wrong")
    monkeypatch.setenv("PTXCACHE_FROZEN", "1")
    with pytest.raises(RuntimeError, match="frozen"):
        host.compile(kernel(1))
    assert host.calls == ["wrong"]


def test_a_release_that_fails_the_install_does_not_fail_the_import():
    write("site/torch/__init__.py", "class version: hip = None")
    write("site/torch/utils/cpp_extension.py", "")
    program = write("app.py", "import torch.utils.cpp_extension; print('ran')")
    done = cli("run", "--with", "torch", program, PYTHONPATH="site")
    assert done.stdout == "ran\n" and done.stderr.count("\n") == 1 and "steps aside" in done.stderr


def test_a_kernel_that_only_the_host_can_compile_is_reported(host, backend, warnings_of):
    call = HostCompile(backend, "#include <curand_only_the_host_has.h>", ["-arch=sm_90"], "cubin", "k.cu")
    host.patches.wrap(host, "compile", lambda theirs, source: cached(call) or theirs(source))
    assert host.compile("a") == "A" and "cuda-toolkit[curand]" in warnings_of()[0]
