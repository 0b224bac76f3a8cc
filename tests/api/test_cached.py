"""`ptxcache.cached`, which needs no CUDA."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, script, write

import ptxcache


class Maker:
    """Gives other bytes each time."""

    def __init__(self):
        self.calls = 0

    def __call__(self):
        self.calls += 1
        return b"result %d" % self.calls


def test_each_key_is_made_once():
    make = Maker()
    results = [ptxcache.cached(key, make) for key in ("a", "b", "a", b"a", "")]
    assert results == [b"result 1", b"result 2", b"result 1", b"result 1", b"result 3"]


def test_a_files_contents_count_and_its_place_does_not():
    make = Maker()
    write("one/x.txt", "first")
    write("two/x.txt", "first")
    assert ptxcache.cached("k", make, files=["one/x.txt"]) == ptxcache.cached("k", make, files=[Path("two/x.txt")])
    write("one/x.txt", "other")
    assert ptxcache.cached("k", make, files=["one/x.txt"]) == b"result 2"


def test_a_file_that_changes_meanwhile_means_no_store(cache):
    write("x.txt", "first")

    def make():
        write("x.txt", "other")
        return b"of other"

    assert ptxcache.cached("k", make, files=["x.txt"]) == b"of other"
    assert not cache.entries()


def test_what_make_raises_comes_through_and_nothing_is_stored(cache):
    with pytest.raises(ZeroDivisionError):
        ptxcache.cached("k", lambda: 1 / 0)
    assert not cache.entries()
    assert ptxcache.cached("k", lambda: b"") == ptxcache.cached("k", Maker()) == b""


def test_make_may_use_the_cache():
    assert ptxcache.cached("outer", lambda: ptxcache.cached("inner", lambda: b"x") * 2) == b"xx"


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "words"),
    [
        ((1, bytes), {}, TypeError, "key must be"),
        (("k", b"x"), {}, TypeError, "make must be a function"),
        (("k", str), {}, TypeError, "must return bytes"),
        (("k", bytes), {"files": ["missing.txt"]}, FileNotFoundError, "missing.txt"),
        (("k", bytes), {"files": ["."]}, ValueError, "not a regular file"),
    ],
)
def test_bad_arguments(arguments, keywords, error, words):
    with pytest.raises(error, match=words):
        ptxcache.cached(*arguments, **keywords)


def test_four_ranks_make_it_once():
    code = """
        def make():
            with open("made", "a") as log:
                log.write("x")
            return b"shared"
        print(ptxcache.cached("k", make).decode())
        """
    ranks = [subprocess.Popen([sys.executable, "-c", script(code)], stdout=subprocess.PIPE) for _ in range(4)]
    assert [rank.communicate()[0] for rank in ranks] == [b"shared\n"] * 4
    assert Path("made").read_text() == "x"


def test_it_is_listed_and_travels_in_a_bundle_to_a_frozen_cache(cache, monkeypatch):
    ptxcache.cached("k", lambda: b"made here", name="toy")
    assert [entry.name for entry in cache.entries()] == ["toy"]
    cli("export", "toy.zip")
    monkeypatch.setenv("PTXCACHE_DIR", os.path.abspath("elsewhere"))
    monkeypatch.setenv("PTXCACHE_FROZEN", "1")
    with pytest.raises(ptxcache.CacheMissError, match="toy"):
        ptxcache.cached("k", Maker(), name="toy")
    monkeypatch.setenv("PTXCACHE_SHARED", os.path.abspath("toy.zip"))
    assert ptxcache.cached("k", Maker()) == b"made here"


def test_verify_makes_it_again_and_compares(monkeypatch):
    make = Maker()
    ptxcache.cached("steady", lambda: b"same")
    ptxcache.cached("unsteady", make)
    monkeypatch.setenv("PTXCACHE_VERIFY", "1")
    assert ptxcache.cached("steady", lambda: b"same") == b"same"
    with pytest.raises(ptxcache.VerificationError):
        ptxcache.cached("unsteady", make)


def test_make_can_ask_for_its_own_key():
    assert ptxcache.cached("k", lambda: ptxcache.cached("k", lambda: b"inner")) == b"inner"


def test_a_link_that_is_switched_and_switched_back_means_no_store(cache):
    write("a/x.txt", "first")
    write("b/x.txt", "other")
    os.symlink("a", "current")

    def point_at(folder):
        os.symlink(folder, "next")
        os.replace("next", "current")

    def make():
        point_at("b")
        text = Path("current/x.txt").read_bytes()
        point_at("a")
        return text

    assert ptxcache.cached("k", make, files=["current/x.txt"]) == b"other"
    assert not cache.entries()


def test_an_exception_that_cannot_be_changed_comes_through():
    @dataclasses.dataclass(frozen=True)
    class Failed(Exception):
        status: int

    def make():
        raise Failed(3)

    try:
        ptxcache.cached("k", make)
    except Failed as error:
        status = error.status
    assert status == 3


def test_a_set_of_files_has_one_key_in_every_process(cache):
    names = [write(f"{number}.txt", str(number)).name for number in range(8)]
    code = script(f"ptxcache.cached('k', lambda: b'', files=set({names}))")
    for seed in "12":
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert len(cache.entries()) == 1


def test_verification_makes_each_nested_result_once(monkeypatch):
    made = []

    def nested(depth):
        def make():
            made.append(depth)
            return b"".join(map(nested, range(depth))) + b"."

        return ptxcache.cached(f"nested {depth}", make)

    expected = nested(6)
    made.clear()
    monkeypatch.setenv("PTXCACHE_VERIFY", "1")
    assert nested(6) == expected and sorted(made) == list(range(7))
