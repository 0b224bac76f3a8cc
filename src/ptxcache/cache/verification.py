"""PTXCACHE_VERIFY=1: build every hit again, and compare."""

from __future__ import annotations

from ..binary.compare import code_of
from ..binary.kinds import Kind
from ..errors import VerificationError
from ..request.link import LinkRequest
from ..store.entry import Entry
from ..toolchain.link_dispatch import linker_for, run_link
from ..toolchain.registry import choice_of_tool
from .explain import title, tools_of
from .job import Context, Job
from .link_job import input_of


def _code(entry: Entry, context: Context) -> list[bytes]:
    if entry.record["kind"] != Kind.LTOIR:
        return code_of(entry.data)
    # LTO-IR is opaque, and names the directory that it was made in. What it compiles to can be compared.
    choice = choice_of_tool(entry.record["parts"][0]["tool"])
    alone = LinkRequest([input_of(entry)], (), (), entry.record["arch"], choice, relocatable=True)
    return code_of(run_link(alone, linker_for(alone, context.memo))[1])


def verify_hit(job: Job, cached: Entry, context: Context) -> None:
    """`context` is that of an empty cache, with no precompiled header."""
    fresh = job.repeat(cached, context)
    if fresh.data == cached.data or _code(fresh, context) == _code(cached, context):
        return
    then, now = tools_of(cached.record), tools_of(fresh.record)
    if cached.is_shipped and then != now:  # it is meant to serve under another compiler
        return
    tools = "" if then == now else f" It was built with {then}, and now {now}."
    raise VerificationError(
        f"PTXCACHE_VERIFY: the cached code of {title(job.describe())} differs from a new build.{tools} "
        f"Look at it with `ptxcache show {job.key[:12]}`, and remove it with `ptxcache prune {job.key[:12]}`."
    )
