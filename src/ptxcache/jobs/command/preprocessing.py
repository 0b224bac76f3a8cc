"""Runs only the preprocessor of a command, and reduces its output to what decides the result."""

from __future__ import annotations

import os
import re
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
_ONLY_A_COMMENT = re.compile(rb"(?m)^[ \t]*(?://.*|/\*(?s:(?!\*/).)*\*/[ \t\r]*$)")
# gcc takes such a comment for an attribute.
_FALL_THROUGH = re.compile(rb"(?i)fall(s|ing)?[ \t-]*thr(ough|u)")


class Preprocessed(NamedTuple):
    texts: dict[str, bytes]  # for each pass
    trace: Trace
    dependency_rule: bytes  # what the command would write to its dependency file


def texts_of_nvcc(scratch: str) -> dict[str, bytes]:
    """The passes that nvcc has left in its temporary folder."""
    names = [name for name in list_folder(scratch) if name.endswith(".ii")]
    return {_TEMPORARY_NAME.sub("", name): read_or_empty(f"{scratch}/{name}") for name in names}


def preprocess(command: CompilerCommand, program: str, *, after_a_hit: bool = False) -> Preprocessed | None:
    """None if the preprocessor fails, or has anything to say before a hit.

    Only after a hit does it get the caller's descriptors. Before, it could drain a pipe that the compiler will need.
    """
    with scratch_folder() as scratch:
        trace = Trace(scratch)
        trace.directory = os.getcwd()
        with watching_programs(trace):
            note_launch(program)
            words = [program, *command.preprocessing_arguments(f"{scratch}/rule")]
            done = subprocess.run(
                words,
                env=worker_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                close_fds=not after_a_hit,
                check=False,
            )
        texts = {"": done.stdout} if isinstance(command, CxxCommand) else texts_of_nvcc(scratch)
        rule = read_or_empty(f"{scratch}/rule") if command.depfile else b""
    return None if done.returncode or (done.stderr and not after_a_hit) else Preprocessed(texts, trace, rule)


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


def _as_blank_lines(comment: re.Match[bytes]) -> bytes:
    return comment[0] if _FALL_THROUGH.search(comment[0]) else b"\n" * comment[0].count(b"\n")


def _without_comment(line: bytes) -> bytes:
    code, _, comment = line.partition(b"//")
    is_plain = b'"' not in code and b"/*" not in code and not _FALL_THROUGH.search(comment)
    return code.rstrip() if is_plain else line


def _lines_that_count(path: str, *, with_places: bool) -> object:
    """Preprocessed text shows no columns, tabs, comments or uses of macros, and gcc's warnings depend on those."""
    text = _ONLY_A_COMMENT.sub(_as_blank_lines, read_regular(path) or b"")
    lines = [(number, line) for number, line in enumerate(text.split(b"\n")) if line.strip()]
    if with_places:
        return lines
    keeps_all = b"fall" in text.lower()  # a directive after such a comment ends its effect
    return [_without_comment(line) for _, line in lines if keeps_all or not line.startswith(b"#define")]


def digest_of_text(texts: dict[str, bytes], own_files: list[str], *, with_places: bool, with_lines: bool) -> str:
    """`with_places` is for a result that has lines and columns in it. `with_lines` adds the code as written."""
    reduced = {
        name: content_digest(text if with_places else _without_line_numbers(text)) for name, text in texts.items()
    }
    paths = sorted(set(own_files)) if with_places or with_lines else []
    return memo_name(sorted(reduced.items()), [_lines_that_count(path, with_places=with_places) for path in paths])
