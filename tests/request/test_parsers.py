"""Seeded fuzzing of the parsers that we wrote: any input gives a value or a ValueError."""

import contextlib
import functools
import struct
from hashlib import sha256

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import LIBRARY, write

import ptxcache
from ptxcache.api.arguments import SharedArguments
from ptxcache.base.config import parse_size
from ptxcache.base.keys import key_of
from ptxcache.base.miss import Miss
from ptxcache.binary import elf as images
from ptxcache.binary.kinds import Kind, kind_of
from ptxcache.binary.symbols import _qualified_name, demangle
from ptxcache.cache.finding import check
from ptxcache.cache.lookup import Lookup
from ptxcache.cache.policy import Policy
from ptxcache.cli.cleaning import parse_age
from ptxcache.jobs.command.nvcc import NvccCommand
from ptxcache.jobs.compile import CompileJob
from ptxcache.request.arch import parse_arch
from ptxcache.request.choice import Choice
from ptxcache.request.option_table import SPELLINGS
from ptxcache.request.options import Flags
from ptxcache.store.disk import EmptyStore
from ptxcache.store.entry import BadEntry, Entry
from ptxcache.toolchain.nvrtc.texts import Text

fuzz = settings(
    derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)
pieces = st.sampled_from([*SPELLINGS, "sm_90", "arch=compute_80,code=sm_80", "A=1", ",", "=", " ", '"', "\\"])
words = st.lists(st.lists(pieces | st.text(max_size=3), max_size=3).map("".join), max_size=5)
edits = st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4)
values = st.recursive(
    st.none() | st.integers(-2, 5) | st.text(max_size=3), lambda v: st.lists(v, max_size=3), max_leaves=6
)


@functools.cache
def sample():
    return ptxcache.compile_source("#include <float.h>" + LIBRARY, arch=90, cache=False)


def edited(data, changes):
    result = bytearray(data)
    for where, byte in changes:
        result[int(where * len(data))] = byte
    return bytes(result)


@fuzz
@given(words)
def test_any_words_give_options_or_a_refusal(options):
    with contextlib.suppress(ValueError):
        flags = Flags(options)
        assert all(isinstance(option, str) and "\0" not in option for option in flags.options)


# Each row is what one option must be in a key, and then other ways in which nvcc takes it.
SAME = [
    ["-DA=1", "-D A=1", "--define-macro A=1", "--define-macro=A=1", "-Xcompiler -DA=1"],
    ["-O3", "-O 3", "--optimize 3", "--optimize=3"],
    ["-std=c++17", "--std c++17", "-std c++17"],
    ["-fmad=false", "--fmad false", "--fmad=false"],
    ["-lineinfo", "--generate-line-info"],
    ["-Xptxas=-v", "--ptxas-options -v", "--ptxas-options=-v", "-Xptxas -v"],
    ["-extended-lambda", "--expt-extended-lambda", "--extended-lambda"],
    ["-maxrregcount=32", "--maxrregcount 32"],
]
choices = st.lists(st.sampled_from(SAME).flatmap(lambda row: st.tuples(st.just(row[0]), st.sampled_from(row))))


@fuzz
@given(choices)
def test_options_reach_one_spelling(chosen):
    expected = tuple(in_key for in_key, _ in chosen)
    spelled = " ".join(spelling for _, spelling in chosen).split()
    write("k.cu", "")
    assert Flags(spelled).options == NvccCommand(["-c", "k.cu", *spelled], None, None).options == expected


@fuzz
@given(
    st.text("0123456789.afsm_copute ²٣-", max_size=12)
    | st.integers()
    | st.floats()
    | st.tuples(st.integers(), st.integers())
)
def test_targets(arch):
    with contextlib.suppress(ValueError):
        parsed = parse_arch(arch)
        assert parse_arch(parsed) == parsed and parsed.isascii() and 10 <= ptxcache.request.arch.number(parsed) < 1000


@fuzz
@given(st.text("0123456789.kKMGTiIbBehd -²_", max_size=8) | st.text())
def test_sizes_and_ages(text):
    for parse in (parse_size, parse_age):
        with contextlib.suppress(ValueError):
            assert parse(text) >= 0


@pytest.mark.parametrize(
    ("text", "size"), [("0", 0), (7, 7), ("5G", 5 << 30), ("1.5 MiB", 3 << 19), ("2kb", 2048), (".5K", 512)]
)
def test_size_values(text, size):
    assert parse_size(text) == size


@fuzz
@given(st.lists(st.text("a:1", max_size=4), max_size=3), st.lists(st.text("a:1", max_size=4), max_size=3))
def test_keys_keep_boundaries(one, other):
    assert (key_of(a=one) == key_of(a=other)) == (one == other)


@fuzz
@given(edits)
def test_records_with_a_true_checksum_over_false_contents(changes):
    raw = sample()._entry.encode()
    body = edited(raw[44:600], changes) + raw[600:]
    with contextlib.suppress(BadEntry):
        assert isinstance(Entry.decode(raw[:12] + sha256(body).digest() + body).record["key"], str)


@fuzz
@given(
    st.sampled_from(
        [
            "kinds",
            "files",
            "exists",
            "outside",
            "excused",
            "vendor",
            "toolkit",
            "own",
            "tools",
            "system",
            "toolkit_roots",
            "named",
            "maybe_named",
        ]
    ),
    values,
)
def test_false_header_facts_give_a_verdict_and_no_exception(field, value):
    entry = Entry.decode(sample()._entry.encode())
    step = entry.record["parts"][0]
    if field in ("kinds", "files", "exists", "outside", "excused", "vendor", "toolkit"):  # as before 0.4.0
        del step["touched"]
        step["reads"] = {field: value}
    else:
        step["touched"][field] = value
    call = SharedArguments(ptxcache.base.config.settings(), include_dirs=["."], arch=90, choice=Choice.NVRTC)
    job = CompileJob(call.request("#include <float.h>" + LIBRARY, "kernel.cu", Kind.CUBIN))
    verdict = check(job, entry, Lookup(EmptyStore(), Policy(frozen="reads" in step)).context)
    assert verdict is None or isinstance(verdict, Miss)


@fuzz
@given(edits, st.booleans())
def test_cubins(changes, in_tables):
    data = sample().data
    (table,) = struct.unpack_from("<Q", data, 40)
    data = data[:table] + edited(data[table:], changes) if in_tables else edited(data[:1500], changes) + data[1500:]
    with contextlib.suppress(ValueError):
        assert isinstance(ptxcache.load_module(data).kernels, list)
        assert isinstance(images.Cubin(data).resources(), dict)


@fuzz
@given(
    st.lists(
        st.sampled_from(
            [
                b"#",
                b"include",
                b" ",
                b"<",
                b">",
                b'"',
                b"\n",
                b"/*",
                b"*/",
                b"\\",
                b"\xff",
                b"__has_include(",
                b".version 8",
                b".target sm_",
                b"90",
            ]
        )
    ).map(b"".join)
)
def test_source_and_ptx_scanners(text):
    assert len(Text(text).code) <= len(text)
    assert kind_of(text) in (None, "ptx")


def test_names_without_libstdcpp():
    assert [_qualified_name(s) for s in ("_Z3addPf", "_ZN2ns3addEPi", "_Z3add3foo")] == ["add", "ns::add", "add"]
    assert demangle("_Z") == "_Z" and demangle("plain") == "plain"
