"""Compiles and links as the cache sees them: a key, a test for a candidate, and a way to build."""

from __future__ import annotations

import zlib
from collections.abc import Iterable

from ..base.fingerprints import file_digest
from ..binary.elf import Cubin
from ..errors import LinkError
from ..headers.check import check_toolkit, check_user
from ..request.arch import lower_minors, number
from ..request.compile import CompileRequest, Json, LinkInput, LinkRequest, digest
from ..store.entry import Entry
from ..toolchain.discovery import BACKEND_OF, Tool, family
from .explain import Miss, tool_name
from .lookup import Cache, Job


def _tool_for(
    part: Json, backend: str, cache: Cache, host_compiler: str | None = None, nvcc: str | None = None
) -> Tool | Miss | None:
    """The tool that made `part`, if it is installed and can tell; a Miss if it would make something else."""
    name = part["tool"]
    if backend != "auto" and backend != BACKEND_OF[name]:
        return Miss("backend", f"backend {backend} was {BACKEND_OF[name]}")
    if cache._frozen:
        return None
    tool = family(BACKEND_OF[name], cache._notes, host_compiler, nvcc).tools.get(name)
    if tool is not None and tool.version != part["version"]:
        return Miss("toolchain", f"{tool_name(name)} {part['version']} became {tool.version}")
    return tool


def check_compile(
    part: Json, toolkit: bytes, request: CompileRequest, cache: Cache, nvcc: str | None = None
) -> Miss | None:
    tool = _tool_for(part, request.backend, cache, request.host_compiler, nvcc)
    reads = part["reads"]
    if isinstance(tool, Miss):
        return tool
    if not reads:
        return None
    miss = check_user(reads, toolkit, request.search, cache._notes, no_toolkit=tool is None)
    return miss if miss or tool is None else check_toolkit(reads, toolkit, tool.include_roots, cache._notes)


def check_link(part: Json, backend: str, cache: Cache) -> Miss | None:
    tool = _tool_for(part, backend, cache)
    if not isinstance(tool, Tool):
        return tool
    for name, was in part["libraries"].items():
        path = tool.library(name)
        if path is not None and file_digest(path) != was:
            return Miss("input", f"library `{name}` changed")
    return None


def unable(cache: Cache, backend: str, *tools: str) -> bool:
    """Whether this process may not, or cannot, run any of `tools`."""
    usable = [tool for tool in tools if backend in ("auto", BACKEND_OF[tool])]
    return cache._frozen or not any(tool in family(BACKEND_OF[tool], cache._notes).tools for tool in usable)


def make_entry(
    job: Job,
    kind: str,
    reply: Json,
    parts: list[Json],
    data: bytes,
    toolkit: bytes = b"",
    source: bytes = b"",
) -> Entry:
    request = job.describe()
    meta = {"key": job.key, "kind": kind, "arch": request["arch"], "request": request, "parts": parts}
    meta["digest"] = digest(data)
    meta |= {field: reply.get(field, {}) for field in ("log", "names", "kernels", "variables")}
    return Entry(meta, data, toolkit, source and zlib.compress(source, 1), reply["milliseconds"])


def refusal_in(reply: Json) -> Miss | None:
    return Miss(*reply["refusal"]) if "refusal" in reply else None


class CompileJob(Job):
    def __init__(self, request: CompileRequest, detected: bool = False, nvcc: str | None = None) -> None:
        """`detected` says that the target is the GPU's, not the caller's choice. `nvcc` names one to use."""
        self.request, self.detected, self.nvcc = request, detected, nvcc
        self.key = request.key()

    def describe(self) -> Json:
        return self.request.describe()

    def check(self, entry: Entry, cache: Cache) -> Miss | None:
        return check_compile(entry.meta["parts"][0], entry.toolkit, self.request, cache, self.nvcc)

    def substitutes(self, cache: Cache) -> Iterable[Job]:
        older = lower_minors(self.request.arch) if self.detected else []
        if older and unable(cache, self.request.backend, "nvrtc", "nvcc"):
            return [CompileJob(self.request.replace(arch=arch)) for arch in older]
        return ()

    def run(self, cache: Cache) -> tuple[Entry, Miss | None]:
        from ..toolchain.dispatch import compile_request

        tool, reply, (data, toolkit) = compile_request(self.request, cache._notes, self.nvcc)
        part = {"tool": tool.name, "version": tool.version, "reads": reply["reads"]}
        return make_entry(self, self.request.output, reply, [part], data, toolkit, self.request.source), refusal_in(
            reply
        )


class LinkJob(Job):
    def __init__(self, request: LinkRequest, detected: bool = False) -> None:
        self.request, self.detected = request, detected
        self.key = request.key()

    def describe(self) -> Json:
        return self.request.describe()

    def check(self, entry: Entry, cache: Cache) -> Miss | None:
        return check_link(entry.meta["parts"][0], self.request.backend, cache)

    def substitutes(self, cache: Cache) -> Iterable[Job]:
        request = self.request
        needed = max((number(item.arch) for item in request.inputs if item.arch), default=0)
        older = [arch for arch in lower_minors(request.arch) if number(arch) >= needed] if self.detected else []
        if older and unable(cache, request.backend, "nvjitlink", "nvlink"):
            return [LinkJob(request.replace(arch=arch)) for arch in older]
        return ()

    def run(self, cache: Cache) -> tuple[Entry, Miss | None]:
        from ..base.threads import run_all
        from ..toolchain import dispatch as driver

        request = self.request
        tool = driver.choose_linker(request.backend, cache._notes)
        inputs, logs, milliseconds = list(request.inputs), [], 0
        loose = [index for index, item in enumerate(inputs) if item.kind == "ptx" and tool.can_assemble(item.data)]
        if len(inputs) > 1:
            # Nearly all of a link's time goes into assembling PTX: do that in parallel, and once per module.
            parts = run_all(lambda index: assemble(inputs[index], request, tool, cache), loose)
            for index, part in zip(loose, parts, strict=True):
                if tool.name == "nvlink" or not Cubin(part.data).has_banked_data():
                    inputs[index] = LinkInput(part.data, "cubin", request.arch, inputs[index].name)
                    logs.append(part.meta["log"])
                    milliseconds += part.milliseconds
        libraries = {}
        for name in request.libraries:
            path = tool.library(name)
            if path is None:
                where = ", ".join(tool.library_dirs) or "no toolkit library directory was found"
                raise LinkError(f"cannot find library `{name}` ({where}); give its path, or -L and its directory")
            libraries[name] = file_digest(path)
            with open(path, "rb") as file:
                inputs.append(LinkInput(file.read(), "library", None, f"lib{name}.a"))
        reply, image = driver.link_request(request.replace(inputs=inputs), tool, cache._notes)
        reply["log"] = "\n".join(filter(None, [*logs, reply["log"]]))
        reply["milliseconds"] += milliseconds
        parts_made = [{"tool": tool.name, "version": tool.version, "libraries": libraries}]
        return make_entry(self, "cubin", reply, parts_made, image), None


def assemble(ptx: LinkInput, link: LinkRequest, tool: Tool, cache: Cache) -> Entry:
    """One PTX as a relocatable cubin, for this link and any later one."""
    from ..toolchain.translate import for_assembly

    request = LinkRequest([ptx], for_assembly(link.options), (), link.arch, BACKEND_OF[tool.name], relocatable=True)
    return cache._fetch(LinkJob(request))[0]
