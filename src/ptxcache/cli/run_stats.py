"""What `ptxcache run --stats` prints at the end."""

from __future__ import annotations

import os
import sys

from ..api.managing import by_compiler, by_folder, counts_under
from ..base.files import list_folder, write_scratch
from ..cache.counters import run_journal
from ..jobs.command.line import NOT_A_COMPILE
from ..store.journal import summed, totals
from .output import compiler_rows, duration, print_table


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


def report_counts(path: str, outer: str | None) -> None:
    """Print the counts in the run's journal, and add them to those of a run around this one."""
    lines = run_journal(path).lines()
    beside = list_folder(os.path.dirname(path))
    unseen = sorted(name.removeprefix("counts.") for name in beside if name.startswith("counts."))
    if outer and os.path.exists(outer):
        run_journal(outer).append(summed(lines)[0])
        for title in unseen:
            write_scratch(f"{outer}.{title}", b"")
    counts = totals(lines)
    blind = f"; also loaded, and not seen by ptxcache: {', '.join(unseen)}" if unseen else ""
    print(f"ptxcache: {_summary(counts)}{blind}", file=sys.stderr)
    for name, files in by_folder(counts).items():
        print(f"ptxcache: {name}: {files['put_back']} files put back, {files['made']} made anyway", file=sys.stderr)
    print_table(compiler_rows(by_compiler(counts)), file=sys.stderr)
    sys.stderr.flush()
