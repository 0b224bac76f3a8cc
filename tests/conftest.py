import os
import shutil
import sys

import pytest

sys.path.insert(0, os.path.dirname(__file__))
pytest.register_assert_rewrite("support")

from servers import nginx, no_remembered_servers, s3, seaweed, tls_nginx  # noqa: E402, F401
from support import has_tool, python, why_no_gpu  # noqa: E402

import ptxcache  # noqa: E402
from ptxcache.base import log  # noqa: E402


@pytest.fixture(scope="session")
def probed(tmp_path_factory):
    """A cache that knows the toolchain and has no entry. Probing takes longer than most tests do."""
    folder = tmp_path_factory.mktemp("probed")
    code = """
        for backend in ("nvcc", "nvrtc"):
            ptxcache.toolchain.discovery.find_tool(backend, ptxcache.api.cache.lookup_of(ptxcache.Cache()).store.memo)
        """
    python(code, PTXCACHE_DIR=folder)
    return folder


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch, probed):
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
