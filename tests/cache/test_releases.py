"""Entries of other releases, and PTXCACHE_VERIFY."""

import os
import sys

import pytest
from support import (
    KERNELS,
    LIBRARY,
    TOOLKIT_HEADER,
    bare_python,
    cli,
    compiled,
    entry_files,
    kernel,
    last_reason,
    needs,
    python,
    release,
    write,
)

import ptxcache
from ptxcache.store.entry import Entry

pytestmark = pytest.mark.lean_headers


def rewrite(path, change):
    entry = Entry.decode(path.read_bytes())
    change(entry)
    path.write_bytes(entry.encode())


def as_first_release(entry):
    for step in entry.record["parts"]:
        del step["recipe"]


def test_the_first_releases_entries_hit_only_where_nothing_can_be_built():
    call = f"print(ptxcache.build({[LIBRARY, KERNELS]!r}).hit)"
    python(call)
    for path in entry_files():
        rewrite(path, as_first_release)
    assert python(call, PTXCACHE_FROZEN=1).stdout == python(call, **bare_python("bare")).stdout == "True\n"
    assert [python(call).stdout for _ in range(2)] == ["False\n", "True\n"]
    assert (
        "recipe" in ptxcache.Cache().stats().miss_reasons
        and "an earlier release of ptxcache built it" in cli("explain").stdout
    )


@pytest.mark.parametrize("tool", ["nvcc", "nvrtc"])
def test_the_last_releases_entries_are_built_again_once(tool):
    last = release("4ef51c4")
    call = f"print(ptxcache.build({[LIBRARY, KERNELS]!r}).hit)"
    python(call, PTXCACHE_BACKEND=tool, **last)
    assert python(call, PTXCACHE_FROZEN=1).stdout == python(call, **bare_python("bare")).stdout == "True\n"
    assert [python(call).stdout for _ in range(2)] == ["False\n", "True\n"]


def test_a_latin_1_file_still_finds_what_the_first_release_built_from_it():
    text = "// Größe\n" + kernel(100)
    compiled(text)  # the key that 0.1.0 gave the file
    path = write("kernel.cu", text.encode("latin-1"))
    assert compiled(path, cache=ptxcache.Cache(frozen=True)) == (100, True)
    assert compiled(path) == (100, False)


@pytest.mark.parametrize("newer", ["format", "recipe", "tool", "record"])
def test_a_later_releases_entry_is_a_miss_and_is_left_alone(newer, cache, warnings_of):
    compiled(kernel(100))
    (path,) = entry_files()
    changes = {
        "recipe": lambda entry: entry.record["parts"][0].update(recipe=99),
        "tool": lambda entry: entry.record["parts"][0].update(tool="clang"),
        "record": lambda entry: entry.record.update(parts={}),
    }
    if newer == "format":
        path.write_bytes(b"PTXCACHE\77\0\0\0" + b"another layout" * 9)
    else:
        rewrite(path, changes[newer])
    path = path.rename(path.with_name(path.name[:13] + "0" * 16))
    assert [compiled(kernel(100)) for _ in range(2)] == [(100, False), (100, True)]
    assert "later release" in last_reason() and cache.verify(repair=True).damaged == {}
    assert path.exists() and not warnings_of() and cache.entries()


def test_verify_passes_every_kind_of_true_hit(backend, monkeypatch):
    private = "static __device__ int n; namespace { __global__ void j() { ++n; } }" + LIBRARY

    def calls():
        parts = [
            ptxcache.compile_source(private, output=kind, options="-lineinfo") for kind in ("ptx", "ltoir", "cubin")
        ]
        return [part.hit for part in (*parts, ptxcache.link_modules(parts[:1]), ptxcache.build([LIBRARY, KERNELS]))]

    calls()
    monkeypatch.setenv("PTXCACHE_VERIFY", "1")
    assert all(calls())


def test_verify_raises_on_other_code(monkeypatch):
    compiled(kernel(100))
    rewrite(entry_files()[0], lambda entry: setattr(entry, "data", entry.data.replace(b", 100;", b", 666;")))
    assert compiled(kernel(100)) == (666, True)
    monkeypatch.setenv("PTXCACHE_VERIFY", "1")
    with pytest.raises(ptxcache.Error, match=r"k in kernel\.cu .* differs from a new build"):
        compiled(kernel(100))


