import os
import shutil
import zipfile
from pathlib import Path

import pytest
from project import APPLICATION, make_project
from support import (
    STORES_VALUE,
    all_files,
    bare_python,
    cli,
    cli_json,
    compiled,
    define,
    entry_files,
    kernel,
    needs,
    python,
)

import ptxcache
from ptxcache.api.cache import lookup_of
from ptxcache.warming.transfer import export_bundle, import_bundles

pytestmark = pytest.mark.any_compiler

INCLUDES = '#include "v.h"\n' + STORES_VALUE


@pytest.fixture
def bundle(new_cache):
    source = ptxcache.Cache(new_cache("source"))
    for value in (100, 200):
        compiled(kernel(value), cache=source)
    export_bundle(lookup_of(source), "good.zip", [], None)
    return Path("good.zip")


def test_a_bundle_serves_a_machine_with_no_compiler(tmp_path):
    manifest = make_project()
    assert "run `ptxcache warm" in cli("export", "kernels.zip", manifest, status=1).stderr
    cli("warm", manifest)
    compiled(kernel(999))
    assert cli_json("export", "kernels.zip", manifest)["entries"] < cli_json("export", "all.zip")["entries"]
    bare = bare_python("bare") | {"cwd": shutil.move("project", "production")}
    cli("import", "kernels.zip", PTXCACHE_DIR=tmp_path / "imported")
    assert python(APPLICATION, PTXCACHE_DIR=tmp_path / "imported", **bare).stdout.split() == ["True", "sm_90"]
    in_place = {
        "PTXCACHE_SHARED": os.path.abspath("kernels.zip"),
        "PTXCACHE_DIR": tmp_path / "empty",
        "PTXCACHE_FROZEN": 1,
    }
    assert python(APPLICATION, PTXCACHE_ARCH=80, **in_place, **bare).stdout.split() == ["True", "sm_80"]
    error = python(
        APPLICATION.replace("(1, 2)", "(3,)"), status=1, **in_place | {"PTXCACHE_DIR": tmp_path / "new"}, **bare
    )
    assert "option `-DN=3` was `-DN=" in error.stderr


@needs("nvrtc")
def test_the_same_entries_give_the_same_bytes(tmp_path):
    manifest = make_project()
    for name, jobs in (("one", 1), ("two", 2)):
        cli("warm", manifest, "-j", jobs, "--arch", 90, PTXCACHE_DIR=tmp_path / name)
        cli("export", f"{name}.zip", PTXCACHE_DIR=tmp_path / name)
    cli("import", "one.zip"), cli("export", "three.zip")
    assert Path("one.zip").read_bytes() == Path("three.zip").read_bytes()
    # Two warmings differ in their build times alone, and the members' names have a digest of all the rest.
    with zipfile.ZipFile("one.zip") as one, zipfile.ZipFile("two.zip") as two:
        assert one.namelist() == two.namelist()


def test_merging_keeps_every_candidate(cache):
    for value in (100, 200):
        own = ptxcache.Cache(f"cache{value}")
        compiled(INCLUDES, include_dirs=[define(f"{value}/v.h", value).parent], cache=own)
        export_bundle(lookup_of(own), f"{value}.zip", [], None)
    assert cli_json("import", "100.zip", "200.zip") == {"added": 2, "present": 0}
    assert cli_json("import", "100.zip") == {"added": 0, "present": 1} and len(entry_files()) == 2
    assert [compiled(INCLUDES, include_dirs=[str(v)]) for v in (100, 200)] == [(100, True), (200, True)]


def rewritten(bundle, change):
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_DEFLATED) as new:
        for name, data in change([(name, old.read(name)) for name in old.namelist()]):
            new.writestr(name, data)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda m: [m[0], (m[1][0], m[1][1][:-1] + b"?"), m[2]], "checksum is wrong"),
        (lambda m: [(m[0][0], m[1][1]), *m[1:]], "another key"),
        (lambda m: m[1:], "missing"),
        (lambda m: m[:2], "not a bundle"),
        (lambda m: [("../escaped", b"x"), *m[1:]], "points outside"),
        (lambda m: [("../../" + m[0][0], m[0][1]), *m[1:]], "points outside"),
        (lambda m: [(os.path.abspath("escaped"), b"x"), *m[1:]], "points outside"),
        (lambda m: [(m[0][0], bytes(2 << 20)), *m[1:]], "the limit is 1,048,576"),
        (lambda m: [*m[:2], (m[2][0], b'{"version": 2, "entries": 2}')], "format 2"),
    ],
)
@pytest.mark.empty_cache
def test_a_bad_bundle_is_refused_and_changes_nothing(bundle, change, words):
    rewritten(bundle, change)
    assert words in cli("import", bundle, "bad.zip", "--max-unpacked", "1M", status=1).stderr
    assert all_files() == [] and not list(Path("..").rglob("escaped"))


def test_no_cut_or_flip_lets_a_wrong_entry_in(bundle, cache):
    with zipfile.ZipFile(bundle) as archive:
        whole, good = bundle.read_bytes(), sorted(map(archive.read, archive.namelist()[:-1]))
    cuts = [whole[:length] for length in range(0, len(whole), 97)]
    for data in cuts + [whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in range(0, len(whole), 5)]:
        Path("bad.zip").write_bytes(data)
        try:
            import_bundles(lookup_of(cache), ["bad.zip"])
        except ptxcache.Error:
            assert entry_files() == []
        else:  # the flip was in a field that zip does not use
            assert data not in cuts and sorted(path.read_bytes() for path in entry_files()) == good
            cache.clear()


def test_a_damaged_bundle_read_in_place_costs_one_warning(bundle, warnings_of):
    bundle.write_bytes(bundle.read_bytes()[:-30])
    cache = ptxcache.Cache(shared=bundle)
    assert [compiled(kernel(v), cache=cache) for v in (100, 200)] == [(100, False), (200, False)]
    assert len(warnings_of()) == 1


def test_a_bundle_that_does_not_fit(bundle):
    assert "do not fit" in cli("import", bundle, PTXCACHE_MAX_SIZE="10K", status=1).stderr


def test_a_bundle_serves_all_of_a_keys_candidates():
    source, values = '#include "v.h"\n' + STORES_VALUE, range(100, 166)
    for value in values:
        compiled(source, include_dirs=[define(f"{value}/v.h", value).parent])
    cli("export", "b.zip")
    cache = ptxcache.Cache("elsewhere", shared="b.zip", frozen=True)
    for value in (values[0], values[-1]):
        assert compiled(source, include_dirs=[str(value)], cache=cache) == (value, True)


def test_an_export_leaves_out_a_damaged_entry_and_names_a_file_that_it_cannot_write(bundle):
    entry_files("source")[0].write_bytes(b"PTXCACHE")
    assert "left out entry" in cli("export", "rest.zip", PTXCACHE_DIR="source").stderr
    cli("import", "rest.zip")
    assert len(entry_files()) == 1
    assert "absent/out.zip" in cli("export", "absent/out.zip", status=2).stderr
