"""`ptxcache run`: run a command with adapters installed, and compilers intercepted, in every process that it starts."""

from __future__ import annotations

import os
import sys
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ..adapters.registry import ADAPTERS, COMPILERS, FOLDERS, check_name, other_adapters
from ..base.config import CATCH, RUN_ID, as_variable, new_run_id, settings
from ..base.programs import undo_locale_change, which
from .starting import Command, become

if TYPE_CHECKING:
    import argparse

_STARTUP = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "adapters", "startup")
_PLACES = ("PTXCACHE_DIR", "PTXCACHE_PUSH", "PTXCACHE_RECORD")
_OWN_OPTIONS = {
    "--with": 1,
    "--record": 1,
    "--trace": 1,
    "--folder": 1,
    "--stats": 0,
    "-h": 0,
    "--help": 0,
}  # and how many values each takes


def make_run_parser() -> argparse.ArgumentParser:
    import argparse

    parser = argparse.ArgumentParser(
        prog="ptxcache run",
        usage="ptxcache run [--with NAMES] [--folder DIR] [--stats] [--trace FILE] [--record FILE] COMMAND...",
        description="Run a command with its kernels cached, in its child processes too. "
        "COMMAND is any program, such as `python app.py` or `pytest`, or just `app.py` or `-m module`.",
    )
    names = ", ".join([*ADAPTERS, *FOLDERS])
    parser.add_argument(
        "--with",
        dest="adapters",
        action="append",
        metavar="NAMES",
        help=f"with commas between: adapters ({names}), compilers ({', '.join(COMPILERS)}), or all; default: all",
    )
    parser.add_argument("--folder", action="append", default=[], metavar="DIR", help="carry this cache folder too")
    parser.add_argument("--stats", action="store_true", help="end with a table of hits, misses and times")
    parser.add_argument("--trace", metavar="FILE", help="write a timeline to FILE, for Perfetto")
    parser.add_argument(
        "--record", metavar="FILE", help="add each request to FILE for `ptxcache warm`, but no nvcc or g++ command"
    )
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Split the arguments into our options and the command. An unknown option, such as -m, is taken to be Python's."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in _OWN_OPTIONS:
        at += 1 + _OWN_OPTIONS.get(arguments[at], 0)
    command = arguments[at:]
    return arguments[:at], command[1:] if command[:1] == ["--"] else command


def _is_for_python(word: str) -> bool:
    """Whether a command's first word is a script or an option of Python's, and not a program."""
    if word.startswith("-") or os.path.isfile(os.path.join(word, "__main__.py")):
        return True
    if word.endswith(".py"):
        return os.path.exists(word) or which(word) is None
    if not os.path.isfile(word):
        return False
    with open(word, "rb") as file:
        first_line = file.readline(256)
    if first_line.startswith((b"\x7fELF", b"MZ")):
        return False
    if not first_line.startswith(b"#!"):
        return True
    # An environment's command, such as its `torchrun`, lies beside the Python that it must run under.
    interpreter = os.fsdecode(first_line[2:].strip())
    is_installed_command = os.path.realpath(os.path.dirname(interpreter)) == os.path.dirname(os.path.realpath(word))
    return "python" in interpreter and not is_installed_command


def _program(command: list[str]) -> Command:
    if _is_for_python(command[0]):
        return Command(sys.executable, [sys.executable, *command])
    # The environment that ptxcache is installed in need not be activated.
    if found := which(command[0]):
        return Command(found, command)
    found = which(os.path.join(os.path.dirname(sys.executable), command[0]))
    if found is None:
        raise ValueError(f"{command[0]} is not a program on PATH, or a script")
    return Command(found, [found, *command[1:]])


def _adapter_variables(names: list[str], *, mentions_others: bool) -> dict[str, str]:
    """What the sitecustomize needs: which adapters to install, and which to mention, at which import."""
    names = names + [pair.partition("=")[0] for pair in os.environ.get("PTXCACHE_RUN_ON", "").split()]  # an outer run's
    modules = FOLDERS | {name: (row.framework,) for name, row in ADAPTERS.items()}
    on = [f"{name}={module}" for name in dict.fromkeys(names) for module in modules.get(name, [name])]
    off = [f"{name}={row.compiles_in or row.framework}" for name, row in ADAPTERS.items() if name not in names]
    return {"PTXCACHE_RUN_ON": " ".join(on), "PTXCACHE_RUN_OFF": " ".join(off if mentions_others else ())}


def _with_full_paths() -> dict[str, str]:
    """Our variables that hold paths, made absolute, because the command's processes may run in any directory."""

    def full(place: str) -> str:
        return place if "://" in place else os.path.abspath(os.path.expanduser(place))

    found = {name: full(place) for name in _PLACES if (place := os.environ.get(name, "").strip())}
    if os.path.isfile(key := os.environ.get("PTXCACHE_SIGNING_KEY", "")):
        found["PTXCACHE_SIGNING_KEY"] = full(key)
    if tiers := [place.strip() for place in settings().shared.split(",") if place.strip()]:
        found["PTXCACHE_SHARED"] = ",".join(map(full, tiers))
    return found


def _environment(named: list[str]) -> dict[str, str]:
    """The command's environment, for the names after --with."""
    adapters = [name for name in named if name not in ("all", *COMPILERS)]
    for name in adapters:
        check_name(name, also=(*COMPILERS, "all"))
    compilers = [name for name in COMPILERS if name in named or "all" in named]
    if "all" in named:
        adapters = [*ADAPTERS, *FOLDERS, *other_adapters()]
    os.environ.setdefault(RUN_ID, new_run_id())
    environment = dict(os.environ) | _with_full_paths()
    if compilers:
        from ..catching.environment import catching

        environment = catching(environment, compilers, named)
    environment |= _adapter_variables(adapters, mentions_others=CATCH not in environment)
    if _STARTUP not in environment.get("PYTHONPATH", "").split(os.pathsep):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, environment.get("PYTHONPATH")]))
    return environment


def run(arguments: list[str]) -> int:
    own, words = _split(arguments)
    # A bare run is spared the import of argparse.
    options: Any = SimpleNamespace(adapters=None, folder=[], stats=False, trace=None, record=None)
    if own:
        options = make_run_parser().parse_args(own)
    if options.record and options.record.endswith(".py"):
        raise ValueError(f"--record needs a file to write before the script; {options.record} looks like the script")
    if not words:
        make_run_parser().print_help(sys.stderr)
        return 2
    undo_locale_change()
    named = [name.strip() for text in options.adapters or ["all"] for name in text.split(",")]
    for folder in options.folder:
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise ValueError(f"--folder needs a directory before the command; {folder} is a file")
        if os.path.join(os.getcwd(), "").startswith(os.path.join(os.path.realpath(folder), "")):
            raise ValueError(f"--folder is for a cache; {folder} holds the working directory")
    environment = _environment(named)
    command = _program(words)
    if options.record:
        from ..jobs.recording import start_recording

        environment["PTXCACHE_RUN_RECORDS"] = as_variable(settings().recordings)
        environment["PTXCACHE_RECORD"] = os.path.abspath(options.record)
        start_recording(environment["PTXCACHE_RECORD"])
    if os.name == "nt":
        import subprocess

        return subprocess.call(command.words, executable=command.path, env=environment)
    if options.stats or options.trace or options.folder or "driver" in named or settings().push:
        from .run_around import run_around

        os.environ.update(_with_full_paths())
        run_around(command, environment, options, carries_driver="driver" in named)
    become(command, environment)
