"""The dependency file of a cached compile, with paths as this command spells them."""

from __future__ import annotations

import os

from ...base.files import absolute
from ...cache.lookup import Lookup
from ...headers.toolkit import ToolkitList
from ...request.choice import Choice
from ...request.search import Search
from ...store.entry import Entry
from .command import escaped_for_make
from .job import LauncherJob


def _as_spelled(job: LauncherJob) -> Search:
    """The job's roots as the command spells them. To ninja, a relative and an absolute path are two files."""
    flags = job.command.flags
    files = [job.command.source, *flags.pre_includes]
    given = [*(os.path.dirname(path) or os.curdir for path in files), *flags.include_dirs, *flags.system_dirs]
    spellings = {absolute(path): path.rstrip("/") for path in reversed(given)}
    return job.request.search.moved([spellings.get(root, root) for root in job.request.search.roots])


def _headers(job: LauncherJob, entry: Entry, lookup: Lookup) -> list[str]:
    """What a dependency file lists, with this checkout's paths."""
    facts = entry.record["parts"][0]["reads"]
    if entry.not_stored and not facts:
        return job.listed or []
    search = _as_spelled(job)
    paths = [search.path(root, name).removeprefix("./") for root, name, _ in facts.get("files", ())]
    if (
        job.command.lists_system_headers
        and "toolkit" in facts
        and (not lookup.frozen or job.command.choice is Choice.CXX)
    ):
        tool = job.tool(lookup.context)
        paths += ToolkitList.unpack(entry.toolkit).paths(tool.include_roots) if tool else []
    return list(dict.fromkeys(paths))


def dependency_rule(job: LauncherJob, entry: Entry, lookup: Lookup) -> bytes:
    command = job.command
    headers = _headers(job, entry, lookup)
    colon = ":" if command.choice is Choice.CXX else " :"
    rule = f"{command.dep_target}{colon} " + " \\\n    ".join(map(escaped_for_make, [command.source, *headers])) + "\n"
    return os.fsencode(rule + "".join(f"\n{escaped_for_make(path)}:\n" for path in headers if command.phony_targets))
