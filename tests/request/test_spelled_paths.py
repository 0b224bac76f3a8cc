"""Where a package lives is in no key, also when the source spells it."""

import os

import pytest
from judge import nvcc
from support import STORES_VALUE, cli, compiled, define, kernel, needs, python, release, value_in, write

import ptxcache

pytestmark = pytest.mark.lean_headers


def test_the_directory_in_a_line_directive(backend):
    results = [compiled(f'#line 1 "/{place}/k.cu"\n#include <assert.h>\n' + kernel(100)) for place in ("a", "b/c")]
    assert results == [(100, False), (100, True)]
    assert compiled('#line 1 "/a/other.cu"\n' + kernel(100)) == (100, False)


@pytest.mark.parametrize("brackets", ['""', "<>"])
def test_a_header_by_its_full_path_is_still_checked(brackets, backend):
    results = []
    for place, value in (("a", 100), ("b", 100), ("c", 200), ("a", 300)):
        define(f"{place}/v.h", value)
        header = write(f"{place}/sub/k.h", '#include "../v.h"\n')
        results.append(compiled(f"#include {brackets[0]}{header}{brackets[1]}\n" + STORES_VALUE))
    assert results == [(100, False), (100, True), (200, False), (300, False)]


@needs("nvcc")
@pytest.mark.parametrize(
    "body",
    [
        kernel("100 + sizeof(__FILE__)"),
        '#include "v.h"\n' + STORES_VALUE,
        "__device__ constexpr int size(const char* s) { return *s ? 1 + size(s + 1) : 0; }\n"
        + kernel("100 + size(__builtin_FILE())"),
    ],
)
def test_code_that_computes_with_the_path_is_not_shared(body):
    define("inc/v.h", "(100 + sizeof __FILE__)")
    for place in ("short", "much/longer"):
        source = f'#line 1 "/{place}/k.cu"\n{body}'
        expected = value_in(nvcc(source, f"-I{os.path.abspath('inc')}"))
        assert [compiled(source, include_dirs="inc") for _ in range(2)] == [(expected, False), (expected, True)]


def test_a_directive_inside_a_raw_string_is_data(backend):
    sources = [
        f'__device__ char text[] = R"(\n#line 1 "/{place}/k.cu"\n)";' + kernel("100 + sizeof text")
        for place in ("a", "bb")
    ]
    assert compiled(sources[0])[0] + 1 == compiled(sources[1])[0]


def test_a_recording_replays_where_the_header_is_not(backend, monkeypatch):
    def source(place):
        return f'#include "{define(f"{place}/v.h", 100)}"\n' + STORES_VALUE

    monkeypatch.setenv("PTXCACHE_RECORD", "kernels.jsonl")
    compiled(source("a"))
    monkeypatch.delenv("PTXCACHE_RECORD")
    os.remove("a/v.h")
    cli("warm", "kernels.jsonl", PTXCACHE_DIR="elsewhere")
    assert compiled(source("b"), cache=ptxcache.Cache("elsewhere", frozen=True)) == (100, True)


def test_entries_under_the_old_keys_still_hit(backend):
    source = f'#line 1 "/a/k.cu"\n#include "{define("v.h", 100)}"\n' + STORES_VALUE
    python(f"ptxcache.compile_source({source!r}, output='ptx')", **release("4ef51c4"))
    assert compiled(source, cache=ptxcache.Cache(frozen=True)) == (100, True)
