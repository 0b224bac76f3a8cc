"""`ptxcache run --trace`, and the table of `--stats`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import children, cli, execute, is_running, script, wait_until, write

RANKS = """
    import os, time
    is_child = os.fork() == 0
    ptxcache.cached("k", lambda: time.sleep(0.5) or b"", name="slow")
    os._exit(0) if is_child else os.wait()
    """


def test_one_rank_compiles_and_the_other_waits():
    said = cli("run", "--stats", "--trace", "start.json", write("app.py", script(RANKS))).stderr
    header, row = (line.split() for line in said.splitlines()[-2:])
    assert header[:5] == ["COMPILER", "LOCAL", "BUNDLE", "TIER", "MISSES"] and row[:5] == ["cached", "1", "0", "0", "1"]
    events = json.loads(Path("start.json").read_text())
    (compiler,) = {event["pid"] for event in events if event["name"] == "compiling slow"}
    (hit,) = [event for event in events if event["name"] == "local hit slow"]
    phases = [event["ph"] for event in events]
    assert hit["pid"] != compiler and phases.count("B") == phases.count("E") == 4


def test_after_a_kill_the_trace_shows_what_was_running_and_the_command_is_gone():
    app = write("app.py", script("import time; ptxcache.cached('k', lambda: time.sleep(600), name='endless')"))
    trace = write("start.json", "")
    with subprocess.Popen([sys.executable, "-m", "ptxcache", "run", "--trace", trace, app]) as run:
        wait_until(lambda: "compiling endless" in trace.read_text())
        started = children(run.pid)
        run.kill()
    wait_until(lambda: not any(map(is_running, started)))
    # The format lets the list stay open, with a comma at its end.
    last = json.loads(trace.read_text().removesuffix(",\n") + "]")[-1]
    assert (last["ph"], last["name"]) == ("B", "compiling endless")


def test_another_file_is_not_overwritten():
    assert "not a trace" in cli("run", "--trace", write("app.py", "print(1)"), "true", status=2).stderr
    assert Path("app.py").read_text() == "print(1)"


@pytest.mark.parametrize("number", [signal.SIGXCPU, signal.SIGWINCH, signal.SIGRTMIN + 3])
def test_any_signal_reaches_the_command(number):
    code = f"import signal as s; s.signal({number:d}, lambda *_: exit(7)); print(flush=True); s.pause()"
    with subprocess.Popen(
        [sys.executable, "-m", "ptxcache", "run", "--stats", "-c", code], stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.send_signal(number)
        assert run.wait(60) == 7


def test_the_status_stays_with_no_stderr_and_an_emptied_temporary_folder():
    Path("tmp").mkdir()
    line = '"$0" -m ptxcache run --stats sh -c "rm -r tmp/*; exit 3" 2>&-'
    assert execute(["sh", "-c", line, sys.executable], status=None, TMPDIR="tmp", PTXCACHE_PUSH="tier").returncode == 3
