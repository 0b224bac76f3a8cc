"""This checkout against an earlier release, in turns in one run: `python benchmarks/releases.py COMMIT`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from common import HERE, last_line

ROUNDS = 9
_PROGRAM = """
import json, sys, time, workloads
started = time.perf_counter()
import ptxcache
times = [time.perf_counter() - started]
workload, backend, first = sys.argv[1:]
for n in range(int(first), int(first) + 4):
    sources = getattr(workloads, workload)(n)
    started = time.perf_counter()
    ptxcache.build(sources, lto=False, backend=backend)
    times.append(time.perf_counter() - started)
print(json.dumps(times))
"""


def _times(source, cache, workload, backend, first):
    variables = {"EXTRA_PATH": source, "PTXCACHE_DIR": cache, "PTXCACHE_ARCH": "sm_90", "PTXCACHE_AHEAD": 0}
    return last_line("-c", _PROGRAM, workload, backend, first, **variables)


def compare(sources, scratch, workload, backend):
    """For each release, the median milliseconds of each case."""
    samples = {name: {} for name in sources}

    def measure(first_of_round, cases):
        for round_number in range(ROUNDS):
            for name, source in sources.items():
                cache = scratch / f"{name}-{workload}-{backend}"
                imported, first, *later = _times(source, cache, workload, backend, first_of_round(round_number))
                for case, values in zip(("import", *cases), ([imported], [first], later), strict=True):
                    samples[name].setdefault(case, []).extend(values)

    measure(lambda round_number: 1 + 4 * round_number, ("first miss", "later miss"))
    time.sleep(2)
    measure(lambda _: 1, ("first hit", "later hit"))
    return {name: {case: median(times) * 1000 for case, times in cases.items()} for name, cases in samples.items()}


def main(commit, *cases):
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        archive = subprocess.run(["git", "-C", HERE.parent, "archive", commit, "src"], capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive.stdout, check=True)
        sources = {"earlier": scratch / "src", "now": HERE.parent / "src"}
        results = {}
        for case in cases or ("plain:nvcc", "plain:nvrtc", "cub:nvcc", "cub:nvrtc", "link:nvcc"):
            found = results[case] = compare(sources, scratch, *case.split(":"))
            for name, earlier in found["earlier"].items():
                now = found["now"][name]
                print(f"{case:12} {name:11} {earlier:9.3f} ms {now:9.3f} ms {now / earlier:5.2f}x", file=sys.stderr)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
