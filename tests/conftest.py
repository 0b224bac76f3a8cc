import os
import shutil
import sys

import pytest

sys.path.insert(0, os.path.dirname(__file__))
pytest.register_assert_rewrite("support")

from servers import nginx, no_remembered_servers, s3, seaweed, tls_nginx  # noqa: E402, F401
from support import has_tool, python, tool, why_no_gpu, write  # noqa: E402

import ptxcache  # noqa: E402
from ptxcache.base import log  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "lean_headers: its kernels call no library, so nvcc can skip most of its headers"
    )
    config.addinivalue_line("markers", "whole_headers: an exception in a file that has lean_headers")


@pytest.fixture(scope="session")
def lean_path(tmp_path_factory):
    """PATH with a script in front that runs the real nvcc with some of its headers' include guards defined.

    nvcc spends three fifths of a small compile on the maths, C library and texture headers that it includes unasked.
    NVCC_APPEND_FLAGS would not do: ptxcache hands that to NVRTC too, whose built-in header has the same guards.
    """
    if not has_tool("nvcc"):
        return os.environ["PATH"]
    guards = ["COMMON_FUNCTIONS_H", "DEVICE_FUNCTIONS_HPP", "SM_32_INTRINSICS_H"]
    guards += ["TEXTURE_INDIRECT_FUNCTIONS_H", "SURFACE_INDIRECT_FUNCTIONS_H"]
    defines = ",".join(f"-D__{guard}__" for guard in guards)
    folder = tmp_path_factory.mktemp("lean")
    write(folder / "nvcc", f'#!/bin/sh\nexec "{tool("nvcc").path}" -Xcompiler={defines} "$@"\n').chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.fixture(scope="session")
def probed(tmp_path_factory, lean_path):
    """A cache that knows the toolchain, has the native hooks, and has no entry. Those take longer than most tests."""
    folder = tmp_path_factory.mktemp("probed")
    code = """
        import contextlib
        from ptxcache.base import native
        for backend in ("nvcc", "nvrtc"):
            ptxcache.toolchain.discovery.find_tool(backend, ptxcache.api.cache.lookup_of(ptxcache.Cache()).store.memo)
        with contextlib.suppress(native.CannotBuild):
            native.native_library("catch")
        """
    for path in (os.environ["PATH"], lean_path):
        python(code, PTXCACHE_DIR=folder, PATH=path)
    return folder


@pytest.fixture
def new_cache(probed):
    """Makes another machine's cache directory, which starts as this test's own did."""
    return lambda folder: shutil.copytree(probed, folder)


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch, probed, lean_path):
    """Each test has its own cache and working directory, and none of the user's settings."""
    if not request.node.get_closest_marker("empty_cache"):
        shutil.copytree(probed, tmp_path / "cache")
    for name in list(os.environ):
        ours = name.startswith(("PTXCACHE_", "PYCUDA_", "NVCC_", "AWS_", "AZURE_", "GOOGLE_")) and not name.startswith(
            "PTXCACHE_TEST_"
        )
        if ours or name in ("CPATH", "CPLUS_INCLUDE_PATH") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PTXCACHE_DIR", str(tmp_path / "cache"))
    marker = request.node.get_closest_marker("gpu")
    if not marker:
        monkeypatch.setenv("PTXCACHE_ARCH", "sm_90")
    elif reason := why_no_gpu(*marker.args):
        pytest.skip(reason)
    if request.node.get_closest_marker("any_compiler") and has_tool("nvrtc"):
        monkeypatch.setenv("PTXCACHE_BACKEND", "nvrtc")
    if request.node.get_closest_marker("lean_headers") and not request.node.get_closest_marker("whole_headers"):
        monkeypatch.setenv("PATH", lean_path)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    log.forget_warnings()


@pytest.fixture(params=["nvrtc", "nvcc"])
def backend(request, monkeypatch):
    if not has_tool(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv("PTXCACHE_BACKEND", request.param)
    return request.param


@pytest.fixture
def cache():
    return ptxcache.Cache()


@pytest.fixture
def cu12_python():
    return os.environ.get("PTXCACHE_TEST_CU12") or pytest.skip("scripts/test sets up the CUDA 12 environment")


@pytest.fixture
def warnings_of(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
