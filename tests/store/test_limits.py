"""The size limit, and work that does not grow with the cache."""

import os
import time
from pathlib import Path

import pytest
from support import all_files, compiled, entry_files, kernel, store_of, write

import ptxcache
from ptxcache.api.cache import lookup_of
from ptxcache.store.entry import Entry
from ptxcache.store.journal import totals

pytestmark = pytest.mark.any_compiler


def fill(cache, count, start=0):
    """Copies of one real entry under other keys."""
    model = Entry.decode(entry_files(cache.directory)[0].read_bytes())
    for index in range(start, start + count):
        model.record["key"] = ptxcache.base.keys.digest(b"%d" % index)
        lookup_of(cache).keep(model)


def test_the_least_recently_used_go_first():
    cache = ptxcache.Cache(max_size="40K")  # five small entries
    for value in range(100, 112):
        compiled(kernel(value), cache=cache)
        time.sleep(0.02)
        assert compiled(kernel(100), cache=cache) == (100, True)
        assert cache.stats().size <= 40 << 10
    assert compiled(kernel(111), cache=cache) == (111, True)
    assert compiled(kernel(101), cache=cache) == (101, False)
    assert cache.stats().miss_reasons["evicted"] == 1
    assert all(any(folder.iterdir()) for folder in Path(cache.directory).glob("*/entries/*/*"))


def test_an_entry_larger_than_the_limit_evicts_nothing():
    cache = ptxcache.Cache(max_size="10K")
    compiled(kernel(100), cache=cache)
    assert compiled(kernel(200) + f"// {os.urandom(20_000).hex()}", cache=cache) == (200, False)
    assert compiled(kernel(100), cache=cache) == (100, True)
    assert cache.stats().uncached_reasons == {"oversized": 1}


def test_the_limit_holds_when_the_ledger_is_damaged():
    cache = ptxcache.Cache(max_size="100K")
    compiled(kernel(100), cache=cache)
    for round_ in range(5):
        fill(cache, 8, 8 * round_)
        assert cache.stats().size <= 100 << 10
        ledger = Path(store_of(cache).ledger.path)
        ledger.write_bytes(ledger.read_bytes()[:-4] if round_ % 2 else b"")


def test_hits_and_writes_do_not_scan(monkeypatch):
    cache = ptxcache.Cache(max_size="8M")
    compiled(kernel(100), cache=cache)
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(str(path)) or listdir(path))
    fill(cache, 1500)
    assert 1 <= sum(path.endswith("/entries") for path in listed) <= 10  # only when the limit is reached
    compiled(kernel(200), cache=cache)
    listed.clear()
    assert compiled(kernel(200), cache=cache) == (200, True) and len(listed) == 1


def test_the_journals_stay_small_and_keep_their_sums(cache):
    compiled(kernel(100))
    for _ in range(12_000):
        store_of(cache).counts.append("hits 1 saved_ms 10")
    assert os.path.getsize(store_of(cache).counts.path) < 129 << 10
    assert totals(store_of(cache).counts.lines())["hits"] == cache.stats().hits == 12_000


def test_clear_and_prune_remove_only_our_files(tmp_path):
    home = tmp_path / "home"
    cache = ptxcache.Cache(home)
    compiled(kernel(100), cache=cache)
    folders = [home, home / "entries", home / "tmp", *(path for path in home.rglob("*") if path.is_dir())]
    mine = {write(folder / name, "mine") for folder in folders for name in ("thesis.tex", "0123", "x.lock")}
    for path in mine:
        os.utime(path, (0, 0))
    assert cache.prune(older_than=0).entries == 1
    compiled(kernel(100), cache=cache)
    assert cache.verify(repair=True).damaged == {} and cache.clear().entries == 1
    assert set(all_files(home)) == mine
