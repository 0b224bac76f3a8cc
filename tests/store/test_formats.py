"""Files that each released format version wrote still open. Never change those in tests/formats; add a folder."""

import shutil
import tarfile
from pathlib import Path

import pytest
from support import REPOSITORY, cli, store_of

import ptxcache
from ptxcache.jobs.orders import OrderItemReader
from ptxcache.store.orders import keys_in_next_file, newest_entry, stored_orders


@pytest.fixture(autouse=True, params=sorted((REPOSITORY / "tests/formats").iterdir()), ids=lambda path: path.name)
def released(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def assert_serves_the_application(**where):
    common = {"options": "-O3 -DN=1", "cache": ptxcache.Cache(frozen=True, **where)}
    sources = [Path("library.cu"), Path("kernel.cu")]
    assert ptxcache.build(sources, name_expressions={1: ["fill<int>"]}, **common).kernels == ["fill<int>"]
    assert ptxcache.link_modules([ptxcache.compile_to_ptx(s, **common) for s in sources], cache=common["cache"]).hit


def test_a_cache_directory():
    with tarfile.open("cache.tar.gz") as archive:
        archive.extractall(filter="data")
    assert_serves_the_application(directory="cache")
    assert ptxcache.Cache("cache").verify().damaged == {} and ptxcache.Cache("cache").stats().misses == 8


def test_a_bundle():
    assert_serves_the_application(directory="elsewhere", shared="bundle.zip")
    cli("import", "bundle.zip")
    assert_serves_the_application()


@pytest.mark.lean_headers
@pytest.mark.parametrize("file", ["manifest.toml", "recording.jsonl"])
def test_what_warming_reads(file):
    assert ptxcache.warm(file).ok
    assert_serves_the_application()


def test_a_saved_module():
    module = ptxcache.load_module("saved.module")
    assert (module.kernels, module.arch, module._names) == (["fill<int>"], "sm_90", {"fill<int>": "_Z4fillIiEvPT_"})


def test_a_signed_bundle():
    pytest.importorskip("cryptography")
    if not Path("public.key").exists():
        pytest.skip("this release signed nothing")
    assert_serves_the_application(shared="bundle.zip", trusted_keys=Path("public.key").read_text().strip())


def test_a_recordings_kernel_file():
    if not Path("text.jsonl").exists():
        pytest.skip("this release noted no file")
    Path("text.cu").write_text("__global__ void edited() {}\n")
    assert ptxcache.warm("text.jsonl").ok
    assert [entry.kernels for entry in ptxcache.Cache().entries()] == [["edited"]]


def test_an_order():
    if not Path("order.next").exists():
        pytest.skip("this release kept no order")
    with tarfile.open("cache.tar.gz") as archive:
        archive.extractall(filter="data")
    store = store_of(ptxcache.Cache("cache"))
    (order,) = stored_orders(store)
    reader = OrderItemReader(store, order[0], order[0])
    jobs = [reader.job_of(step, lambda key: newest_entry(store, key)) for step in order]
    assert [job.key for job in jobs] == [step["key"] for step in order]
    assert keys_in_next_file(Path("order.next").read_bytes()) == [step["key"] for step in order[1:]]
