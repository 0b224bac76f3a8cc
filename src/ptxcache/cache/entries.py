"""Making the entry for a job's result."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

from ..binary.kinds import Kind
from ..request.keys import digest
from ..store.entry import Entry
from ..toolchain.tools import Severity
from .job import Job

if TYPE_CHECKING:
    from ..store.record import Record, Step
    from ..toolchain.workers.messages import Reply


def warnings_in(step: Step) -> list[str]:
    """Why a step may have given other code than nvcc would."""
    reported = [text for severity, text in step.get("differences", ()) if severity != Severity.PREFERENCE]
    return [f"the result may differ from nvcc's: {text}" for text in reported]


def log_with_warnings(log: str, step: Step) -> str:
    warnings = [f"warning: {text}" for text in warnings_in(step)]
    return "\n".join([log, *warnings]).strip() if warnings else log


def make_entry(job: Job, kind: Kind, reply: Reply, steps: list[Step], data: bytes, toolkit: bytes = b"") -> Entry:
    request = job.describe()
    record: Record = {
        "key": job.key,
        "kind": kind.value,
        "arch": request["arch"],
        "digest": digest(data),
        "request": request,
        "parts": steps,
        "log": reply["log"],
        "names": reply["names"],
        "kernels": reply["kernels"],
        "variables": reply["variables"],
    }
    packed_source = zlib.compress(job.source, 1) if job.source else b""
    return Entry(record, data, toolkit, packed_source, reply["milliseconds"])
