"""Asks nvcc and its host compiler for their versions, targets and directories."""

from __future__ import annotations

import os
import re
import shlex

from ...base.programs import EXE
from ..commands import start
from ..probing import VERSION, answer, first_line, library_dirs, version_inside
from ..tools import ProbeAnswer, ToolFields
from . import host_compiler


def _include_dirs(variables: dict[str, str]) -> list[str]:
    words = shlex.split(f"{variables.get('INCLUDES', '')} {variables.get('SYSTEM_INCLUDES', '')}", posix=not EXE)
    unquoted = [word.strip('"') for word in words]
    return [word.removeprefix("-I") for word in unquoted if word != "-isystem"]


def probe_nvcc(nvcc: str, host_on_path: str | None, ccbin: str | None) -> ProbeAnswer:
    """Probe nvcc. Its three queries run in parallel, because a first compile waits for all of them."""
    arguments = ["--dryrun", "-ptx", "-x", "cu", os.devnull, "-allow-unsupported-compiler"]
    if ccbin:
        arguments += ["-ccbin", ccbin]
    wait_for_dry_run = start([nvcc, *arguments])
    wait_for_version = start([nvcc, "--version"])
    wait_for_targets = start([nvcc, "--list-gpu-arch"])
    banner = VERSION.search(wait_for_version()[1])
    targets = [int(number) for number in re.findall(r"compute_(\d+)\b", wait_for_targets()[1])]
    status, dry_run = wait_for_dry_run()
    variables = dict(re.findall(r"^#\$ (\w+)=(.*)$", dry_run, re.MULTILINE))
    host_path = host_compiler.named_in(dry_run, variables.get("PATH"))
    if status or not banner or not host_path or "_HERE_" not in variables:
        return answer([], [f"{nvcc} does not work ({first_line(dry_run)})"], [nvcc])

    version = banner[1]
    here = variables["_HERE_"].strip()  # `nvcc` may be a wrapper script
    if os.path.islink(f"{here}/nvcc") and not os.path.exists(f"{here}/nvcc.profile"):
        cure = f"put {os.path.dirname(os.path.realpath(f'{here}/nvcc'))} on PATH"
        return answer([], [f"{nvcc} is a symbolic link, through which nvcc finds no headers; {cure}"], [nvcc])
    programs = {name: os.path.join(here, name + EXE) for name in ("nvcc", "ptxas", "nvlink")}
    programs["cicc"] = os.path.join(variables.get("CICC_PATH", f"{here}/../nvvm/bin").strip(), "cicc" + EXE)
    # nvcc can use two host compilers: it queries the one on our PATH, and only then puts its own directories first.
    host_paths = dict.fromkeys([host_path, host_on_path or host_path])
    hosts = [host_compiler.examine(path) for path in host_paths]
    parts = [name for name in ("cicc", "ptxas", "nvlink") if os.path.isfile(programs[name])]
    versions = {name: version_inside(programs[name], version) for name in parts}

    # pip can install nvcc's parts at different versions.
    details = list(dict.fromkeys(host.version for host in hosts))
    details += [f"{name} {versions[name]}" for name in ("cicc", "ptxas") if versions.get(name, version) != version]
    include_dirs = _include_dirs(variables)
    compiler = ToolFields(name="nvcc", version=f"{version} ({', '.join(details)})", path=nvcc, targets=targets)
    homes = [here, os.path.dirname(here), hosts[0].home]
    compiler.update({"ccbin": ccbin, "homes": homes, "include_roots": include_dirs + hosts[0].include_dirs})
    tools = [compiler]
    if "nvlink" in versions:
        linker = ToolFields(name="nvlink", version=versions["nvlink"], path=programs["nvlink"], targets=targets)
        linker["homes"] = homes[:2]
        linker["nvvm"] = os.path.dirname(os.path.dirname(programs["cicc"]))
        linker["library_dirs"] = library_dirs(include_dirs[:1] or [here])
        tools.append(linker)

    return answer(tools, [], [nvcc, *programs.values(), *host_paths, "/usr/local/cuda"])
