"""`ptxcache run` with any command, misses that name the kernel, and looking into other places."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, cli_json, environment, execute, kernel, python, script, write

import ptxcache

pytestmark = pytest.mark.any_compiler


def test_any_command_and_its_status():
    assert cli("run", "sh", "-c", "echo hello; exit 7", status=7).stdout == "hello\n"
    assert "no compile was intercepted" in cli("run", "--stats", "sh", "-c", "exit 3", status=3).stderr
    assert "no-such-program" in cli("run", "no-such-program", status=None).stderr
    assert "no adapter" in cli("run", "--with", "nonesuch", "true", status=None).stderr


def test_stats_cover_the_process_tree():
    program = write("app.py", script("ptxcache.compile_to_ptx(kernel(1))"))
    line = cli("run", "--stats", "sh", "-c", '"$0" "$1"; "$0" "$1"; "$0" "$1"', sys.executable, program).stderr
    assert line.count("\n") == 3 and line.startswith("ptxcache: 2 hits, 1 miss,")


@pytest.mark.parametrize("flags", [[], ["--stats"]])
def test_a_signal_reaches_the_program(flags):
    program = write("app.py", "import time; print('up', flush=True); time.sleep(60)")
    command = [sys.executable, "-m", "ptxcache", "run", *flags, program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as process:
        process.stdout.readline()
        process.terminate()
        assert process.stdout.read() == b"" and process.wait() == -signal.SIGTERM


def test_a_miss_names_the_kernel_and_says_changed_only_of_the_same_one():
    ptxcache.build("// old\n__global__ void scale() {}")
    frozen = ptxcache.Cache(frozen=True)
    with pytest.raises(ptxcache.CacheMissError, match="shift") as new:
        ptxcache.build("__global__ void shift() {}", cache=frozen)
    assert "changed" not in str(new.value)
    with pytest.raises(ptxcache.CacheMissError, match=r"(?s)scale.*changed.*// new"):
        ptxcache.build("// new\n__global__ void scale() {}", cache=frozen)
    assert "shift" in cli("explain").stdout


@pytest.mark.parametrize(("command", "place"), [("export", "bundle.zip"), ("push", "tier")])
def test_looking_into_a_bundle_or_a_tier(command, place):
    key = ptxcache.build(kernel(1)).key
    cli(command, place)
    cli("clear", "--yes")
    assert key in str(cli_json("list", "--from", place))
    assert "sm_90" in cli("show", key[:12], "--from", place).stdout and not ptxcache.Cache().entries()


def test_control_characters_are_never_printed_raw():
    key = ptxcache.build(kernel(1), options=["-DX=\x1b[2J"]).key
    ptxcache.Cache().note_uncached("\x1b[2J", "\x07")
    for command in (["list"], ["show", key], ["explain"]):
        assert not {"\x1b", "\x07"} & set(cli(*command).stdout)


def test_a_recording_with_no_usable_call_is_an_error():
    for text in ('{"ptxcache": 1, "call": "compile"}\n', '{"ptxcache": 1, "ca\n'):
        done = cli("warm", write("calls.jsonl", text), status=None)
        assert done.returncode and "ok" not in done.stdout.split()


def test_another_environments_command_keeps_its_python():
    execute([sys.executable, "-m", "venv", "--without-pip", "other"])
    os.symlink("other", "link")
    folder = Path("link/bin").absolute()
    write(next(Path("other").glob("lib/*/site-packages")) / "kernel_tuner.py", "")
    for name in ("tool", "train.py"):
        write(folder / name, f"#!{folder}/python\nimport sys, kernel_tuner; print(sys.prefix)").chmod(0o755)
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": None}
    for command in (folder / "tool", "train.py"):
        done = cli("run", "--with", "kernel_tuner", command, **variables)
        assert done.stdout == f"{folder.parent}\n" and f"install ptxcache for {folder}/python" in done.stderr


def test_a_kernel_in_a_comment_is_not_named():
    source = "// __global__ void old(int*);\n/* __global__ void older() */" + kernel(100)
    error = python(f"ptxcache.build({source!r})", status=1, PTXCACHE_FROZEN=1).stderr.splitlines()[-1]
    assert "CacheMissError" in error and "k in kernel.cu" in error.replace("`", "") and "old" not in error


def test_the_command_ignores_no_signal_that_it_would_not_by_itself():
    command = ["grep", "SigIgn", "/proc/self/status"]
    assert cli("run", *command).stdout == execute(command).stdout


def test_a_signal_to_the_group_arrives_once():
    code = """
        import signal
        awaited = [signal.SIGTERM, signal.SIGUSR1]
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        for _ in range(3):
            print(flush=True)
            print(signal.sigwait(awaited).name, signal.sigtimedwait(awaited, 0.3))
        """
    command = [sys.executable, "-m", "ptxcache", "run", "--stats", write("app.py", code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        for send, number in ((os.killpg, signal.SIGTERM), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGUSR1)):
            process.stdout.readline()
            send(process.pid, number)
            assert process.stdout.readline() == f"{number.name} None\n"


def test_a_nested_run_adds_to_the_outer_one():
    code = "import os; ptxcache.compile_to_ptx(kernel(1)); print(os.environ['PTXCACHE_RUN_ON'])"
    inner = ["run", "--stats", "--with", "tvm", "--record", "inner.jsonl", write("app.py", script(code))]
    done = cli("run", "--stats", "--with", "cupy", "--record", "outer.jsonl", "-m", "ptxcache", *inner)
    assert done.stderr.count("1 miss") == 2 and {"tvm=tvm", "cupy=cupy"} == set(done.stdout.split())
    assert Path("inner.jsonl").read_text() == Path("outer.jsonl").read_text() != ""


def test_older_pythons_run_as_they_would_without():
    found = [*Path.home().glob(".pyenv/versions/3.[0-9].*/bin/python"), *Path("/usr/bin").glob("python3.[0-9]")]
    write("site/sitecustomize.py", "print('theirs')")
    for interpreter in [sys.executable, *found]:
        command = [interpreter, "-c", "import sys; print(sys.path, sys.modules.get('sitecustomize'))"]
        for path in ("site", None):
            alone = execute(command, PYTHONPATH=path).stdout
            done = cli("run", "--with", "all", *command, PYTHONPATH=path)
            assert not done.stderr and (done.stdout.endswith(alone) if path else alone.split("]")[0] in done.stdout)
    if not found:
        pytest.skip("there is no Python 3.9 or older")
