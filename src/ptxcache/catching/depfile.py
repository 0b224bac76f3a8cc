"""The dependency file of a cached compile, with paths as this command spells them."""

from __future__ import annotations

import os

from ..cache.lookup import Lookup
from ..jobs.command.job import CommandJob
from ..jobs.command.line import escaped_for_make
from ..jobs.entries import other_headers, own_files, steps_in
from ..request.choice import Choice
from ..request.search import SYSTEM_DIR
from ..store.entry import Entry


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


def dependency_rule(job: CommandJob, entry: Entry, lookup: Lookup) -> bytes:
    command = job.command
    headers = _headers(job, entry, lookup)
    colon = ":" if command.choice is Choice.CXX else " :"
    rule = f"{command.dep_target}{colon} " + " \\\n    ".join(map(escaped_for_make, [command.source, *headers])) + "\n"
    return os.fsencode(rule + "".join(f"\n{escaped_for_make(path)}:\n" for path in headers if command.phony_targets))
