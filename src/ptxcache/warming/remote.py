"""Runs tasks on any `concurrent.futures.Executor`.

Tasks and results are sent as bytes, so workers need no shared files.
"""

from __future__ import annotations

import io
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from ..api.cache import NO_CACHE
from ..base import log, wire
from ..base.scratch import scratch_folder
from ..base.version import VERSION
from ..errors import CompileError, Error, LinkError
from ..jobs.packing import Packed, Packer, Unpacker
from ..jobs.plan import Call, Plan
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.link import LinkExtras, LinkInput
from .tasks import Task

# Enough to keep a large cluster busy without holding every job's headers in memory.
_IN_FLIGHT = 2048
# How long a Dask cluster may take to show its first worker.
WAIT_FOR_WORKERS = 30


class _Input(TypedDict):
    """A source to compile, or else a file that is ready to link."""

    request: NotRequired[Packed]
    name: NotRequired[str]
    digest: NotRequired[str]


class _TaskMessage(TypedDict):
    version: str
    call: str
    arch: str
    backend: str
    verbatim: bool
    inputs: list[_Input]
    files: list[_Input]
    options: list[str]
    libraries: list[str]
    contents: list[str]  # the digests of the byte strings that go with the message


class _ResultMessage(TypedDict):
    problem: str | None
    is_the_sources_fault: bool


@dataclass
class RemoteResult:
    entries: list[bytes]
    problem: str | None = None
    is_the_sources_fault: bool = False  # the task would then fail on any machine


def encode_plan(plan: Plan) -> bytes:
    contents: dict[str, bytes] = {}

    def packed(item: CompileRequest | LinkInput) -> _Input:
        if isinstance(item, CompileRequest):
            return {"request": Packer().pack(item, [], contents)}
        contents[item.digest] = item.data
        return {"name": item.name, "digest": item.digest}

    message: _TaskMessage = {
        "version": VERSION,
        "call": plan.call,
        "arch": plan.arch,
        "backend": plan.choice.backend,
        "verbatim": plan.choice.verbatim,
        "inputs": [packed(item) for item in plan.inputs],
        "files": [packed(item) for item in plan.extras.files],
        "options": list(plan.extras.options),
        "libraries": list(plan.extras.libraries),
        "contents": list(contents),
    }
    return wire.pack(message, list(contents.values()))


def serve(encoded: bytes) -> bytes:
    """What a worker runs: build one task, with no cache of its own, and return the entries."""
    message: _TaskMessage
    message, blobs = wire.unpack(io.BytesIO(encoded).read)
    if message["version"] != VERSION:
        problem = f"the worker has ptxcache {VERSION}, not {message['version']}"
        return wire.pack(_ResultMessage(problem=problem, is_the_sources_fault=False))
    contents = dict(zip(message["contents"], blobs, strict=True))

    choice = Choice.of(message["backend"], verbatim=message["verbatim"])

    def ready(item: _Input) -> LinkInput:
        return (LinkInput.verbatim if choice.verbatim else LinkInput.of)(contents[item["digest"]], item["name"])

    try:
        with scratch_folder() as scratch:
            unpacker = Unpacker(contents, scratch)
            inputs = [
                unpacker.unpack(item["request"]) if "request" in item else ready(item) for item in message["inputs"]
            ]
            extras = LinkExtras(tuple(message["options"]), map(ready, message["files"]), tuple(message["libraries"]))
            entries, _ = Task("", Plan(Call(message["call"]), message["arch"], choice, inputs, extras)).run(NO_CACHE)
    except (Error, OSError, ValueError) as error:
        return wire.pack(
            _ResultMessage(problem=str(error), is_the_sources_fault=isinstance(error, (CompileError, LinkError)))
        )
    stored = [entry.encode() for entry in entries if entry.not_stored is None]
    return wire.pack(_ResultMessage(problem=None, is_the_sources_fault=False), stored)


def result_of(future: Future[bytes]) -> RemoteResult:
    try:
        message: _ResultMessage
        message, blobs = wire.unpack(io.BytesIO(future.result()).read)
        return RemoteResult(blobs, message["problem"], message["is_the_sources_fault"])
    except Exception as error:  # each executor has its own exception for a worker that died
        return RemoteResult([], f"a worker was lost ({type(error).__name__})")


def run_remotely(tasks: list[Task], executor: Executor) -> Iterator[tuple[Task, RemoteResult]]:
    """Each task with its result, as it ends."""
    waiting = tasks[::-1]
    running: dict[Future[bytes], Task] = {}
    try:
        while waiting or running:
            while waiting and len(running) < _IN_FLIGHT:
                task = waiting.pop()
                try:
                    running[executor.submit(serve, encode_plan(task.plan))] = task
                except Exception as error:
                    yield task, RemoteResult([], f"the executor takes no more work ({type(error).__name__})")
            # A cancelled future wakes no waiter, hence the timeout.
            finished = wait(running, timeout=5, return_when=FIRST_COMPLETED).done
            for future in finished or [future for future in running if future.cancelled()]:
                yield running.pop(future), result_of(future)
    finally:
        for future in running:
            future.cancel()


@contextmanager
def dask_executor(address: str) -> Iterator[Executor | None]:
    """An executor for the Dask cluster at `address`, or None if the cluster has no workers."""
    try:
        import distributed
    except ImportError:
        raise Error("--scheduler needs Dask: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except OSError:
        raise Error(f"no Dask scheduler answers at {address}") from None
    with client:
        if not client.nthreads():
            log.warn(f"the Dask cluster at {address} has no workers; waiting {WAIT_FOR_WORKERS} s for one")
        deadline = time.monotonic() + WAIT_FOR_WORKERS
        while not client.nthreads() and time.monotonic() < deadline:
            time.sleep(0.25)
        if client.nthreads():
            yield client.get_executor(pure=False)  # or Dask would merge calls that look alike
        else:
            log.warn("no Dask worker came; building here")
            yield None
