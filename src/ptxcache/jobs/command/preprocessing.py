"""Runs only the preprocessor of a command, and reduces its output to what decides the result."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from itertools import compress
from typing import NamedTuple

from ...base.files import list_folder, read_or_empty
from ...base.fingerprints import content_digest, memo_name, read_regular
from ...base.scratch import scratch_folder
from ...toolchain.workers.process import worker_environment
from ...watching.programs import note_launch, watching_programs
from ...watching.trace import Trace
from .cxx import CxxCommand
from .line import CompilerCommand

# nvcc names its temporary files after the process and a counter.
_TEMPORARY_NAME = re.compile(r"tmpxft_\w+-\d+_")
_LINE_MARKER = re.compile(rb'\n# \d+ (".*)')
_ONLY_A_COMMENT = re.compile(rb"\s*(//.*|/\*((?!\*/).)*\*/\s*)?")
# gcc takes such a comment for an attribute.
_FALL_THROUGH = re.compile(rb"(?i)fall(s|ing)?[ \t-]*thr(ough|u)")


class Preprocessed(NamedTuple):
    texts: dict[str, bytes]  # for each pass
    trace: Trace
    dependency_rule: bytes  # what g++ would write to its dependency file; empty for nvcc


def texts_of_nvcc(scratch: str) -> dict[str, bytes]:
    """The passes that nvcc has left in its temporary folder."""
    names = [name for name in list_folder(scratch) if name.endswith(".ii")]
    return {_TEMPORARY_NAME.sub("", name): read_or_empty(f"{scratch}/{name}") for name in names}


def _run(command: list[str], environment: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    note_launch(command[0])
    return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)


def _passes_of_nvcc(program: str, arguments: list[str], scratch: str) -> dict[str, bytes] | None:
    """Runs the steps with -E that nvcc says it would run. If they differ from its real ones, so do the texts."""
    from shutil import which

    said = os.fsdecode(_run([program, "--dryrun", *arguments], worker_environment()).stderr)
    steps = [line.removeprefix("#$ ") for line in said.splitlines() if line.startswith("#$ ")]
    environment = worker_environment()
    for step in steps:
        name, is_set, value = step.partition("=")
        if is_set and name.isidentifier():
            environment[name] = value
        elif "-E" in (words := shlex.split(step)):
            done = _run([which(words[0], path=environment.get("PATH")) or words[0], *words[1:]], environment)
            if done.returncode or done.stderr:
                return None
    return texts_of_nvcc(scratch) or None


def preprocess(command: CompilerCommand, program: str) -> Preprocessed | None:
    """None if the preprocessor fails or has anything to say."""
    with scratch_folder() as scratch:
        trace = Trace(scratch)
        trace.directory = os.getcwd()
        with watching_programs(trace):
            if isinstance(command, CxxCommand):
                done = _run([program, *command.preprocessing_arguments(f"{scratch}/rule")], worker_environment())
                texts = None if done.returncode or done.stderr else {"": done.stdout}
            else:
                texts = _passes_of_nvcc(program, command.arguments, scratch)
        rule = read_or_empty(f"{scratch}/rule")
    return None if texts is None else Preprocessed(texts, trace, rule)


def _without_line_numbers(text: bytes) -> bytes:
    """Keeps each line of code with its indentation, and each change of file."""
    first, *rest = _LINE_MARKER.split(b"\n" + text)
    pieces = [first]
    last_marker = b""
    for marker, code in zip(rest[::2], rest[1::2], strict=True):
        if marker != last_marker and code.strip():
            pieces.append(b"\n# " + marker)
            last_marker = marker
        pieces.append(code)
    lines = b"".join(pieces).split(b"\n")
    return b"\n".join(compress(lines, map(bytes.strip, lines)))  # without the blank ones


def _counts(line: bytes) -> bool:
    is_comment = line.lstrip()[:1] in (b"", b"/") and _ONLY_A_COMMENT.fullmatch(line)
    return not is_comment or bool(_FALL_THROUGH.search(line))


def _lines_that_count(path: str, *, with_places: bool) -> list[tuple[int, bytes]]:
    """The preprocessor's output has neither columns nor comments, so those come from the user's own files."""
    text = read_regular(path) or b""
    if with_places:
        return [(number, line) for number, line in enumerate(text.split(b"\n")) if _counts(line)]
    if b"fall" not in text.lower():
        return []
    code = filter(_counts, text.split(b"\n"))
    return [(number, line) for number, line in enumerate(code) if _FALL_THROUGH.search(line)]


def digest_of_text(texts: dict[str, bytes], own_files: list[str], *, with_places: bool) -> str:
    """`with_places` is for a result that has lines and columns in it."""
    reduced = {
        name: content_digest(text if with_places else _without_line_numbers(text)) for name, text in texts.items()
    }
    lines = [found for path in sorted(set(own_files)) if (found := _lines_that_count(path, with_places=with_places))]
    return memo_name(sorted(reduced.items()), lines)
