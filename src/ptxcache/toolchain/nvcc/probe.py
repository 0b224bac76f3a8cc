"""Asks nvcc and its host compiler who they are."""

from __future__ import annotations

import os
import re
import shlex

from ...base.fingerprints import content_digest, read_regular
from ..commands import run
from ..probing import VERSION, answer, first_line, library_dirs, version_inside
from ..programs import EXE
from ..tools import ProbeAnswer, ToolFields


def _host_compiler(host: str) -> tuple[str, list[str], list[str]]:
    """Its version, its system include directories, and the programs behind it."""
    if EXE:
        return first_line(run([host])[1]), os.environ.get("INCLUDE", "").split(";"), []
    text = run([host, "-E", "-v", "-x", "c++", os.devnull], variables={"LC_ALL": "C"})[1]
    found = re.search(r"^(?:\w+ )?(\w+) version (\S+)", text, re.MULTILINE)
    target = re.search(r"^Target: (\w+)", text, re.MULTILINE)
    listed = text.partition("#include <...> search starts here:")[2].partition("End of search list")[0]
    version = f"{found[1]} {found[2]}" if found else f"host {content_digest(read_regular(host) or b'')[:12]}"
    folders = [os.path.realpath(line.strip()) for line in listed.strip().splitlines()]
    if target:
        version += f" {target[1]}"
    return version, folders, re.findall(r"^ (/\S+/cc1plus) ", text, re.MULTILINE)


def _steps(dry_run: str) -> list[str]:
    """The commands of a dry run, without the names of temporary files and the toolkit's place."""
    lines = [line for line in dry_run.splitlines() if not re.match(r"#\$ \w+=", line)]
    return [re.sub(r'[^\s"=]*(/|tmpxft_)[^\s"]*', "", line) for line in lines]


def _include_dirs(variables: dict[str, str]) -> list[str]:
    words = shlex.split(f"{variables.get('INCLUDES', '')} {variables.get('SYSTEM_INCLUDES', '')}", posix=not EXE)
    unquoted = [word.strip('"') for word in words]
    return [word.removeprefix("-I") for word in unquoted if word != "-isystem"]


def probe_nvcc(nvcc: str, host: str, ccbin: str | None) -> ProbeAnswer:
    arguments = ["--dryrun", "-ptx", "-x", "cu", os.devnull, "-allow-unsupported-compiler"]
    if ccbin:
        arguments += ["-ccbin", ccbin]
    status, dry_run = run([nvcc, *arguments])
    variables = dict(re.findall(r"^#\$ (\w+)=(.*)$", dry_run, re.MULTILINE))
    banner = VERSION.search(run([nvcc, "--version"])[1])
    if status or not banner or "_HERE_" not in variables:
        return answer([], [f"{nvcc} does not work ({first_line(dry_run)})"], [nvcc, host])
    version = banner[1]
    here = variables["_HERE_"].strip()  # `nvcc` may be a wrapper script
    programs = {name: os.path.join(here, name + EXE) for name in ("nvcc", "ptxas", "nvlink")}
    programs["cicc"] = os.path.join(variables.get("CICC_PATH", f"{here}/../nvvm/bin").strip(), "cicc" + EXE)
    versions = {name: version_inside(path, version) for name, path in programs.items() if os.path.isfile(path)}
    host_version, system_dirs, host_programs = _host_compiler(host)

    # pip can install nvcc's parts at different versions, and a wrapper can add options.
    details = [host_version]
    details += [f"{name} {versions[name]}" for name in ("cicc", "ptxas") if versions.get(name, version) != version]
    if os.path.realpath(nvcc) != os.path.realpath(programs["nvcc"]):
        steps = _steps(dry_run)
        if steps != _steps(run([programs["nvcc"], *arguments])[1]):
            details.append(f"wrapper {content_digest(repr(steps).encode())[:12]}")

    include_dirs = _include_dirs(variables)
    targets = [int(number) for number in re.findall(r"compute_(\d+)\b", run([nvcc, "--list-gpu-arch"])[1])]
    compiler = ToolFields(name="nvcc", version=f"{version} ({', '.join(details)})", path=nvcc, targets=targets)
    compiler.update({"ccbin": ccbin, "home": os.path.dirname(here), "include_roots": include_dirs + system_dirs})
    tools = [compiler]
    if "nvlink" in versions:
        linker = ToolFields(name="nvlink", version=versions["nvlink"], path=programs["nvlink"], targets=targets)
        linker["nvvm"] = os.path.dirname(os.path.dirname(programs["cicc"]))
        linker["library_dirs"] = library_dirs(include_dirs[:1] or [here])
        tools.append(linker)
    watched = [nvcc, host, *programs.values(), f"{here}/nvcc.profile", *host_programs, "/usr/local/cuda"]
    return answer(tools, [], watched)
