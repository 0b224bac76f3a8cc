"""Tasks on any `concurrent.futures.Executor`. Only bytes cross, so workers need no shared files."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager

from .. import __version__
from ..api.link_arguments import Linkage, link_input
from ..base import wire
from ..cache import snapshot as portable
from ..cache.lookup import BYPASS
from ..errors import Error
from ..request.compile import CompileRequest, Json, LinkInput
from ..store.entry import Entry
from .tasks import Task

# Enough to keep a large cluster busy without holding every job's headers in memory.
_IN_FLIGHT = 2048


def _encode(task: Task) -> bytes:
    contents: dict[str, bytes] = {}

    def packed(item: CompileRequest | LinkInput) -> Json:
        if isinstance(item, CompileRequest):
            return portable.pack(item, {}, contents)
        contents[item.digest] = item.data
        return {"name": item.name, "data": item.digest}

    fields: Json = {"call": task.call, "arch": task.arch, "backend": task.backend, "version": __version__}
    fields |= {"inputs": [*map(packed, task.inputs)], "files": [*map(packed, task.linkage.files)]}
    fields |= {"options": task.linkage.options, "libraries": task.linkage.named, "contents": list(contents)}
    return wire.pack(fields, list(contents.values()))


def serve(message: bytes) -> bytes:
    """What a worker runs: build one task, with no cache of its own, and return the entries."""
    fields, blobs = wire.unpack(io.BytesIO(message).read)
    if fields["version"] != __version__:
        return wire.pack({"error": f"the worker has ptxcache {__version__}, not {fields['version']}"})
    contents = dict(zip(fields["contents"], blobs, strict=True))

    def ready(item: Json) -> LinkInput:
        return link_input(contents[item["data"]], 0, item["name"])

    try:
        with tempfile.TemporaryDirectory(prefix="ptxcache-") as scratch:
            inputs = [ready(i) if "data" in i else portable.unpack(i, contents, scratch) for i in fields["inputs"]]
            linkage = Linkage(tuple(fields["options"]), [*map(ready, fields["files"])], tuple(fields["libraries"]))
            entries, _ = Task(fields["call"], "", fields["arch"], inputs, linkage, fields["backend"]).run(BYPASS)
    except (Error, OSError, ValueError) as error:
        return wire.pack({"error": str(error)})
    return wire.pack({}, [entry.encode() for entry in entries if "refusal" not in entry.meta])


def _outcome(future: Future[bytes]) -> list[Entry] | str:
    try:
        fields, blobs = wire.unpack(io.BytesIO(future.result()).read)
        return fields.get("error") or [Entry.decode(blob) for blob in blobs]
    except Exception as error:  # executors have each their own ways to say that a worker died
        return f"a worker was lost ({type(error).__name__})"


def run_remotely(tasks: list[Task], executor: Executor) -> Iterator[tuple[Task, list[Entry] | str]]:
    """Each task, as it ends, with its entries or with why there are none."""
    waiting, running = tasks[::-1], dict[Future[bytes], Task]()
    try:
        while waiting or running:
            while waiting and len(running) < _IN_FLIGHT:
                task = waiting.pop()
                try:
                    running[executor.submit(serve, _encode(task))] = task
                except Exception as error:
                    yield task, f"the executor takes no more work ({type(error).__name__})"
            # A cancelled future wakes no waiter, hence the timeout.
            finished = wait(running, timeout=5, return_when=FIRST_COMPLETED).done
            for future in finished or [future for future in running if future.cancelled()]:
                yield running.pop(future), _outcome(future)
    finally:
        for future in running:
            future.cancel()


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise Error('--scheduler needs Dask: pip install ".[dask]" in ptxcache\'s checkout') from None
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except OSError:
        raise Error(f"no Dask scheduler answers at {address}") from None
    with client:
        yield client.get_executor(pure=False)  # or Dask would merge calls that look alike
