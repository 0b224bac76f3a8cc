"""The one route, with a job that runs no compiler."""

import os
import threading

import pytest
from support import entry_files

import ptxcache
from ptxcache.api.cache import lookup_of
from ptxcache.base.keys import key_of
from ptxcache.base.miss import Miss, Reason
from ptxcache.jobs.entries import make_entry
from ptxcache.jobs.planned import ToolJob
from ptxcache.store.entry import Entry, candidate_name


class Toy(ToolJob):
    """Its result is its text and the version of its tool."""

    def __init__(self, text="a", version="1.0", size=0, warning=None):
        self.key = key_of(toy=[text])
        self.text = text
        self.version = version
        self.size = size
        self.warning = warning
        self.runs = 0

    def describe(self):
        return {"name": self.text, "arch": "sm_90", "output": "ptx", "source": self.key[:16], "options": []}

    def check(self, entry, context):
        if context.frozen or entry.record["parts"][0]["version"] == self.version:
            return None
        return Miss(Reason.TOOLCHAIN, "another version")

    def run(self, context):
        self.runs += 1
        step = {"tool": "nvcc", "version": self.version, "reads": {}}
        if self.warning:
            step["differences"] = [("meaning", self.warning)]
        data = f"{self.text} {self.version}".encode() + os.urandom(self.size)
        return make_entry(self, "ptx", data, [step], milliseconds=1500, log=self.warning or "")


def fetch(job, **cache):
    entry, hit = lookup_of(ptxcache.Cache(**cache)).fetch(job)
    return entry.data[:5].decode(), hit


def test_a_miss_is_stored_and_counted_and_then_hits(cache):
    assert [fetch(Toy()), fetch(Toy()), fetch(Toy("b"))] == [("a 1.0", False), ("a 1.0", True), ("b 1.0", False)]
    stats = cache.stats()
    assert (stats.entries, stats.hits, stats.misses, stats.seconds_saved) == (2, 1, 2, 1.5)
    assert isinstance(stats, ptxcache.Stats) and isinstance(cache.entries()[0], ptxcache.EntryInfo)


def test_candidates_for_one_key_stand_side_by_side():
    assert [fetch(Toy(version=version))[1] for version in ("1.0", "2.0", "1.0", "2.0")] == [False, False, True, True]
    assert fetch(Toy(version="3.0"), frozen=True) == ("a 2.0", True)


def test_a_frozen_miss_builds_nothing():
    job = Toy()
    with pytest.raises(ptxcache.CacheMissError, match="frozen"):
        fetch(job, frozen=True)
    assert not job.runs


def test_threads_that_ask_at_once_build_once():
    job = Toy()
    threads = [threading.Thread(target=fetch, args=[job]) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert job.runs == 1


def test_a_caller_can_make_the_thing_itself_while_others_wait(cache):
    ours, theirs = Toy(), Toy()
    answer = lookup_of(cache).ask(ours)
    waiting = threading.Thread(target=fetch, args=[theirs])
    with answer.claim():
        waiting.start()
        answer.store(make_entry(ours, "ptx", b"by me", [{"tool": "nvcc", "version": "1.0"}]))
    waiting.join()
    assert not answer.finish()[1]
    assert fetch(Toy()) == ("by me", True) and not ours.runs and not theirs.runs


def test_a_caller_that_gives_up_leaves_the_work_to_the_next(cache):
    answer = lookup_of(cache).ask(Toy())
    with answer.claim():
        assert answer.entry is None
    assert fetch(Toy()) == ("a 1.0", False)


def test_every_damaged_byte_is_noticed_and_the_entry_is_replaced(warnings_of):
    fetch(Toy())
    for at in range(12, entry_files()[0].stat().st_size, 37):
        (file,) = entry_files()
        raw = bytearray(file.read_bytes())
        raw[at] ^= 1
        file.write_bytes(raw)
        assert fetch(Toy()) == ("a 1.0", False)
    assert len(warnings_of()) == 1


def test_a_tiers_entry_is_copied_here():
    fetch(Toy(), directory="tier")
    assert fetch(Toy(), shared=["tier"]) == fetch(Toy()) == ("a 1.0", True)


def test_the_least_recently_used_go_first():
    for text in "abcdefgh":
        fetch(Toy(text, size=40_000), max_size="200K")
        fetch(Toy("a"), max_size="200K")
    assert ptxcache.Cache().stats().size <= 200 << 10
    assert [fetch(Toy(text))[1] for text in "ahb"] == [True, True, False]


def test_a_warning_is_given_on_a_hit_too(warnings_of):
    fetch(Toy(warning="odd"))
    ptxcache.base.log.forget_warnings()
    assert fetch(Toy())[1] and sum("odd" in text for text in warnings_of()) == 2


def test_a_fault_of_ours_in_a_check_is_not_taken_for_a_later_release():
    class Faulty(Toy):
        def check(self, entry, context):
            return len(None)

    fetch(Toy())
    with pytest.raises(TypeError):
        fetch(Faulty())


def test_a_record_of_another_shape_is_a_miss_and_is_left_alone(cache):
    fetch(Toy())
    (file,) = entry_files()
    entry = Entry.decode(file.read_bytes())
    entry.record["parts"] = [["a later release's step"]]
    file.unlink()
    file = file.with_name(candidate_name(1, "0" * 16))
    file.write_bytes(entry.encode())
    assert fetch(Toy()) == ("a 1.0", False)
    assert file.exists() and cache.stats().miss_reasons["format"] == 1


def test_clear_removes_all_that_ptxcache_made(cache):
    from ptxcache.catching.cuda_home import launcher_for

    fetch(Toy())
    assert launcher_for("/bin/true").startswith(cache.directory)
    cache.clear()
    assert os.listdir(cache.directory) == []