def test_0_2_0_shares_a_cache_and_a_tier_with_this_one():
    pytest.importorskip("cryptography")
    older = release("4ef51c4")
    ptxcache.compile_to_ptx(kernel(100))
    cli("keygen", "team.key", interpreter=sys.executable)
    cli("push", "tier", PTXCACHE_SIGNING_KEY="team.key")
    ours = entry_files() + entry_files("tier")
    code = "print(ptxcache.__version__); [ptxcache.compile_to_ptx(kernel(v)) for v in (100, 200)]"
    for directory in (os.environ["PTXCACHE_DIR"], "other"):
        done = python(code, PTXCACHE_DIR=directory, PTXCACHE_SHARED="tier", **older)
        assert (done.stdout, done.stderr) == ("0.2.0\n", "")
    for command in (["verify", "--repair"], ["prune"], ["push", "tier"]):
        cli(*command, **older)
    assert len(ours) == 2 and all(path.exists() for path in ours)
    assert compiled(kernel(200), cache=ptxcache.Cache("third", shared="tier", frozen=True)) == (200, True)


@needs("nvcc")
def test_a_later_releases_lists_are_a_miss():
    source = TOOLKIT_HEADER + kernel(100)
    python(f"ptxcache.compile_source({source!r}, output='ptx')")
    rewrite(entry_files()[0], lambda entry: entry.record["parts"][0]["touched"].update(tools="other"))
    rewrite(entry_files()[0], lambda entry: setattr(entry, "lists", b"?" * len(entry.lists)))
    assert compiled(source, cache=ptxcache.Cache("other", shared=os.environ["PTXCACHE_DIR"])) == (100, False)


OLD_PROGRAM = """
    from pathlib import Path
    made = ptxcache.build([Path("src/k.cu"), "__device__ int other;"], include_dirs=["first", "inc"])
    print(made.hit, made.kernels)
    """


@pytest.mark.parametrize("old_backend", ["nvcc", "nvrtc"])
def test_what_0_3_0_built_serves_auto_only_where_nothing_can_be_built(old_backend):
    write("src/k.cu", TOOLKIT_HEADER + '#include "v.h"\n__global__ void NAME() {}')
    write("inc/v.h", "#define NAME old")
    python(OLD_PROGRAM, PTXCACHE_BACKEND=old_backend, **release("e6b3575"))
    for machine in ({"PTXCACHE_FROZEN": 1}, bare_python("bare")):
        assert python(OLD_PROGRAM, **machine).stdout == "True ['old']\n"
    assert "k.cu" in cli("list").stdout and "v.h" in cli("show", ptxcache.Cache().entries()[0].key).stdout
    for path in ("first/v.h", "first/math_constants.h", "src/v.h"):
        shadow = write(path, "#define NAME shadow")
        assert "is new on the include path" in python(OLD_PROGRAM, status=1, PTXCACHE_FROZEN=1).stderr
        shadow.unlink()
    assert [python(OLD_PROGRAM).stdout for _ in range(2)] == ["False ['old']\n", "True ['old']\n"]
    write("inc/v.h", "#define NAME edited")
    assert "`v.h` changed" in python(OLD_PROGRAM, status=1, PTXCACHE_FROZEN=1).stderr


@needs("nvrtc")
def test_an_older_entry_with_nvrtcs_warning_20044_serves_nobody():
    source = """
        struct S { static const int n = 7; };
        __device__ __noinline__ int f(const int& n) { return n; }
        __global__ void k(int* x) { *x = f(S::n); }"""
    call = f"print(ptxcache.compile_source({source!r}, backend='nvrtc').log)"
    assert "20044" in python(call, **release("4ef51c4")).stdout
    assert "a constant that reads 0" in python(call, status=1, PTXCACHE_FROZEN=1).stderr


def test_0_3_0_takes_our_entries_for_misses_and_leaves_them():
    compiled(kernel(100))
    (ours,) = entry_files()
    done = python("print(ptxcache.compile_source(kernel(100), output='ptx').hit)", **release("e6b3575"))
    assert (done.stdout, done.stderr) == ("False\n", "") and ours.exists()


@needs("nvcc")
def test_what_0_3_0_built_with_a_prefix_map_serves_a_frozen_machine():
    write("k.cu", "__global__ void k() {}")
    code = """
        import os, pathlib
        options = ["-Xcompiler", f"-ffile-prefix-map={os.getcwd()}=."]
        print(ptxcache.compile_source(pathlib.Path("k.cu"), options=options).hit)
        """
    assert python(code, **release("e6b3575")).stdout == "False\n"
    assert python(code, PTXCACHE_FROZEN=1).stdout == "True\n"
