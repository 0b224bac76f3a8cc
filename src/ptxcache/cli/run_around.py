"""What `ptxcache run` does around its command when it stays: counting, tracing, carrying folders and pushing."""

from __future__ import annotations

import os
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from ..base.config import RUN_FOLDER, RUN_ID, RUN_TRACES, as_variable, list_in, settings
from ..base.files import TEMP_PREFIX, remove, write_scratch
from ..base.scratch import remove_tree, scratch_folder
from ..cache.counters import run_journal
from ..catching.process import exit_status
from ..store.disk import Store
from .starting import Command
from .supervising import Supervised, is_interrupted

if TYPE_CHECKING:
    from ..cache.pushing import Pusher

_SECONDS_BETWEEN_ROUNDS = 0.5
_OF_THE_RUN = ("PTXCACHE_RUN_COUNTS", RUN_TRACES)


@contextmanager
def _tracing(path: str, command: Command, environment: dict[str, str]) -> Iterator[None]:
    from ..cache.timing import append_event, event_now

    path = os.path.abspath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"--trace needs a regular file, since many processes append to it; {path} is none")
    with open(path, "ab+") as file:
        if file.tell():
            file.seek(0)
            if not file.read(8).startswith(b'[\n{"ph"'):
                raise ValueError(f"{path} exists and is not a trace; name a new file, like start.json")
            file.truncate(0)
        file.write(b"[\n")
    is_open = f"{environment[RUN_FOLDER]}/tracing"
    os.mkdir(is_open)
    environment[RUN_TRACES] = as_variable([*list_in(environment.get(RUN_TRACES)), path, is_open])
    name = " ".join(map(os.path.basename, command.words[:2]))
    append_event(path, event_now("M", "process_name", args={"name": "ptxcache run"}))
    append_event(path, event_now("B", name))
    try:
        yield
    finally:
        with suppress(OSError):  # from here on, no other process writes to the file
            os.rmdir(is_open)
        append_event(path, event_now("E", name), ending="\n]\n")


def _pusher(folder: str) -> Pusher | None:
    """With PTXCACHE_PUSH, the command's processes only note their new entries, and we send them."""
    now = settings()
    if not now.push or now.directory is None or now.disabled:
        return None
    from ..cache.pushing import pusher_for

    pusher = pusher_for(Store(now.directory, now.max_size), now.push, begins=False)
    write_scratch(pusher.marker_in(folder), b"")
    return pusher


def _keep_pushing(pusher: Pusher) -> None:
    while True:
        pusher.send_noted()
        time.sleep(_SECONDS_BETWEEN_ROUNDS)


def run_around(command: Command, environment: dict[str, str], options: Namespace, *, carries_driver: bool) -> NoReturn:
    with ExitStack() as stack:
        folder = environment[RUN_FOLDER] = stack.enter_context(scratch_folder())
        if options.trace is not None:
            stack.enter_context(_tracing(options.trace, command, environment))
        if options.stats:
            run_journal(f"{folder}/counts").append("runs 1")
            environment["PTXCACHE_RUN_COUNTS"] = f"{folder}/counts"
        outer_counts = settings().run_counts
        # Our own lookups belong to this run too.
        os.environ.update({name: environment[name] for name in _OF_THE_RUN if name in environment})
        pusher = _pusher(folder)
        carriers = []
        if options.folder or carries_driver:
            from .run_folders import carriers_for

            carriers = carriers_for(options.folder, command, environment, driver=carries_driver)
        child = Supervised(command, environment)
        if pusher is not None:
            threading.Thread(target=_keep_pushing, args=[pusher], daemon=True).start()
        for carrier in carriers:
            carrier.keep_storing()
        status = child.wait()
        for carrier in carriers:
            if status == 0:
                carrier.finish()
            else:  # it may have left half a file
                carrier.stop()
        if pusher is not None:
            remove(pusher.marker_in(folder))  # a process that outlives the command pushes for itself
            pusher.finish_for_good(is_interrupted)
        if options.stats and sys.stderr is not None:
            from .run_stats import report_counts

            with suppress(OSError):  # nobody reads our messages
                report_counts(f"{folder}/counts", outer_counts)
    directory = settings().directory
    if directory and environment[RUN_ID].startswith(f"{os.getpid()}-"):  # see adapters/jits/run_files.py
        remove_tree(f"{Store(directory).root}/tmp/{TEMP_PREFIX}run-{environment[RUN_ID]}")
    # Python's own ending would push once more, and take time.
    os._exit(exit_status(status))
