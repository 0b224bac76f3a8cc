"""A maintainer's daily builds of a CMake project: plain, and through ptxcache, ccache and sccache.

    python benchmarks/daily.py PROJECT --header FILE --source FILE [--cmake-dir DIR] [--output FILE]

FILE and DIR are relative to PROJECT, which is copied first. CMAKE_ARGS has more arguments for CMake. If the project
has a `pyproject.toml`, it is also built through pip, whose backend must take CMAKE_ARGS. Times are in seconds.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from common import seconds

from ptxcache.binary.elf import Elf

ROUNDS = 3
LAUNCHERS = {"plain": "", "ptxcache": f"{Path(sys.executable).with_name('ptxcache')};nvcc"}
LAUNCHERS |= {name: shutil.which(name) for name in ("ccache", "sccache") if shutil.which(name)}
EDITS = {
    "again": ("header", "{}"),
    "a comment at a header's end": ("header", "{}\n// A comment\n"),
    "a comment at its start": ("header", "// A comment\n{}"),
    "an edit to one source": ("source", "{}\nint added_by_the_benchmark() {{ return 7; }}\n"),
}


class Contender:
    def __init__(self, name, scratch, options):
        self.name = name
        self.scratch = scratch
        self.options = options
        self.cache = scratch / f"{name} cache".replace(" ", "-")
        self.environment = os.environ | dict.fromkeys(("PTXCACHE_DIR", "CCACHE_DIR", "SCCACHE_DIR"), str(self.cache))
        self.environment["SCCACHE_SERVER_UDS"] = str(scratch / "sccache.socket")
        launchers = [f"-DCMAKE_{language}_COMPILER_LAUNCHER={LAUNCHERS[name]}" for language in ("C", "CXX", "CUDA")]
        self.cmake_arguments = [*shlex.split(os.environ.get("CMAKE_ARGS", "")), *launchers]

    def run(self, *command, **variables):
        done = subprocess.run(command, env=self.environment | variables, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(done.stdout[-3000:] + done.stderr[-3000:])

    def empty_cache(self):
        if self.name == "sccache":
            subprocess.run(["sccache", "--stop-server"], env=self.environment, capture_output=True, check=False)
        shutil.rmtree(self.cache, ignore_errors=True)

    def build(self, checkout):
        """The time, and each object's code and data. All contenders build at the same paths."""
        build = checkout / "build"
        shutil.rmtree(build, ignore_errors=True)
        self.run("cmake", "-G", "Ninja", "-S", checkout / self.options.cmake_dir, "-B", build, *self.cmake_arguments)
        took = seconds(self.run, "ninja", "-C", build, "-j", str(os.cpu_count()))
        return took, {path.relative_to(build): code_and_data(path) for path in build.rglob("*.dir/**/*.o")}

    def through_pip(self, archive):
        command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", self.scratch / "wheels", archive]
        # scikit-build splits the variable at spaces, and takes no quotes.
        return seconds(self.run, *command, CMAKE_ARGS=" ".join(self.cmake_arguments))

    def cache_size(self):
        return sum(path.stat().st_size for path in self.cache.rglob("*") if path.is_file()) / 2**20


def code_and_data(path):
    elf = Elf(path.read_bytes())
    names = [name for name in elf.section_names() if name.startswith((".text", ".data", ".rodata", ".nv_fatbin"))]
    return [elf.section(name) for name in names]


def measure(options, scratch):
    contenders = [Contender(name, scratch, options) for name in LAUNCHERS]
    checkout = shutil.copytree(options.project, scratch / "one")
    results = {}

    def case(name, place, rounds=1, before=lambda contender: None):
        time.sleep(2)  # ccache does not trust a file that has just been written
        times = {contender.name: [] for contender in contenders}
        for _ in range(rounds):
            objects = {}
            for contender in contenders:
                before(contender)
                took, objects[contender.name] = contender.build(place)
                times[contender.name].append(took)
            assert objects["ptxcache"] == objects["plain"] != {}, name
        results[name] = {contender: median(each) for contender, each in times.items()}
        print(name, results[name], flush=True)

    case("cold", checkout, ROUNDS, Contender.empty_cache)
    results["the cache's files, in MiB"] = {contender.name: contender.cache_size() for contender in contenders}
    for name, (which, template) in EDITS.items():
        path = checkout / getattr(options, which)
        path.write_text(template.format(path.read_text()))
        case(name, checkout)
    case("another checkout", shutil.copytree(options.project, scratch / "two"))
    if (options.project / "pyproject.toml").exists():
        archive = shutil.make_archive(scratch / "project", "gztar", options.project.parent, options.project.name)
        for contender in contenders[1:]:
            contender.through_pip(archive)
        results["pip, a second time"] = {contender.name: contender.through_pip(archive) for contender in contenders}
    for contender in contenders:
        contender.empty_cache()
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("project", type=lambda text: Path(text).absolute())
    parser.add_argument("--header", required=True, help="a header that most sources include")
    parser.add_argument("--source", required=True)
    parser.add_argument("--cmake-dir", default=".")
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report = json.dumps({"machine": {"cpus": os.cpu_count()}, "daily": measure(arguments, Path(folder))}, indent=1)
    print(report)
    if arguments.output:
        arguments.output.write_text(report + "\n")
