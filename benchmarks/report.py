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
    for workload, times in results.get("edits", {}).items():
        rows.append(row(f"{workload}, a new process after an edit", times))
    if "threads" in results:
        rows.append(row("32 cub variants from threads", results["threads"]))
    for case in ("warm", "cold"):
        times = {name: cases[case] for name, cases in results["gpuarray"].items()}
        rows.append(row(f"gpuarray start-up, {case}", times | {"ptxcache_nvrtc": times["nvrtc"]}))
    rows.append(row("import", {name: cases["import"] for name, cases in results["peers"]["plain"].items()}))
    return table(
        ["Case", "ptxcache", "PyCUDA", "Theirs / ours", "ptxcache, NVRTC", "CuPy", "cuda.core", "Best / ours"], *rows
    )


def beside_nvcc(results):
    times = dict(results["beside_nvcc"])
    plain = times.pop("plain nvcc")
    rows = [[case, number(ours), number(plain), ratio(ours, plain)] for case, ours in times.items()]
    return table(["Case", "ptxcache", "Plain nvcc", "Ours / theirs"], *rows)


def beside_nvrtc(results):
    rows = []
    for run in results["runs"]:
        for case, ours in run.get("beside_nvrtc", {}).get("ptxcache", {}).items():
            bare = run["beside_nvrtc"]["nvrtc"][case]
            rows.append([case, run["machine"]["nvrtc"], number(ours), number(bare), ratio(bare, ours)])
    return table(["Case", "NVRTC", "ptxcache", "NVRTC alone", "Theirs / ours"], *sorted(rows))


def frameworks(results):
    def row(label, stock, ours):
        return [label, number(ours), number(stock), ratio(stock, ours)]

    cupy = results["cupy"]
    both = {"CuPy script": cupy, "TVM's compile step": results["tvm"], "TIRx's compile step": results["tirx"]}
    both |= {f"TileLang {job}": times for job, times in results["tilelang"].items()}
    for backend, milliseconds in results["kernel_tuner"].items():
        both[f"Kernel Tuner, {backend}"] = {
            name: {case: value / 1000 for case, value in cases.items()} for name, cases in milliseconds.items()
        }
    rows = [
        row(f"{name}, {case}", times["stock"][case], times["ptxcache"][case])
        for name, times in both.items()
        for case in ("cold", "warm")
    ]
    rows.append(row("CuPy script, frozen on a bundle, against cold", cupy["stock"]["cold"], cupy["bundle"]))
    rows.append(row("Replaying it on 16 cores, against cold", cupy["stock"]["cold"], cupy["replay"]))
    rows.append(row("tvm-ffi in a new directory", results["tvm_ffi"]["cold"], results["tvm_ffi"]["new directory"]))
    return table(["Case", "ptxcache", "Stock", "Stock / ours"], *rows)


def kernels(results):
    ways = list(next(iter(results["kernels"].values())))
    rows = [[workload, *(number(times[way]) for way in ways)] for workload, times in results["kernels"].items()]
    return table(["Kernel", *ways], *rows)


def others(results):
    labels = {
        "footprint": "`import ptxcache` and a first hit, after `pycuda.autoinit`",
        "sweep": "CPU seconds for 8 values of a -D on the cub kernel, under NVRTC",
        "relink": "CPU ms for the link workload, workers included",
        "warming": "Seconds to warm 200 variants",
        "launcher": "ms for a whole process that hits",
        "big_bundle": "A frozen miss on a bundle of 1 GB",
        "hook_cost": "ms to start a process that compiles nothing, by the value of `--with`",
    }
    parts = [(name, label, results[name]) for name, label in labels.items()]
    parts += [("starts", f"Seconds to import {name} and compute", times) for name, times in results["starts"].items()]
    parts += [("scale", f"ms with {int(size):,} entries", times) for size, times in results["scale"].items()]
    rows = [
        [f"`{name}`", label, "; ".join(f"{key}: {number(value)}" for key, value in values.items())]
        for name, label, values in parts
    ]
    return table(["Section", "What", "Result"], *rows)


