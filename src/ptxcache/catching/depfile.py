"""The dependency file of a cached compile, with paths as this command spells them."""

from __future__ import annotations

import json
import os
import re

from ..cache.lookup import Lookup
from ..jobs.command.job import CommandJob
from ..jobs.command.line import escaped_for_make
from ..jobs.entries import other_headers, own_files, steps_in
from ..request.choice import Choice
from ..request.search import SYSTEM_DIR
from ..store.entry import Entry

_GCC_COLUMNS = 72


def _headers(job: CommandJob, entry: Entry, lookup: Lookup) -> list[str]:
    """To ninja, a relative and an absolute path are two files."""
    (step,) = steps_in(entry)
    folders = job.spellings() | {"/": "/"}
    if not job.command.lists_system_headers:
        folders = {anchor: path for anchor, path in folders.items() if anchor[0] != SYSTEM_DIR}
    elif not lookup.frozen or job.command.choice is Choice.CXX:
        tool = job.tool(lookup.context)
        folders |= tool.anchors if tool else {}
    listed = [file for file in (*own_files(*step), *other_headers(*step)) if file[4] and file[0] in folders]
    return list(dict.fromkeys(os.path.join(folders[anchor], name).removeprefix("./") for anchor, name, *_ in listed))


def _stored_headers(job: CommandJob, entry: Entry, lookup: Lookup) -> list[str] | None:
    """The compiler's own list, moved to this command's folders and escaped. None if the entry has no such list."""
    outputs = entry.outputs()
    tool = job.tool(lookup.context)
    if job.command.about_depfile not in outputs or tool is None:
        return None
    about = json.loads(outputs[job.command.about_depfile])
    old, new = about["folders"], job.spellings() | tool.anchors
    (step,) = steps_in(entry)
    moved = {}
    for anchor, name, *_ in (*own_files(*step), *other_headers(*step)):
        if anchor in old and anchor in new and old[anchor] != new[anchor]:
            was = escaped_for_make(os.path.normpath(os.path.join(old[anchor], name)))
            moved[was] = escaped_for_make(os.path.join(new[anchor], name).removeprefix("./"))
    first_rule = os.fsdecode(outputs[about["name"]]).replace("\\\n", " ").partition("\n")[0]
    _, *headers = re.findall(r"(?:\\ |\S)+", first_rule.partition(": ")[2])
    return [moved.get(os.path.normpath(path), path) for path in headers]


def _as_gcc_writes(target: str, paths: list[str], phony: list[str]) -> str:
    lines = [f"{target.removeprefix('./')}:"]
    for path in paths:
        if len(lines[-1]) + len(path) > _GCC_COLUMNS:
            lines.append("")
        lines[-1] += f" {path.removeprefix('./')}"
    return " \\\n".join(lines) + "\n" + "".join(f"{path}:\n" for path in phony)


def _as_nvcc_writes(target: str, paths: list[str], phony: list[str]) -> str:
    return f"{target} : " + " \\\n    ".join(paths) + "\n" + "".join(f"\n{path}:\n" for path in phony)


def _from_the_preprocessor(job: CommandJob, lookup: Lookup) -> bytes:
    """Empty where there is no compiler to ask."""
    from ..jobs.command.preprocessing import preprocess

    tool = job.tool(lookup.context)
    preprocessed = preprocess(job.command, tool.path, after_a_hit=True) if tool else None
    return preprocessed.dependency_rule if preprocessed else b""


def dependency_rule(job: CommandJob, entry: Entry, lookup: Lookup) -> bytes:
    command = job.command
    headers = _stored_headers(job, entry, lookup)
    if headers is None and (rule := _from_the_preprocessor(job, lookup)):
        return rule
    if headers is None:
        headers = [escaped_for_make(path) for path in _headers(job, entry, lookup)]
    paths = [escaped_for_make(command.source), *headers]
    written = _as_gcc_writes if command.choice is Choice.CXX else _as_nvcc_writes
    return os.fsencode(written(command.dep_target, paths, paths[1:] if command.phony_targets else []))
