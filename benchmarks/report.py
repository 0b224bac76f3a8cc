"""Writes results/*.json into the tables of docs/performance.md, and draws docs/warm-start.svg."""

import json
import math
import re

from common import HERE

LABELS = {"ptxcache": "ptxcache", "pycuda": "PyCUDA", "ptxcache_nvrtc": "ptxcache, NVRTC"}
LABELS |= {"cupy": "CuPy", "cuda_core": "cuda.core"}
DOCS = HERE.parent / "docs"
CASES = ("warm first", "warm later", "cold first", "cold later")


def number(value):
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(*rows):
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratio(theirs, ours):
    return f"{theirs / ours:.2f}x" if theirs < 10 * ours else f"{theirs / ours:.0f}x"


def peers(results):
    """Like beside like: the default runs nvcc, as PyCUDA does, and CuPy and cuda.core run NVRTC."""

    def half(times, ours, names):
        theirs = [times[name] for name in names if name in times]
        verdict = ratio(min(theirs), times[ours]) if theirs and ours in times else "-"
        return [*(number(times.get(name)) for name in (ours, *names)), verdict]

    def row(label, times):
        return [label, *half(times, "ptxcache", ["pycuda"]), *half(times, "ptxcache_nvrtc", ["cupy", "cuda_core"])]

    rows = []
    for case in CASES:
        for workload, contenders in results["peers"].items():
            times = {name: cases[case] for name, cases in contenders.items()}
            rows.append(row(f"{workload}, {case}", times))
            if "ptxcache_calls" in times:
                rows.append(
                    row("the same, three calls", {"ptxcache": times["ptxcache_calls"], "pycuda": times["pycuda"]})
                )
    for case in ("warm", "cold"):
        times = {name: cases[case] for name, cases in results["gpuarray"].items()}
        rows.append(row(f"gpuarray start-up, {case}", times | {"ptxcache_nvrtc": times["nvrtc"]}))
    rows.append(row("import", {name: cases["import"] for name, cases in results["peers"]["plain"].items()}))
    return table(
        ["Case", "ptxcache", "PyCUDA", "Theirs / ours", "ptxcache, NVRTC", "CuPy", "cuda.core", "Best / ours"], *rows
    )


def jits(results):
    labels = {
        "torch_compile": "`torch.compile` of a four-layer Llama",
        "max_autotune": "The same under `max-autotune`",
        "triton_matmul": "A Triton matmul, tuned over 12 configurations",
        "jax_gradient": "A JAX gradient",
    }
    rows = []
    for name, label in labels.items():
        times = {case: run["seconds"] for case, run in results[name].items()}
        cases = [number(times[case]) for case in ("stock cold", "cold", "stock warm", "new pod")]
        rows.append([label, *cases, ratio(times["stock warm"], times["new pod"])])
    return table(["Case", "Stock, cold", "First pod", "Stock, warm", "New pod", "Stock warm / new pod"], *rows)


def mixed(results):
    labels = {
        "stock cold": "Nothing",
        "cold": "ptxcache, as the first pod",
        "Mega-Cache": "PyTorch's Mega-Cache",
        "tar": "A tar of the home directory",
        "new pod": "ptxcache",
    }
    return table(["With", *labels.values()], ["Seconds", *(number(results["mixed"][case]["whole"]) for case in labels)])


def caught(results):
    labels = {
        "torch_calls": "18 PyTorch calls that compile from C++",
        "flashinfer": "FlashInfer 0.6.6, the first calls of three kernels",
        "pip_install": "`pip install` of torchsort 0.1.10, ninja's steps alone",
    }
    rows = []
    for name, label in labels.items():
        stock, cold, warm = (results[name][case] for case in ("stock", "cold", "warm"))
        rows.append([label, number(stock), number(cold), ratio(stock, cold), number(warm), ratio(stock, warm)])
    return table(["Case", "Stock", "Cold", "Stock / cold", "Warm", "Stock / warm"], *rows)


