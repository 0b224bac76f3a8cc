"""Kernels that ship with a package: `use_bundle`, bundles by URL, and why one is passed over."""

import functools
import http.server
import os
import shutil
import threading
from pathlib import Path

import pytest
from servers import TOKEN
from support import STORES_VALUE, bare_python, cli, cli_json, define, entry_files, needs, python

import ptxcache

pytestmark = [pytest.mark.any_compiler, needs("nvrtc")]

HITS = "print(*(ptxcache.compile_source(kernel(value)).hit for value in (100, 200, 300)))"


def bundle(name, *values, interpreter=None, **variables):
    place = {"PTXCACHE_DIR": f"{name}.cache", **variables}
    keywords = {"interpreter": interpreter} if interpreter else {}
    python(f"for value in {values}: ptxcache.compile_source(kernel(value))", **keywords, **place)
    cli("export", name, **place)
    return name


def test_two_libraries_bundles_serve_under_another_compiler_and_the_rest_compiles(cu12_python):
    bundle("a.zip", 100, interpreter=cu12_python), bundle("b.zip", 200, interpreter=cu12_python)
    done = python("ptxcache.use_bundle('a.zip'); ptxcache.use_bundle('b.zip')\n" + HITS)
    assert (done.stdout, done.stderr, len(entry_files())) == ("True True False\n", "", 1)
    done = python(HITS, PTXCACHE_SHARED="a.zip")
    assert done.stdout == "False False True\n" and done.stderr.count("\n") == 1
    assert "another compiler" in done.stderr and "use_bundle" in done.stderr


def test_with_no_compiler_and_under_an_adapter():
    call = "from ptxcache.adapters.host_compile import HostCompile\n"
    call += "print(HostCompile('nvrtc', kernel(1), ['-arch=sm_%s'], 'cubin', 'k.cu').run(%s).hit)"
    python(call % (80, None), PTXCACHE_DIR="ci")
    cli("export", "k.zip", PTXCACHE_DIR="ci")
    assert (
        python("ptxcache.use_bundle('k.zip')\n" + call % (86, "lambda: 1 / 0"), **bare_python("bare")).stdout
        == "True\n"
    )


def test_the_users_headers_must_match():
    define("inc/v.h", 100)
    code = f"print(ptxcache.compile_source({'#include <v.h>' + chr(10) + STORES_VALUE!r}, include_dirs='inc').hit)"
    python(code, PTXCACHE_DIR="ci")
    cli("export", "k.zip", PTXCACHE_DIR="ci")
    assert python("ptxcache.use_bundle('k.zip')\n" + code).stdout == "True\n"
    define("inc/v.h", 200)
    done = python("ptxcache.use_bundle('k.zip')\n" + code)
    assert done.stdout == "False\n" and "other headers (`v.h` changed)" in done.stderr


@pytest.mark.parametrize(
    ("variables", "said"),
    [({"PTXCACHE_ARCH": "sm_80"}, "another GPU (sm_90). Warm it with --arch sm_80"), ({}, "SIGNING_KEY")],
)
def test_a_bundle_that_is_passed_over_says_why_once(variables, said):
    bundle("k.zip", 100, 200)
    if not variables:
        pytest.importorskip("cryptography")
        variables = {"PTXCACHE_TRUSTED_KEYS": cli_json("keygen", "key")["public_key"]}
    done = python("ptxcache.use_bundle('k.zip')\n" + HITS, **variables)
    assert done.stdout == "False False False\n" and done.stderr.count("\n") == 1 and said in done.stderr


def test_a_missing_bundle_costs_one_warning_and_a_wrong_argument_is_an_error():
    done = python("ptxcache.use_bundle('absent.zip')\n" + HITS)
    assert done.stdout == "False False False\n" and done.stderr.count("\n") == 1 and "absent.zip" in done.stderr
    with pytest.raises(TypeError, match="path or the URL"):
        ptxcache.use_bundle(b"PK")


@pytest.fixture
def release_page():
    """Serves the working directory. Gives its URL, and each answer's status with the credentials that came."""
    answers = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, code="-", size="-"):
            answers.append((int(code), self.headers["Authorization"]))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=os.getcwd())) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}).start()
        yield f"http://127.0.0.1:{server.server_port}", answers
        server.shutdown()


def test_a_url_is_fetched_once_checked_for_change_and_gets_no_token(release_page):
    url, answers = release_page
    os.utime(bundle("download", 100), (0, 0))
    code = f"""
        import contextlib
        ptxcache.use_bundle("{url}/download")
        for value in (100, 200):
            with contextlib.suppress(ptxcache.CacheMissError):
                print(value, ptxcache.compile_source(kernel(value)).hit)
        """
    run = functools.partial(python, code, PTXCACHE_FROZEN=1, PTXCACHE_TOKEN=TOKEN)
    assert run().stdout == "100 True\n"
    (copy,) = Path(ptxcache.Cache().directory).glob("*/bundles/*")
    first = copy.stat().st_ino
    assert run().stdout == "100 True\n" and copy.stat().st_ino == first
    bundle("download", 200)
    assert run().stdout == "100 True\n200 True\n" and answers == [(200, None)] * 3
    os.remove("download")
    done = run()
    assert done.stdout == "100 True\n200 True\n" and "the copy from before" in done.stderr
    cli("clear")
    assert not list(Path(ptxcache.Cache().directory).rglob("bundles"))


@pytest.mark.lean_headers
def test_a_url_in_the_variable(release_page):
    url, _ = release_page
    shutil.copy(bundle("k.zip", 100), "k.bundle")
    assert python(HITS, PTXCACHE_SHARED=f"{url}/k.zip").stdout.startswith("True")
    for name, problem in (("absent.zip", "no such bundle"), ("k.bundle", "end in .zip")):
        assert problem in cli("doctor", PTXCACHE_SHARED=f"{url}/{name}", status=1).stdout
    done = python(HITS, PTXCACHE_SHARED=f"{url}/k.zip", PTXCACHE_DIR="small", PTXCACHE_MAX_SIZE="1k")
    assert done.stdout.startswith("False") and "raise PTXCACHE_MAX_SIZE" in done.stderr


def test_a_bundle_in_a_bucket(s3):
    bundle("k.zip", 100)
    python(f"import ptxcache.store.shared.schemes as s; s.make_tier({s3!r}).put('k.zip', open('k.zip', 'rb').read())")
    for _ in range(2):
        done = python(f"ptxcache.use_bundle('{s3}/k.zip'); print(ptxcache.compile_source(kernel(100)).hit)")
        assert (done.stdout, done.stderr) == ("True\n", "")
