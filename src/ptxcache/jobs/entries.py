"""Making the entry for a job's result, and reading its steps."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..base.keys import digest
from ..base.miss import Miss, Reason
from ..binary.kinds import Kind
from ..cache.job import Job
from ..request.link import LinkInput
from ..store.entry import Entry
from ..toolchain.tools import RECIPE, Tool

if TYPE_CHECKING:
    from ..store.record import Record, Step
    from ..toolchain.workers.messages import Reply, ToolReply
    from ..watching.facts import File


def warnings_in(step: Step) -> list[str]:
    """Why a step may have given other code than nvcc would."""
    # Only 0.2.0 wrote the severity `preference`.
    reported = [text for severity, text in step.get("differences", ()) if severity != "preference"]
    return [f"the result may differ from nvcc's: {text}" for text in reported]


def log_with_warnings(log: str, step: Step) -> str:
    warnings = [f"warning: {text}" for text in warnings_in(step)]
    return "\n".join([log, *warnings]).strip() if warnings else log


def step_of(tool: Tool, reply: ToolReply) -> Step:
    step: Step = {"tool": tool.name, "version": tool.version, "recipe": RECIPE, "touched": reply["touched"]}
    if reply["differences"]:
        step["differences"] = [("meaning", text) for text in reply["differences"]]
    return step


def why_not_stored(reply: ToolReply) -> Miss | None:
    return reply["not_stored"] and Miss(Reason(reply["not_stored"][0]), reply["not_stored"][1])


def steps_in(entry: Entry) -> list[tuple[Step, bytes]]:
    """Each step of the entry, with its packed dependency lists."""
    return [(step, entry.lists[step.get("start") : step.get("end")]) for step in entry.record["parts"]]


def own_files(step: Step, lists: bytes) -> list[File]:
    """The user's files that a step depends on."""
    from ..watching.facts import unpack
    from . import older

    if "touched" not in step:
        return older.own_files(step, lists)
    return unpack(lists)["own"].get("files", []) if lists else []


def other_headers(step: Step, lists: bytes) -> list[File]:
    """The headers that a step read from the compiler's own directories, or by their full paths."""
    from ..watching.facts import unpack
    from . import older

    if "touched" not in step:
        return older.other_headers(step, lists)
    return [file for file in unpack(lists)["tools"].get("files", []) if file[4]] if lists else []


def joined_steps(steps: list[tuple[Step, bytes]]) -> tuple[list[Step], bytes]:
    """Combine steps for one entry: the steps with their byte ranges, and the lists section.

    Equal lists are stored once.
    """
    section = b""
    placed: list[Step] = []
    for step, lists in steps:
        if lists not in section:
            section += lists
        start = section.index(lists)
        placed.append({**step, "start": start, "end": start + len(lists)})
    return placed, section


def entry_for_any_folder(entry: Entry, preprocessed: bytes | None, spellings: dict[str, str]) -> Entry | None:
    """A copy of a compile's entry that any folder can use.

    None if the preprocessed source is missing or names a folder.
    """
    from ..watching.named import without_maybe_named

    (step,) = entry.record["parts"]
    facts = preprocessed and without_maybe_named(step["touched"], preprocessed, spellings)
    if not facts:
        return None
    return entry.with_record({**entry.record, "parts": [{**step, "touched": facts}]})


def make_entry(
    job: Job,
    kind: str,
    data: bytes,
    steps: Sequence[Step] = (),
    lists: bytes = b"",
    *,
    milliseconds: int = 0,
    log: str = "",
    names: dict[str, str] | None = None,
    kernels: dict[str, str] | None = None,
    variables: dict[str, str] | None = None,
) -> Entry:
    """A new entry for the job's result. store/record.py describes the fields."""
    request = job.describe()
    record: Record = {
        "key": job.key,
        "kind": str(kind),
        "arch": request["arch"],
        "digest": digest(data),
        "request": request,
        "parts": list(steps),
        "log": log,
        "names": names or {},
        "kernels": kernels or {},
        "variables": variables or {},
    }
    return Entry(record, data, lists, zlib.compress(job.source, 1) if job.source else b"", milliseconds)


def entry_of_reply(job: Job, kind: Kind, reply: Reply, steps: list[Step], data: bytes, lists: bytes) -> Entry:
    symbols = {"names": reply["names"], "kernels": reply["kernels"], "variables": reply["variables"]}
    return make_entry(job, kind, data, steps, lists, milliseconds=reply["milliseconds"], log=reply["log"], **symbols)


def input_of(entry: Entry) -> LinkInput:
    """A compile's result, as an input of a link."""
    record = entry.record
    options: tuple[str, ...] = ()
    if record["kind"] == Kind.LTOIR and record["request"]["options"]:
        from ..request.option_routing import carried_to_link

        options = carried_to_link(record["request"]["options"], lto=True)
    name = record["request"]["name"]
    return LinkInput(entry.data, Kind(record["kind"]), record["arch"], name, record.get("digest", ""), options)
