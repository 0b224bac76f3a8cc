"""Entries of other releases, and PTXCACHE_VERIFY."""

import os

import pytest
from support import (
    KERNELS,
    LIBRARY,
    NO_NVCC,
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
    assert "recipe" in ptxcache.Cache().stats().miss_reasons and "0.1.0 built it" in cli("explain").stdout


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
        path.write_bytes(b"PTXCACHE\2\0\0\0" + b"another layout" * 9)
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


def test_the_first_release_shares_a_cache_and_a_tier_with_this_one():
    pytest.importorskip("cryptography")
    first = release("0c717d4")
    ptxcache.compile_to_ptx(kernel(100))
    cli("keygen", "team.key")
    cli("push", "tier", PTXCACHE_SIGNING_KEY="team.key")
    ours = entry_files() + entry_files("tier")
    code = "print(ptxcache.__version__); [ptxcache.compile_to_ptx(kernel(v)) for v in (100, 200)]"
    for directory in (os.environ["PTXCACHE_DIR"], "other"):
        done = python(code, PTXCACHE_DIR=directory, PTXCACHE_SHARED="tier", **first)
        assert (done.stdout, done.stderr) == ("0.1.0\n", "")
    for command in (["verify", "--repair"], ["prune"], ["push", "tier"]):
        cli(*command, **first)
    assert len(ours) == 2 and all(path.exists() for path in ours)
    assert compiled(kernel(200), cache=ptxcache.Cache("third", shared="tier", frozen=True)) == (200, True)


@needs("nvcc")
def test_a_later_releases_list_of_toolkit_headers_is_a_miss():
    source = "#include <cuda_fp16.h>\n" + kernel(100)
    compiled(source)
    rewrite(entry_files()[0], lambda entry: setattr(entry, "toolkit", b"?" * len(entry.toolkit)))
    assert compiled(source, cache=ptxcache.Cache("other", shared=os.environ["PTXCACHE_DIR"])) == (100, False)


@needs("nvrtc")
def test_an_entry_that_is_newer_than_the_linker_is_built_again(cu12_python):
    call = "print(ptxcache.compile_source(kernel(100), output='ltoir', relocatable=True).hit)"
    python(call, **NO_NVCC)
    assert python(call, interpreter=cu12_python, **NO_NVCC).stdout == "False\n"