def cupy(results):
    stock, ours = results["cupy"]["stock"], results["cupy"]["ptxcache"]
    rows = [[case, number(stock[case]), number(ours[case]), ratio(stock[case], ours[case])] for case in stock]
    return table(["Start", "CuPy's own cache", "ptxcache", "Theirs / ours"], *rows)


def daily(results):
    names = list(results["daily"]["cold"])
    rows = [[case, *(number(times[name]) for name in names)] for case, times in results["daily"].items()]
    return table(["Case", *names], *rows)


def ahead(results):
    cases = {
        "32 kernels after an edit to their header": results["ahead_no_gpu"],
        "200 kernels from a server with 30 ms of latency": results["latency"],
    }
    rows = [[label, number(t["on"]), number(t["off"]), ratio(t["off"], t["on"])] for label, t in cases.items()]
    return table(["Case", "Looking ahead", "Without", "Without / with"], *rows)


def costs(results):
    labels = {
        "run_start": "A Python that does nothing",
        "launcher": "An nvcc command that hits",
        "beside_nvcc": "A one-line kernel through the library, in a new process",
    }
    parts = [(label, results[name]) for name, label in labels.items()]
    parts += [(f"A cache of {int(size):,} entries", times) for size, times in results["scale"].items()]
    rows = [[label, "; ".join(f"{key}: {number(value)}" for key, value in times.items())] for label, times in parts]
    return table(["Case", "Milliseconds"], *rows)


def chart(results):
    """A process's first kernel on a warm cache, as dots on a logarithmic axis."""

    def x(milliseconds):
        return 170 + 125 * (math.log10(milliseconds) + 1)

    marks, y = [], 62
    for workload, times in results["peers"].items():
        marks.append(f'<text x="16" y="{y + 4}" font-weight="bold">{workload}</text>')
        for name, label in LABELS.items():
            if name in times:
                value, colour = times[name]["warm first"], "#1a7f37" if name.startswith("ptxcache") else "#6e7781"
                marks.append(f'<text x="160" y="{y + 4}" text-anchor="end">{label}</text>')
                marks.append(f'<line x1="170" x2="{x(value):.0f}" y1="{y}" y2="{y}" stroke="#d0d7de"/>')
                marks.append(f'<circle cx="{x(value):.0f}" cy="{y}" r="6" fill="{colour}"/>')
                marks.append(f'<text x="{x(value) + 11:.0f}" y="{y + 4}">{number(value)} ms</text>')
                y += 21
        y += 14
    grid = [
        f'<line x1="{x(tick):.0f}" x2="{x(tick):.0f}" y1="46" y2="{y - 18}" stroke="#eaeef2"/>'
        f'<text x="{x(tick):.0f}" y="{y}" text-anchor="middle" fill="#57606a">{tick:g} ms</text>'
        for tick in (0.1, 1, 10, 100, 1000)
    ]
    title = '<text x="16" y="26" font-size="15" font-weight="bold">From source to a process\'s first loaded kernel, warm cache (log scale)</text>'
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{y + 14}" font-family="sans-serif" font-size="13">'
    return "\n".join([frame, '<rect width="100%" height="100%" fill="white"/>', title, *grid, *marks, "</svg>\n"])


def main():
    runs = [json.loads(path.read_text()) for path in sorted(HERE.glob("results/*.json"))]
    results = {name: section for run in runs for name, section in run.items()}
    page = (DOCS / "performance.md").read_text()
    for part in (jits, mixed, caught, cupy, daily, peers, ahead, costs):
        start, end = f"<!-- {part.__name__} -->\n", "<!-- end -->"
        page = re.sub(f"(?s){start}.*?{end}", f"{start}{part(results)}\n{end}", page)
    (DOCS / "performance.md").write_text(page)
    (DOCS / "warm-start.svg").write_text(chart(results))


if __name__ == "__main__":
    main()