def hit_profile(results):
    steps = dict(results["hit_profile"])
    whole = steps.pop("all")
    steps |= {"arguments, key and checks": whole - sum(steps.values()), "all": whole}
    return table(["Step", *steps], ["µs", *(f"{value:.0f}" for value in steps.values())])


def machines(results):
    """One sentence for each machine, with the sections that were measured on it."""
    by_machine = {}
    for run in results["runs"]:
        facts = run["machine"]
        host = f"An {facts['gpu'].split()[1]} host" if facts["gpu"] else "A machine with no GPU"
        tools = f"NVRTC {facts['nvrtc']} and nvcc {facts['nvcc'].split()[0]}"
        sections = by_machine.setdefault(f"{host}, with {facts['cpus']} CPUs, {tools}", [])
        sections += [f"`{name}`" for name in run if name != "machine"]
    return "\n".join(f"- {machine}, ran {', '.join(names)}." for machine, names in by_machine.items())


def ahead(results):
    labels = {
        "cupy": "32 kernels after an edit to their header, CuPy",
        "pycuda": "The same, PyCUDA",
        "link": "The three calls on link, after an edit to a header of all eight",
        "gpuarray": "gpuarray after a change of toolchain; without is stock PyCUDA",
        "one of 32": "A process that asks for one of the 32 and exits",
        "warm process": "A warm process that asks for all 32",
        "warm start": "Its 32 hits alone",
    }
    cases = {label: results["ahead"][name] for name, label in labels.items()}
    cases["200 kernels from a server with 30 ms of latency"] = results["latency"]
    cases["A later hit, in µs"] = results["ahead_hit"]
    rows = [[label, number(t["on"]), number(t["off"]), ratio(t["off"], t["on"])] for label, t in cases.items()]
    return table(["Case", "Looking ahead", "Without", "Without / with"], *rows)


def caught(results):
    labels = {
        "flashinfer": "FlashInfer 0.6.6, the first calls of three kernels",
        "flashinfer_build": "FlashInfer 0.7.8, building `quantization`",
        "sglang": "SGLang 1.0.1, building `add_constant`",
        "deep_gemm": "DeepGEMM's command, from eight ranks",
        "pip_install": "`pip install` of torchsort, time in compilers",
        "load_inline": "A `load_inline` call, under the `torch` adapter",
        "torch_calls": "18 PyTorch calls that compile from C++",
        "cuda_compute": "A cuda.compute reduction",
    }
    rows = []
    for name, label in labels.items():
        stock, cold, warm = (results[name][case] for case in ("stock", "cold", "warm"))
        rows.append([label, number(stock), number(cold), ratio(stock, cold), number(warm), ratio(stock, warm)])
    stock, bundle = results["torch_calls"]["stock"], results["torch_calls"]["bundle"]
    rows.insert(
        -1,
        ["The same, frozen on a bundle from NVRTC 13.5", number(stock), "-", "-", number(bundle), ratio(stock, bundle)],
    )
    return table(["Case", "Stock", "Cold", "Stock / cold", "Warm", "Stock / warm"], *rows)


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
    results = {name: section for run in runs for name, section in run.items()} | {"runs": runs}
    page = (DOCS / "performance.md").read_text()
    for part in (machines, ahead, caught, peers, beside_nvcc, beside_nvrtc, frameworks, kernels, others, hit_profile):
        start, end = f"<!-- {part.__name__} -->\n", "<!-- end -->"
        page = re.sub(f"(?s){start}.*?{end}", f"{start}{part(results)}\n{end}", page)
    (DOCS / "performance.md").write_text(page)
    (DOCS / "warm-start.svg").write_text(chart(results))


if __name__ == "__main__":
    main()
