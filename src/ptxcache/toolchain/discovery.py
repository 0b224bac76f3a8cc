"""Which tools are installed, at which versions, without starting one on every run.

A probe (a subprocess) answers that. Its answer is remembered under the variables that steer
the search, and holds while the files that it names keep their stat signatures.
"""

from __future__ import annotations

import os
import sys

from ..base.config import settings
from ..base.fingerprints import Notes, content_digest, signature
from ..base.quick import parse_json
from ..request.compile import Json

SHIM_MARK = ".ptxcache-shim"  # beside an `nvcc` that is our launcher; holds the real one's path
HEADERS = os.path.join(os.path.dirname(__file__), "nvrtc", "include")
BACKEND_OF = {"nvrtc": "nvrtc", "nvjitlink": "nvrtc", "nvcc": "nvcc", "nvlink": "nvcc"}
EXE = ".exe" if os.name == "nt" else ""


class Tool:
    """An installed compiler or linker. Entries name it by `name` and `version` alone."""

    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.name: str = fields["name"]
        self.version: str = fields["version"]
        self.path: str = fields["path"]
        self.include_roots: list[str] = fields.get("include_roots", [])
        self.library_dirs: list[str] = fields.get("library_dirs", [])
        self.targets: list[int] = fields.get("targets", [])

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.version.split()[0].split("."))

    def can_assemble(self, ptx: bytes) -> bool:
        """Whether this linker can turn the PTX alone into a cubin that links again.

        nvJitLink has `-r` from CUDA 13, but fixes offsets into constant and shared memory there and
        then, and the final link silently reads the wrong data. See also `Cubin.has_banked_data`.
        """
        banked = any(word in ptx for word in (b".const", b".shared", b"brx.idx", b".texref", b".surfref"))
        return self.name == "nvlink" or (self.release >= (13,) and not banked)

    def library(self, name: str) -> str | None:
        return find_library(name, self.library_dirs)


class Family:
    """What one probe found: NVRTC with nvJitLink, or nvcc with nvlink."""

    def __init__(self, found: Json) -> None:
        self.tools = {fields["name"]: Tool(fields) for fields in found.get("tools", ())}
        self.problem: str = found.get("problem", "")
        self.watched: list[tuple[str, list[int] | None]] = found.get("watched", [])
        self.raw = found

    def holds(self) -> bool:
        return all(signature(path) == (sign and tuple(sign)) for path, sign in self.watched)


def find_library(name: str, directories: list[str]) -> str | None:
    paths = [os.path.join(folder, file) for folder in directories for file in (f"lib{name}.a", f"{name}.lib")]
    return next(filter(os.path.isfile, paths), None)


def which(program: str) -> str | None:
    """Like shutil.which, which is too slow to import here."""
    folders = [""] if os.sep in program else [f for f in os.environ.get("PATH", "").split(os.pathsep) if f]
    for folder in folders:
        path = os.path.join(folder, program if program.endswith(EXE) else program + EXE)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return os.path.abspath(path)
    return None


def past_shim(nvcc: str) -> str:
    for path in (nvcc, os.path.realpath(nvcc)) if os.path.islink(nvcc) else (nvcc,):
        try:
            with open(os.path.join(os.path.dirname(path), SHIM_MARK), "rb") as file:
                return os.fsdecode(file.read())
        except OSError:
            pass
    return nvcc


def _sites(package: str) -> list[str]:
    return [os.path.abspath(site) for site in sys.path if os.access(f"{site or '.'}/{package}", os.F_OK)]


def find_nvcc() -> str | None:
    """On PATH, else under CUDA_HOME or CUDA_PATH, else from NVIDIA's wheel, else in the usual place."""
    found = which("nvcc")
    if found is None:
        homes = [home for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
        wheels = [f"{site}/nvidia/cu13" for site in _sites("nvidia")]
        places = [*homes, *wheels, *([] if homes else ["/usr/local/cuda"])]
        found = next(filter(None, (which(os.path.join(home, "bin", "nvcc")) for home in places)), None)
    return found and past_shim(found)


def _question(backend: str, host_compiler: str | None, nvcc: str | None) -> Json | str:
    """All that a probe's answer depends on besides files; or, if there is nothing to probe, why."""
    if backend == "nvcc":
        nvcc = nvcc or find_nvcc()
        if nvcc is None:
            return "nvcc is not on PATH or under CUDA_HOME"
        named = host_compiler or ("cl" if EXE else "gcc")
        host = which(os.path.join(named, "gcc") if os.path.isdir(named) else named)
        return {"op": "probe_nvcc", "nvcc": nvcc, "host": host, "ccbin": host if host_compiler else None}
    sites = _sites("cuda/bindings")
    if not sites:
        return "cuda-bindings is not installed"
    variables = [os.environ.get(name) for name in ("LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    return {"op": "probe_nvrtc", "sites": sites + _sites("nvidia"), "env": variables, "headers": HEADERS}


_families: dict[str, Family] = {}


def _family(question: Json, notes: Notes | None) -> Family:
    note = content_digest(repr(question).encode("utf-8", "replace"))
    raw = notes.get(note) if notes is not None else None
    family = Family(parse_json(raw)) if raw else None
    if family is not None and family.holds():
        return family
    family = _families.get(note)
    if family is None or not family.holds():
        from .dispatch import probe

        family = _families[note] = probe(note, question, _families)
    if notes is not None and family.tools:  # a failure may pass, so it is not written down
        import json

        notes.put(note, json.dumps(family.raw).encode())
    return family


def family(
    backend: str,
    notes: Notes | None,
    host_compiler: str | None = None,
    nvcc: str | None = None,
    fresh: bool = False,
) -> Family:
    """A backend's tools. They are looked at once per process and environment, or again if `fresh`."""
    derived = settings().derived
    subject = (backend, notes, host_compiler, nvcc) if backend == "nvcc" else (backend, notes)
    known: Family | None = derived.get(subject)
    if known is None or (fresh and not known.holds()):
        question = _question(backend, host_compiler, nvcc)
        known = Family({"problem": question}) if isinstance(question, str) else _family(question, notes)
        derived[subject] = known
    return known
