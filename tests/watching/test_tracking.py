"""Header tracking ends, and records no more than the headers call for."""

import os

import pytest
from support import STORES_VALUE, compiled, define, entry_files, kernel, write

import ptxcache

pytestmark = [pytest.mark.lean_headers, pytest.mark.any_compiler]


def test_a_macro_include_beside_dotted_spellings_ends(backend):
    write("common/a.h", '#pragma once\n#define CFG "cfg.h"\n#include CFG\n')
    write("x/b.h", '#include "../common/a.h"\n'), write("y/c.h", '#include "./a.h"\n'), write("y/a.h", "")
    source = write("k.cu", '#include "x/b.h"\n#include "y/c.h"\n' + STORES_VALUE)
    for value in (100, 200):
        define("common/cfg.h", value)
        assert [compiled(source) for _ in range(2)] == [(value, False), (value, True)]


def test_macro_includes_are_recorded_in_linear_space():
    sizes = []
    for count in (40, 160):
        for index in range(count):
            write(f"{count}/m{index // 10}/h{index}.h", "#include CFG\n")
        define(f"{count}/cfg.h", 100)
        source = '#define CFG "cfg.h"\n' + "".join(f'#include "m{i // 10}/h{i}.h"\n' for i in range(count))
        ptxcache.Cache().clear()
        compiled(source + STORES_VALUE, include_dirs=[str(count)])
        sizes.append(entry_files()[0].stat().st_size)
    assert sizes[1] < 4 * sizes[0]


def test_an_in_memory_header_comes_before_a_file_beside_its_includer(backend):
    write("inc/lib.h", '#include "v.h"'), define("inc/v.h", 100)
    keywords = {"include_dirs": ["inc"], "headers": {"v.h": "#define VALUE 200"}}
    assert [compiled('#include "lib.h"\n' + STORES_VALUE, **keywords) for _ in range(2)] == [(200, False), (200, True)]


def test_a_marked_header_below_a_folder_that_cannot_be_listed():
    import sys

    from support import execute, script

    write("home/me/v.h", b"\xef\xbb\xbf#define VALUE 100\n"), write("home/me/k.cu", '#include "v.h"\n' + STORES_VALUE)
    os.chmod("home", 0o111)
    without_override = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    code = script("import pathlib; print(ptxcache.build(pathlib.Path('home/me/k.cu')).kernels)")
    try:
        assert execute([*without_override, sys.executable, "-c", code]).stdout == "['k']\n"
    finally:
        os.chmod("home", 0o755)


def test_a_quote_in_a_character_does_not_hide_the_clock():
    source = """__global__ void k(char* x) { x[0] = '"'; const char* u = "//"; x[1] = __TIME__[7] + 1'000 + u[0]; }"""
    assert [ptxcache.compile_source(source).hit for _ in range(2)] == [False, False]


def test_an_old_candidate_is_tried_first_from_its_second_use():
    for value in range(100, 104):
        define("inc/v.h", value)
        compiled('#include "v.h"\n' + kernel("VALUE"), include_dirs=["inc"])
    oldest = entry_files()[0].read_bytes()
    define("inc/v.h", 100)
    assert compiled('#include "v.h"\n' + kernel("VALUE"), include_dirs=["inc"]) == (100, True)
    assert len(entry_files()) == 4 and entry_files()[-1].read_bytes() == oldest


def test_headers_with_odd_names(backend):
    source = '#include "v #1.h"\n' + STORES_VALUE
    for value in (100, 200):
        define("a: $b/v #1.h", value)
        assert [compiled(source, include_dirs=["a: $b"]) for _ in range(2)] == [(value, False), (value, True)]
