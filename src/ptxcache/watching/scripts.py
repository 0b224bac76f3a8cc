"""Wrapper scripts. A shell gets its variables, arguments and directory when it starts, so no call shows which it uses.

The script's text is the only evidence, and it is used only to make an entry depend on more.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ..base.config import COMPILER_VARIABLES
from ..base.files import read_or_empty
from .trace import EXAMINED, PRESENT, READ, SEES_PATHS, STARTED, VARIABLE, Event, Trace

# These variables are in the key already, are set by us or by the shell, or are covered by the files that were found.
NEVER_INPUTS = (
    "|".join(COMPILER_VARIABLES)
    + r"|PATH|LD_PRELOAD|ASAN_OPTIONS|TMPDIR|PWD|OLDPWD|SHLVL|_|PTXCACHE_\w+|CCACHE_DISABLE"
)
_SHELL = re.compile(r"(ba|da|k|z)?sh")
_OTHER_INTERPRETER = re.compile(r"(python|perl|ruby|node)[\d.]*")
_COMMENT = re.compile(r"(?m)^\s*#.*")
# A script's own path, and what it works out from that alone. An entry depends on that path anyway.
_SELF = r'"?\$\{?(0|BASH_SOURCE(\[0\])?)\}?(/\.\.)*"?'
_FROM_SELF = re.compile(
    rf"(\$\(|`) *((dirname|basename|readlink|realpath)( -\S+)* {_SELF}|cd( -\S+)* {_SELF}[^)\n]*&& pwd( -P)?) *[)`]"
)
# The arguments are passed on whole, by `exec` or by a plain command on the last line.
_ARGUMENTS = r'"?\$(@|\*|\{@\})"?'
_PASSED_ON = re.compile(rf"(?m)(\bexec |^(?=[^;&|\[\n]*(\|\| exit.*)?\s*\Z))(?P<command>[^;&|\n]*?){_ARGUMENTS}")
# How else a shell script can learn of paths: its directory, its arguments, and another program's output.
_USES_PATHS = re.compile(r"(?m)PWD|\bpwd\b|\$\{?[@*1-9]|\bgetopts\b|\bfor\s+\w+\s*(;|$|do\b)|\$\(|`")


def _may_use_paths(text: str) -> bool:
    """False only for a shell script that has nothing left of `_USES_PATHS` once the harmless uses are taken out."""
    first_line = text.partition("\n")[0]
    if first_line.startswith("#!") and not any(_SHELL.fullmatch(word) for word in re.split(r"[/\s]", first_line)):
        return True
    text = _COMMENT.sub("", text).replace("\\\n", " ")
    while _FROM_SELF.search(text):
        text = _FROM_SELF.sub("$0", text)
    return bool(_USES_PATHS.search(_PASSED_ON.sub(r"\g<command>", text)))


def _uses_by_interpreters(trace: Trace) -> Iterator[Event]:
    """The files that interpreters have read or tested."""
    started = set()
    is_interpreter = {"": False}  # "" is this process; any other that has not started a program is a subshell
    for event in list(trace.of_kind(STARTED, READ, PRESENT)):
        kind, process, path, _ = event
        if kind == STARTED:
            started.add((process, path))
            name = os.path.basename(path)
            is_interpreter[process] = bool(_SHELL.fullmatch(name) or _OTHER_INTERPRETER.fullmatch(name))
            continue
        if kind == READ and (process, path) in started:  # it was started as a script, through its `#!` line
            is_interpreter[process] = True
        if is_interpreter.get(process, True) and trace.is_input(path):
            yield event


def note_scripts(trace: Trace) -> None:
    """Add to the trace what the scripts that ran may have depended on."""
    scripts = set()
    for kind, process, path, _ in _uses_by_interpreters(trace):
        if kind == READ:
            scripts.add(trace.full_path(path))
        elif os.path.isfile(trace.full_path(path)):
            trace.add(EXAMINED, path, process=process)
    for name in set(map(os.path.basename, trace.paths(STARTED))):
        if _OTHER_INTERPRETER.fullmatch(name):
            trace.add(SEES_PATHS, detail=name)
    for script in sorted(scripts):
        text = read_or_empty(script).decode("latin-1")
        if "\0" in text:
            continue
        for word in set(re.findall(r"[A-Za-z_]\w*", text, re.ASCII)):
            if not re.fullmatch(NEVER_INPUTS, word):
                trace.add(VARIABLE, detail=word)
        if _may_use_paths(text):
            trace.add(SEES_PATHS, detail=os.path.basename(script))
