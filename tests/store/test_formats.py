"""Files that each released format version wrote still open. Never change those in tests/formats; add a folder."""

import json
import shutil
import tarfile
import zlib
from pathlib import Path

import pytest
from support import REPOSITORY, cli, cli_json, entry_files, python, store_of

import ptxcache
from ptxcache.adapters.jits.snapshots import files_in
from ptxcache.binary.elf import Cubin
from ptxcache.jobs.command.second_chance import Pointer
from ptxcache.jobs.files import File, unpacked
from ptxcache.jobs.orders import OrderItemReader
from ptxcache.store.entry import Entry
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


@pytest.fixture
def tier():
    """Has a caught gcc command with its text's digest, a folder's snapshot, one call of `cached`, and a revoked one."""
    if not Path("tier.tar.gz").exists():
        pytest.skip("this release had none of these kinds")
    shutil.unpack_archive("tier.tar.gz", filter="data")
    return "more"


def results_in(tier, kind):
    entries = [Entry.decode(path.read_bytes()) for path in entry_files(tier) if path.stat().st_size > 100]
    return [entry for entry in entries if entry.record["request"]["output"] == kind]


def test_any_bytes_and_a_revocation(tier, monkeypatch):
    assert cli_json("verify", "--from", tier) == {"checked": 6, "damaged": {}, "repaired": 0}
    monkeypatch.setenv("PTXCACHE_SHARED", tier)
    assert ptxcache.cached("kept", lambda: b"made again") == b"result"
    assert ptxcache.cached("bad", lambda: b"made again") == b"made again"
    python("ptxcache.cached('bad', lambda: b'wrong', name='bad')", PTXCACHE_DIR="sick", PTXCACHE_SHARED=None)
    assert cli_json("push", tier, PTXCACHE_DIR="sick")["pushed"] == 0


def test_a_compressed_command_and_its_text(tier):
    (command,), (text,) = results_in(tier, "object"), results_in(tier, "text")
    assert "f" in Cubin(command.data).strong_symbols()
    assert any(rule.startswith(b"a.o: a.c") for rule in command.outputs().values())
    pointer = json.loads(zlib.decompress(text.data))
    assert pointer.keys() == Pointer.__required_keys__ and pointer["identity"] == command.identity()


def test_a_folders_snapshot(tier):
    entries = results_in(tier, "files")
    (part,) = [entry for entry in entries if entry.data.startswith(b"PK")]
    assert unpacked(part) == {"kernel": File(b"built\n")}
    snapshots = [json.loads(entry.data) for entry in entries if entry is not part]
    assert snapshots and all(list(files_in(snapshot)) == ["kernel"] for snapshot in snapshots)
