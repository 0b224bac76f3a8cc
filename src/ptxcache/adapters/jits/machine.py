"""The facts about this machine and this Python that other JITs leave out of their keys."""

from __future__ import annotations

import glob
import os
import re
import sys
from functools import cache

from ...base.files import list_folder, read_or_empty
from ...base.fingerprints import content_digest, memo_name, read_file_if_regular
from ...base.native import libc_release

_SECONDS_FOR_NVIDIA_SMI = 30


def _text_of(path: str) -> str:
    return (read_file_if_regular(path) or b"").decode(errors="replace")


@cache
def gpus_and_driver() -> tuple[tuple[str, ...], str]:
    """The GPUs' names and the driver's release. Finding them does not initialise CUDA."""
    files = sorted(glob.glob("/proc/driver/nvidia/gpus/*/information"))
    names = [name for file in files for name in re.findall(r"Model:\s*(.+)", _text_of(file))]
    release = re.search(r"\d+\.\d+[.\d]*", _text_of("/proc/driver/nvidia/version"))
    if names and release:
        return tuple(names), release[0]
    if not (os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")):
        return (), ""
    import subprocess

    # gVisor and WSL have a GPU but not those files.
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    said = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_FOR_NVIDIA_SMI, check=True).stdout
    rows = [line.rpartition(", ") for line in said.splitlines()]
    return tuple(name for name, _, _ in rows), rows[0][2] if rows else ""


@cache
def _packages() -> str:
    """A package's RECORD has a digest of each of its files, so this also tells two builds of one version apart."""
    # setuptools adds a folder of its own to the path, once it is imported.
    folders = {os.path.abspath(folder) for folder in sys.path if not re.search(r"-packages/.", folder)}
    infos = [(folder, name) for folder in folders for name in list_folder(folder) if name.endswith(".dist-info")]
    records = {(name, content_digest(read_or_empty(f"{folder}/{name}/RECORD"))) for folder, name in infos}
    return memo_name(sys.version, sorted(records))[:16]


@cache
def _cpu() -> str:
    with open("/proc/cpuinfo") as file:
        features = next((line for line in file if line.startswith(("flags", "Features"))), "")
    # Only the instructions count. The other flags differ with the kernel and the hypervisor.
    prefixes = ("sse", "ssse", "avx", "amx", "fma", "bmi", "f16c", "adx", "sha", "gfni", "vaes", "vpcl", "asimd", "sve")
    instructions = [word for word in features.split() if word.startswith((*prefixes, "bf16", "i8mm", "sme", "atomics"))]
    return f"{os.uname().machine} {memo_name(sorted(instructions))[:16]}"


def machine_facts(*, has_host_code: bool) -> dict[str, str]:
    """Raises if the machine cannot be told from others."""
    names, driver = gpus_and_driver()
    gpu = ", ".join(sorted(set(names)))
    if len(set(names)) > 1:
        gpu = f"{', '.join(names)}; visible: {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    facts = {"the set of installed packages": _packages(), "the GPU": gpu, "the driver": driver}
    if has_host_code:
        facts |= {"the CPU": _cpu(), "the C library": ".".join(map(str, libc_release()))}
    return facts
