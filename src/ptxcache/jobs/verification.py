"""PTXCACHE_VERIFY=1: whether a hit has the code of a new build."""

from __future__ import annotations

from ..binary.compare import code_of
from ..binary.kinds import Kind
from ..cache.job import Context
from ..request.link import LinkRequest
from ..store.entry import Entry
from ..store.record import tools_of
from ..toolchain.link_dispatch import linker_for, run_link
from ..toolchain.registry import choice_of_tool
from .entries import input_of


def _code(entry: Entry, context: Context) -> list[bytes]:
    if entry.record["kind"] != Kind.LTOIR:
        return code_of(entry.data)
    # LTO-IR is opaque, and contains the directory that it was made in. So compile it, and compare the result.
    choice = choice_of_tool(entry.record["parts"][0]["tool"])
    alone = LinkRequest([input_of(entry)], (), (), entry.record["arch"], choice, relocatable=True)
    return code_of(run_link(alone, linker_for(alone, context.memo))[1])


def have_same_code(cached: Entry, fresh: Entry, context: Context) -> bool:
    if fresh.data == cached.data or _code(fresh, context) == _code(cached, context):
        return True
    # An entry from `use_bundle` is meant to be used with other compilers too, whose code may differ.
    return cached.is_shipped and tools_of(cached.record) != tools_of(fresh.record)
