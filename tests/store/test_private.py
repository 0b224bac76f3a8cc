"""What stays on this machine, and with this user."""

import contextlib
import os
import zipfile
import zlib
from pathlib import Path

import pytest
from servers import small_server
from support import all_files, cli, cli_json, kernel, needs, python, write

import ptxcache
from ptxcache.store.private import hide_values

pytestmark = pytest.mark.any_compiler


def readable_parts(data):
    """The bytes, and every zlib stream in them."""
    yield data
    for start in (at for at, byte in enumerate(data) if byte == 0x78):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj().decompress(data[start:])


def all_that_left():
    cli("export", "out.zip")
    with zipfile.ZipFile("out.zip") as bundle:
        files = [*map(bundle.read, bundle.namelist()), *(path.read_bytes() for path in all_files("tier"))]
    return b"\0".join(part for data in files for part in readable_parts(data))


@needs("nvcc", "nvrtc")
def test_no_secret_leaves_by_any_route(monkeypatch):
    monkeypatch.setenv("PTXCACHE_PUSH", os.path.abspath("tier"))
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DFROM_ENVIRONMENT=SECRET_ONE")
    monkeypatch.setenv("UNRELATED", "SECRET_TWO")
    write("k.cu", f"// SECRET_THREE\n{kernel(100)}")
    write("h.cpp", "// SECRET_FOUR\nint f() { return 1; }\n")
    write("k.cu.j2", "{# SECRET_FIVE #}")
    app = """
        import pathlib, ptxcache
        from cuda.bindings import nvrtc
        open("k.cu.j2").read()
        ptxcache.build(pathlib.Path("k.cu"), options=["-DA=SECRET_SIX"], headers={"h.h": "// SECRET_SEVEN"}).save("tier/m")
        ptxcache.cached("SECRET_EIGHT", bytes)
        _, program = nvrtc.nvrtcCreateProgram(b"__global__ void k() {} // SECRET_NINE", b"k.cu", 0, [], [])
        nvrtc.nvrtcCompileProgram(program, 3, [b"-D", b"B=SECRET_TEN", b"--define-macro=C=SECRET_ELEVEN"])
        """
    os.mkdir("tier")
    cli("run", "--with", "nvrtc", write("app.py", app))
    cli("nvcc", "-c", "k.cu", "-Xcompiler", "-DD=SECRET_TWELVE", "-MD")
    cli("nvcc", "g++", "-c", "h.cpp", "-D", "E=SECRET_THIRTEEN", "-Wp,-DF=SECRET_FOURTEEN")
    assert len(cli_json("list", "--from", "tier")) >= 5 and b"SECRET" not in all_that_left()


def test_sources_leave_on_request(monkeypatch):
    monkeypatch.setenv("PTXCACHE_SHARE_SOURCES", "1")
    ptxcache.compile_to_ptx(f"// in the source\n{kernel(100)}", options=["-DA=in_a_macro"])
    assert b"in the source" in all_that_left() and b"in_a_macro" in all_that_left()


def test_a_miss_is_explained_from_digests_and_an_import_loses_no_source():
    key = ptxcache.compile_source(kernel(100), output="ptx", options=["-DA=1", "-DB=2"]).key
    cli("export", "out.zip")
    assert cli_json("import", "out.zip") == {"added": 0, "present": 1}
    assert cli("show", key, "--source", "-").stdout == kernel(100)
    assert "PTXCACHE_SHARE_SOURCES" in cli("show", key, "--source", "-", "--from", "out.zip", status=1).stderr
    frozen = ptxcache.Cache("other", shared="out.zip", frozen=True)
    with pytest.raises(ptxcache.CacheMissError, match=r": option `-DB=3` was `-DB=#\w+`\. "):
        ptxcache.compile_to_ptx(kernel(100), options=["-DA=1", "-DB=3"], cache=frozen)
    with pytest.raises(ptxcache.CacheMissError, match=r"the source of `k in kernel.cu` changed\. "):
        ptxcache.compile_to_ptx(kernel(200), options=["-DA=1", "-DB=2"], cache=frozen)


@pytest.mark.parametrize(
    "words", [["-DA=x"], ["-D", "A=x"], ["-DF(a)=x"], ["-Xcompiler=-DA=1,-DB=x"], ["-Wa,--defsym,A=x"]]
)
def test_hiding_a_value_twice_changes_nothing(words):
    hidden = hide_values(words)
    assert "x" not in "".join(hidden) and hide_values(hidden) == hidden


@pytest.mark.parametrize("command", [["build", "k.cu"], ["run", "--with", "cxx", "true"]])
def test_the_default_cache_is_for_its_user_alone(command):
    write("k.cu", kernel(100))
    os.mkdir("home")
    cli(*command, PTXCACHE_DIR=None, XDG_CACHE_HOME=None, HOME=os.path.abspath("home"))
    assert Path("home/.cache/ptxcache").stat().st_mode & 0o777 == 0o700


def test_clear_leaves_another_tools_library():
    other = write(f"{os.environ['PTXCACHE_DIR']}/native/libcodec-{'0' * 32}.so", "")
    cli("clear")
    assert all_files() == [other]


def test_the_token_goes_to_one_origin():
    def absent(handler):
        handler.send_error(404)

    def tokens(requests):
        return {headers.get("Authorization") for headers in requests}

    with small_server(absent) as team, small_server(absent) as vendor, small_server(absent) as other:
        tiers = f"{vendor[0]}/kernels.zip,{team[0]}/cache,{other[0]}/cache"
        python("ptxcache.cached('a', bytes)", PTXCACHE_SHARED=tiers, PTXCACHE_TOKEN="t")
        assert [tokens(server[1]) for server in (team, vendor, other)] == [{"Bearer t"}, {None}, {None}]
        team[1].clear()
        python("ptxcache.cached('b', bytes)", PTXCACHE_SHARED=tiers, PTXCACHE_TOKEN="t", PTXCACHE_TOKEN_FOR=other[0])
        assert tokens(team[1]) == {None} and "Bearer t" in tokens(other[1])
