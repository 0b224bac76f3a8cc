"""`ptxcache run --stats`: wait for the command, pass signals on to it, and end with a line of counts."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys

from ..api.managing import counts_under
from ..base.config import settings
from ..base.files import list_folder, write_scratch
from ..base.scratch import scratch_folder
from ..cache.counters import run_journal
from ..jobs.command.line import NOT_A_COMPILE
from ..store.journal import summed, totals
from .output import duration

_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
# systemd and schedulers signal a job's processes one after another.
_SECONDS_TO_WAIT_FOR_SIGNAL = 0.1


def _summary(counts: dict[str, int]) -> str:
    hits = counts.get("hits", 0)
    misses = sum(counts_under(counts, "miss:").values())
    # Leave out a build's compiler checks and links, which are not compiles.
    uncached = {why: n for why, n in counts_under(counts, "uncached:").items() if not why.endswith(NOT_A_COMPILE)}
    if not (hits or misses or uncached):
        return "no compile was intercepted"
    reasons = ", ".join(f"{number} {reason}" for reason, number in uncached.items())
    parts = [
        f"{hits} hit{'' if hits == 1 else 's'}",
        f"{misses} miss{'' if misses == 1 else 'es'}",
        f"{sum(uncached.values())} not cached" + (f" ({reasons})" if reasons else ""),
        *(f"{counts[name]} {name.replace('_', ' ')}" for name in ("built_ahead", "fetched_ahead") if name in counts),
        f"{duration(counts.get('saved_ms', 0) / 1000)} saved",
    ]
    return ", ".join(parts)


class _GroupSignalDetector:
    """Detects signals that are sent to our whole process group, and so reach the command without our help.

    It runs an idle `cat` in the group, which such a signal kills.
    """

    def __init__(self, signals: list[int]) -> None:
        def prepare() -> None:
            import resource

            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for number in signals:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())

        self._process: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):  # without `cat`, every signal is passed on
            self._process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=prepare)

    def was_signalled(self) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process is not None and self._process.wait(_SECONDS_TO_WAIT_FOR_SIGNAL) < 0
        return False

    def close(self) -> None:
        if self._process is not None:
            self._process.communicate()


def _run_and_pass_signals_on(command: list[str], environment: dict[str, str]) -> int:
    signals = [getattr(signal, name) for name in _PASSED_ON]
    awaited = [*signals, signal.SIGCHLD]
    signal.signal(signal.SIGCHLD, lambda *_: None)  # if it were ignored, the command's status would be lost
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    detector = _GroupSignalDetector(signals)
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    child = os.posix_spawn(command[0], command, environment, setsigmask=mask, setsigdef=ignored_by_python)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        number = signal.sigwait(awaited)
        if number == signal.SIGCHLD:
            continue
        was_for_the_group = detector.was_signalled()
        if was_for_the_group:
            detector = _GroupSignalDetector(signals)
        if not (was_for_the_group and os.getpgid(child) == os.getpgrp()):
            os.kill(child, number)
    detector.close()
    return os.waitstatus_to_exitcode(ended[1])


def run_and_count(command: list[str], environment: dict[str, str]) -> int:
    with scratch_folder() as folder:
        journal = run_journal(f"{folder}/counts")
        journal.append("runs 1")
        environment = environment | {"PTXCACHE_RUN_COUNTS": journal.path}
        if os.name == "nt":
            status = subprocess.call(command, env=environment)
        else:
            status = _run_and_pass_signals_on(command, environment)
        lines = journal.lines()
        unseen = sorted(name.removeprefix("counts.") for name in list_folder(folder) if name.startswith("counts."))
    if (outer := settings().run_counts) and os.path.exists(outer):
        run_journal(outer).append(summed(lines)[0])
        for title in unseen:
            write_scratch(f"{outer}.{title}", b"")
    blind = f"; also loaded, and not seen by ptxcache: {', '.join(unseen)}" if unseen else ""
    print(f"ptxcache: {_summary(totals(lines))}{blind}", file=sys.stderr, flush=True)
    if status < 0:  # end as the command did
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    return status
