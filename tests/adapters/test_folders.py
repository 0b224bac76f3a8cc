"""Carrying a cache folder, with a toy JIT."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, cli_json, entry_files, environment, execute, wait_until, write

from ptxcache.jobs.files import File, packed, unpacked
from ptxcache.store.entry import Entry

JIT = """
    import os, pathlib, sys, helper
    def kernel(name, size=1):
        path = pathlib.Path("jit/kernels", name)
        if not path.exists():
            print("compiled", name, flush=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(helper.TEXT * size)
            path.chmod(0o755)
    for name in os.environ.get("KERNELS", "a b").split():
        kernel(name)
    """
FLEET = {"PTXCACHE_SHARED": "tier", "PTXCACHE_PUSH": "tier", "PTXCACHE_DIR": "pod"}
OPTIONS = ["run", "--with", "pycuda", "--stats", "--folder", "jit"]


@pytest.fixture(autouse=True)
def project():
    write("app.py", JIT), write("helper.py", "TEXT = b'one'"), os.mkdir("tier")


def wipe():
    for folder in ("jit", "pod"):
        shutil.rmtree(folder, ignore_errors=True)


def in_a_new_pod(**variables):
    wipe()
    return cli(*OPTIONS, "app.py", **FLEET | variables)


def test_a_new_pod_gets_the_files_until_a_module_changes():
    assert "0 files put back, 2 made anyway" in in_a_new_pod().stderr
    warm = in_a_new_pod()
    assert not warm.stdout and "2 files put back, 0 made anyway" in warm.stderr and os.access("jit/kernels/a", os.X_OK)
    write("helper.py", "TEXT = b'other'")
    frozen = in_a_new_pod(PTXCACHE_FROZEN=1)
    assert "frozen: `helper.py` changed" in frozen.stderr and Path("jit/kernels/a").read_bytes() == b"other"


def test_nothing_local_is_overwritten_and_no_link_is_followed():
    in_a_new_pod(KERNELS="a b deep/c")
    wipe()
    write("jit/kernels/a", "mine"), os.mkdir("outside"), os.symlink("../../outside", "jit/kernels/deep")
    assert not cli(*OPTIONS, "app.py", **FLEET).stdout
    assert Path("jit/kernels/a").read_text() == "mine" and not os.listdir("outside")


def test_a_file_that_the_program_removes_does_not_come_back():
    with open("app.py", "a") as file:
        file.write("if 'SERVE' in os.environ:\n kernel('marker'); input(); os.remove('jit/kernels/marker')")
    command = [sys.executable, "-m", "ptxcache", *OPTIONS, "app.py"]
    with subprocess.Popen(command, env=environment(SERVE=1, **FLEET), stdin=subprocess.PIPE) as pod:
        wait_until(lambda: any(b"marker" in path.read_bytes() for path in entry_files("tier")))
        pod.communicate(b"\n")
    assert not in_a_new_pod().stdout and sorted(os.listdir("jit/kernels")) == ["a", "b"]


LOADERS = {
    "a child": "import subprocess; subprocess.run([sys.executable, 'jit.py'])",
    "a plug-in": "import importlib.util as u; s = u.spec_from_file_location('p', 'jit.py'); s.loader.exec_module(u.module_from_spec(s))",
    "an exec": "len(sys.argv) > 1 or os.execv(sys.executable, [sys.executable, 'app.py', 'again']); import jit",
}


@pytest.mark.parametrize("loader", LOADERS)
def test_code_counts_however_it_is_loaded(loader):
    write("warp.py", "")
    write("jit.py", Path("app.py").read_text().replace("jit/kernels", "out"))
    write("app.py", f"import os, sys, warp\n{LOADERS[loader]}")
    for compiled in (2, 0, 2):
        wipe(), shutil.rmtree("out", ignore_errors=True)
        assert (
            cli("run", "--with", "warp", "app.py", **FLEET, WARP_CACHE_PATH="out").stdout.count("compiled") == compiled
        )
        if not compiled:
            write("jit.py", Path("jit.py").read_text() + "# edited")


def test_a_path_that_leaves_the_folder_is_refused():
    with pytest.raises(ValueError, match="leaves its folder"):
        unpacked(Entry({}, packed({"../outside": File(b"")})))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a folder away")
def test_another_users_folder_is_left_alone():
    in_a_new_pod()
    wipe()
    os.mkdir("jit"), os.chown("jit", 12345, 12345)
    done = cli(*OPTIONS, "app.py", **FLEET)
    assert "another user owns it" in done.stderr and done.stdout.count("compiled") == 2


def test_a_killed_pod_has_stored_its_whole_files_and_not_the_half_written_one():
    with open("app.py", "a") as file:
        file.write(
            "if 'SERVE' in os.environ:\n half = open('jit/half', 'wb', 0); half.write(b'ha'); kernel('c'); input()"
        )
    command = [sys.executable, "-m", "ptxcache", *OPTIONS, "app.py"]
    with subprocess.Popen(command, env=environment(SERVE=1, **FLEET), stdin=subprocess.PIPE) as pod:
        wait_until(lambda: len(entry_files("tier")) >= 3 and not os.listdir("pod/ptxcache-v1/unsent"))
        pod.send_signal(signal.SIGKILL)
    assert "compiled a" not in in_a_new_pod().stdout and not os.path.exists("jit/half")


def test_a_damaged_unsigned_or_revoked_entry_puts_nothing_back():
    pytest.importorskip("cryptography")
    trusted = {"PTXCACHE_TRUSTED_KEYS": cli_json("keygen", "key")["public_key"], "PTXCACHE_PUSH": None}
    in_a_new_pod()
    assert in_a_new_pod(**trusted).stdout.count("compiled") == 2
    (part,) = [entry["key"] for entry in cli_json("list", "--from", "tier") if entry["name"] == "folder files"]
    (path,) = [path for path in entry_files("tier") if path.parent.name == part]
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert in_a_new_pod(PTXCACHE_PUSH=None).stdout.count("compiled") == 2
    path.write_bytes(whole)
    cli("revoke", part, "--from", "tier")
    assert [in_a_new_pod().stdout.count("compiled") for _ in range(2)] == [2, 2]


def test_what_a_pod_fetches_stays_in_proportion_and_a_bundle_serves_too():
    for number in range(6):
        in_a_new_pod(KERNELS=f"a{number} b{number}")
    cli("export", "all.zip", PTXCACHE_DIR="pod")
    done = in_a_new_pod(KERNELS="a5 b5", PTXCACHE_SHARED="all.zip", PTXCACHE_PUSH=None)
    assert not done.stdout and len(os.listdir("jit/kernels")) == 6


@pytest.mark.parametrize(
    ("name", "module", "variable", "below"),
    [
        ("vllm", "vllm", "VLLM_CACHE_ROOT", "torch_compile_cache"),
        ("sglang", "sglang", "SGLANG_CACHE_DIR", "inductor"),
        ("cutedsl", "cutlass.cute", "CUTE_DSL_CACHE_DIR", ""),
    ],
)
def test_a_row_follows_its_variable_once_its_module_is_imported(name, module, variable, below):
    """The modules are empty, so this tries our table and not the frameworks."""
    write(f"{module.replace('.', '/')}/__init__.py", "")
    write("app.py", f"import {module}\n" + Path("app.py").read_text().replace("jit/kernels", f"jit/{below}"))
    for compiled in (2, 0):
        wipe()
        assert cli("run", "--with", name, "app.py", **FLEET, **{variable: "jit"}).stdout.count("compiled") == compiled


def test_a_bare_run_imports_nothing_into_a_program_that_uses_no_framework():
    code = "import sys; print(*sorted(sys.modules))"
    added = set(cli("run", "-c", code).stdout.split()) - set(execute([sys.executable, "-c", code]).stdout.split())
    assert {name for name in added if name.partition(".")[0] not in sys.stdlib_module_names} <= {
        "sitecustomize",
        "ptxcache_imports",
        "ptxcache_startup",
    }


def test_wrong_use_names_the_cause():
    assert "is a file" in cli("run", "--folder", "app.py", "true", status=2).stderr
    assert "working directory" in cli("run", "--folder", ".", "true", status=2).stderr
