"""Runs the compiler commands in a JSON file under their conditions, and prints all that a build tool could see."""

import contextlib
import hashlib
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

OLD = b"an old output"


def prepare_output(path, how):
    """Returns the handle through which the caller reads the output, if it has one."""
    if how in ("old", "hard link"):
        path.write_bytes(OLD)
    if how == "hard link":
        os.link(path, "out/other")
    if how in ("symbolic link", "link to an empty file"):
        Path("out/other").write_bytes(OLD if how == "symbolic link" else b"")
    if how in ("symbolic link", "link to an empty file", "dangling link"):
        path.symlink_to("other")
    if how == "open and old":
        path.write_bytes(OLD)
    return open(os.open(path, os.O_RDONLY | os.O_CREAT), "rb") if how.startswith("open") else None


def fingerprint(data):
    """nvcc's objects name its temporary files, so only their size can be compared."""
    return len(data) if b"tmpxft" in data else hashlib.sha256(data).hexdigest()


def run(case):
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")
    handle = prepare_output(Path(case["output"]), case["output is"])

    def in_child():
        for name in case["ignored"]:
            signal.signal(getattr(signal, name), signal.SIG_IGN)
        for descriptor in case["closed"]:
            os.close(descriptor)

    ours, theirs = pty.openpty() if case["terminal"] else os.pipe()
    with open("size.h") as header:
        os.dup2(header.fileno(), 7)
    options = {"stdout": subprocess.PIPE, "stderr": theirs, "pass_fds": [7], "preexec_fn": in_child}
    done = subprocess.run(case["command"], env=os.environ | case["variables"], **options)
    os.close(theirs)
    said = b""
    with contextlib.suppress(OSError):
        while more := os.read(ours, 4096):
            said += more
    os.close(ours)
    files = {
        path.name: [path.is_symlink(), path.exists() and fingerprint(path.read_bytes())]
        for path in sorted(Path("out").iterdir())
    }
    return [done.returncode, ascii(done.stdout), ascii(said), files, handle and fingerprint(handle.read())]


os.dup2(0, 7)  # so that no other file gets this number
for each in json.loads(Path(sys.argv[1]).read_text()):
    print(json.dumps(run(each)))
with contextlib.suppress(ChildProcessError):
    print("another child:", os.wait())
