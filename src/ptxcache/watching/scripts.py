"""Wrapper scripts. A shell gets its variables, arguments and directory when it starts, so no call shows which it uses.

The script's text is the only evidence, and it is used only to make an entry depend on more.
"""

from __future__ import annotations

import os
import re

from ..base.config import COMPILER_VARIABLES
from ..base.files import read_or_empty
from .trace import EXAMINED, PRESENT, READ, SEES_PATHS, STARTED, VARIABLE, Trace

# These variables are in the key already, are set by us or by the shell, or are covered by the files that were found.
NEVER_INPUTS = (
    "|".join(COMPILER_VARIABLES)
    + r"|PATH|LD_PRELOAD|ASAN_OPTIONS|TMPDIR|PWD|OLDPWD|SHLVL|_|PTXCACHE_\w+|CCACHE_DISABLE"
)
_SHELL = re.compile(r"#![^\n]*\b(ba|da|k|z)?sh\b")
_COMMENT = re.compile(r"(?m)^\s*#.*")
# The ways in which a shell script can learn where it runs, or what its arguments are.
_USES_PATHS = re.compile(
    r"""(?mx)
      PWD | \bpwd\b
    | \$\{?[*1-9] | \bgetopts\b | \bfor\s+\w+\s*(;|$|do\b)   # it looks at its arguments
    | \b(for|case|set)\b.*\$\{?@ | =\(?"?\$\{?@ | \$\{?@[^|\n]*\|(?!\|)
    | (\$\(|`(?=.*`))(?!.*(\$\{?0|BASH_SOURCE))              # another program's output, unless about the script's path
    """
)


def _read_by_interpreters(trace: Trace) -> tuple[list[str], list[tuple[str, str]]]:
    """The scripts with the files that they sourced, and the process and path of each file that they only tested."""
    started = set()
    interpreters = set()  # the processes that read a file that they were started as, which is then a script
    scripts = []
    tested = []
    for kind, process, path, _ in trace.of_kind(STARTED, READ, PRESENT):
        if kind == STARTED:
            started.add((process, path))  # with `#!/usr/bin/env`, the interpreter starts after the script
            interpreters.discard(process)
        elif kind == READ and (process in interpreters or (process, path) in started):
            interpreters.add(process)
            scripts.append(trace.full_path(path))
        elif process in interpreters:
            tested.append((process, path))
    return list(dict.fromkeys(scripts)), tested


def note_scripts(trace: Trace) -> None:
    """Add to the trace what the scripts that ran may have depended on."""
    scripts, tested = _read_by_interpreters(trace)
    for process, path in tested:
        if os.path.isfile(trace.full_path(path)):
            trace.add(EXAMINED, path, process=process)
    for script in scripts:
        text = read_or_empty(script).decode("latin-1")
        if "\0" in text:
            continue
        for word in set(re.findall(r"[A-Za-z_]\w*", text, re.ASCII)):
            if not re.fullmatch(NEVER_INPUTS, word):
                trace.add(VARIABLE, detail=word)
        is_another_language = text.startswith("#!") and not _SHELL.match(text)
        if is_another_language or _USES_PATHS.search(_COMMENT.sub("", text)):
            trace.add(SEES_PATHS, detail=os.path.basename(script))
