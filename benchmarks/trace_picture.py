"""Runs four ranks under `ptxcache run --trace`, and draws the trace as docs/trace.svg."""

import json
import os
import subprocess
import sys
import tempfile
from html import escape
from pathlib import Path

RANK = """
import sys, ptxcache
for name in sys.argv[1:]:
    ptxcache.compile_to_ptx("__global__ void %s(float* x) { *x = sinf(*x); }" % name, arch="sm_90")
"""
COLOURS = {"compiling": "#e8833a", "waiting": "#c9ced6", "fetching": "#3a86c8"}
LEFT, WIDTH, ROW = 70, 760, 30


def record(folder):
    Path(folder, "rank.py").write_text(RANK)
    tier = {"PTXCACHE_SHARED": "tier", "PTXCACHE_PUSH": "tier", "PTXCACHE_AHEAD": "0"}
    ranks = 'for rank in 0 1 2 3; do "$0" rank.py embed attend sample & done; wait'
    for cache, command in (("ci", ["rank.py", "embed"]), ("pod", ["--trace", "t", "sh", "-c", ranks, sys.executable])):
        Path(folder, "tier").mkdir(exist_ok=True)
        environment = os.environ | tier | {"PTXCACHE_DIR": cache}
        subprocess.run([sys.executable, "-m", "ptxcache", "run", *command], cwd=folder, env=environment, check=True)
    return json.loads(Path(folder, "t").read_text())


def shapes(events):
    start, end = events[0]["ts"], events[-1]["ts"]
    ranks = sorted({event["pid"] for event in events if "cat" in event})
    for row in range(len(ranks)):
        yield f'<text x="8" y="{row * ROW + 27}">rank {row}</text>'
    begun = {}
    for event in filter(lambda event: "cat" in event, events):
        x, y = LEFT + WIDTH * (event["ts"] - start) / (end - start), ranks.index(event["pid"]) * ROW + 10
        what, _, rest = event["name"].partition(" ")
        if event["ph"] == "B":
            begun[event["pid"]] = x
        elif event["ph"] == "i":
            yield f'<circle cx="{x:.0f}" cy="{y + 12}" r="4" fill="#2a9d55"/>'
        else:
            left = begun[event["pid"]]
            yield f'<rect x="{left:.0f}" y="{y}" width="{max(x - left, 1):.0f}" height="24" fill="{COLOURS[what]}"/>'
            if x - left > 110:
                yield f'<text x="{left + 8:.0f}" y="{y + 17}">{escape(what)} {escape(rest.split()[0])}</text>'
    legend = f"Blue is a fetch, and green a hit. The whole width is {(end - start) / 1e6:.1f} s."
    yield f'<text x="{LEFT}" y="{len(ranks) * ROW + 28}">{legend}</text>'


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        body = "\n".join(shapes(record(scratch)))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 160" font-family="sans-serif" font-size="13">'
    background = '<rect width="840" height="160" fill="white"/>'
    (Path(__file__).parent.parent / "docs/trace.svg").write_text(f"{head}\n{background}\n{body}\n</svg>\n")
