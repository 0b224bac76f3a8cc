"""`ptxcache nvcc ARGS`: nvcc, with its compiles cached."""

from __future__ import annotations

import os
import sys

from ...base import log
from ...base.config import settings
from ...base.files import absolute, write_file
from ...cache.lookup import Lookup
from ...cache.public import lookup_for
from ...errors import ToolchainError
from ...headers.toolkit import ToolkitList
from ...request.search import Search
from ...store.entry import Entry
from ...toolchain.nvcc import find_nvcc, named_nvcc
from .command import NvccCommand, Unsupported
from .job import LauncherJob, NvccFailed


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
    if job.command.lists_system_headers and "toolkit" in facts and not lookup.frozen:
        tool = job.nvcc(lookup.context)
        paths += ToolkitList.unpack(entry.toolkit).paths(tool.include_roots) if tool else []
    return list(dict.fromkeys(paths))


def _dependency_rule(command: NvccCommand, headers: list[str]) -> bytes:
    def escaped(path: str) -> str:
        return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")

    rule = f"{command.dep_target} : " + " \\\n    ".join(map(escaped, [command.source, *headers])) + "\n"
    return os.fsencode(rule + "".join(f"\n{escaped(path)}:\n" for path in headers if command.phony_targets))


def _say(stdout: bytes, stderr: bytes) -> None:
    for stream, text in ((sys.stdout, stdout), (sys.stderr, stderr)):
        stream.flush()
        stream.buffer.write(text)
        stream.buffer.flush()


def _cached(arguments: list[str], nvcc: str | None, lookup: Lookup) -> int:
    command = NvccCommand(arguments)
    job = LauncherJob(command, nvcc)
    try:
        entry, hit = lookup.fetch(job)
    except NvccFailed as failure:
        _say(failure.done.stdout, failure.done.stderr)
        status = failure.done.returncode
        return status if status >= 0 else 128 - status
    if hit:
        write_file(os.path.realpath(command.output), entry.data)
    # A list that was cut short stays as nvcc left it.
    if command.depfile and (hit or job.listed is not None):
        write_file(os.path.realpath(command.depfile), _dependency_rule(command, _headers(job, entry, lookup)))
    _say(job.with_paths(entry.record["parts"][0]["stdout"]), job.with_paths(entry.record["log"]))
    return 0


def launch(arguments: list[str]) -> int:
    """The first argument can be the nvcc to use, as CMake gives it to a launcher."""
    if arguments and os.path.basename(arguments[0]).removesuffix(".exe") == "nvcc":
        nvcc: str | None = named_nvcc(arguments[0])
        arguments = arguments[1:]
    else:
        nvcc = find_nvcc()
    lookup = lookup_for(None, settings())
    if settings().recordings:
        log.warn("`ptxcache nvcc` is not recorded; to warm it, run the build and then `ptxcache export`")
    try:
        if lookup.store.keeps_entries:
            return _cached(arguments, nvcc, lookup)
    except Unsupported as why:
        from ...cache.history import remember_not_cached

        command = " ".join(["nvcc", *arguments])
        remember_not_cached(lookup.store, command, f"nvcc-{why}", f"passed to nvcc untouched ({why})")
    if nvcc is None or not os.path.exists(nvcc):
        raise ToolchainError("this command needs the real nvcc, which is not on PATH or under CUDA_HOME")
    if os.name == "nt":
        import subprocess

        return subprocess.call([nvcc, *arguments])
    os.execv(nvcc, [nvcc, *arguments])
