"""`ptxcache run`: become `python`, with the drop-in armed in it and in every Python that it starts."""

from __future__ import annotations

import os
import sys

_USAGE = """\
usage: ptxcache run [--record FILE] script.py [ARGS...]
       ptxcache run [--record FILE] -m module [ARGS...]

Run a Python program with PyCUDA's compiles cached, in its child processes too.
All after the options goes to python as it is.

options:
  --record FILE  add every request to FILE, for `ptxcache warm FILE`"""


def run(arguments: list[str]) -> int:
    environment = dict(os.environ)
    if arguments[:1] and arguments[0].partition("=")[0] == "--record":
        _, glued, path = arguments[0].partition("=")
        path, arguments = (path, arguments[1:]) if glued else ("".join(arguments[1:2]), arguments[2:])
        if path.endswith(".py"):
            raise ValueError(f"--record needs a file to write before the script; {path} looks like the script")
        if path and arguments:
            from ..cache.recorder import start_recording

            environment["PTXCACHE_RECORD"] = os.path.abspath(path)
            start_recording(environment["PTXCACHE_RECORD"])
    arguments = arguments[1:] if arguments[:1] == ["--"] else arguments
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_USAGE, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    startup = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "integrations", "startup")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, environment.get("PYTHONPATH")]))
    command = [sys.executable, *arguments]
    if os.name == "nt":
        import subprocess

        return subprocess.call(command, env=environment)
    os.execve(sys.executable, command, environment)
