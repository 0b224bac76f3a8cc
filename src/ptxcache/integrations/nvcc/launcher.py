"""`ptxcache nvcc ARGS`: nvcc, with its compiles cached."""

from __future__ import annotations

import os
import sys
import time

from ...base import log
from ...base.config import settings
from ...base.files import write_file
from ...base.fingerprints import read_regular, signature
from ...cache import history as explain
from ...cache.compile_job import CompileJob, make_entry
from ...cache.explain import Miss
from ...cache.lookup import Cache, resolve
from ...errors import ToolchainError
from ...headers.check import toolkit_list, toolkit_paths
from ...request.arch import FALLBACK_ARCH
from ...request.compile import CompileRequest, Search, absolute, digest
from ...request.source import read_source
from ...store.entry import Entry
from ...toolchain.discovery import family, find_nvcc, past_shim, which
from .command import NvccCommand, Unsupported


class _NvccFailed(Exception):
    def __init__(self, status: int, stdout: bytes, stderr: bytes) -> None:
        self.status, self.stdout, self.stderr = status, stdout, stderr


def _request(command: NvccCommand) -> CompileRequest:
    folder, name = os.path.split(absolute(command.source))
    try:
        source = read_source(command.source)
    except (OSError, ValueError):
        raise Unsupported("unreadable-source") from None
    raw = read_regular(command.source) or b""
    # nvcc reads the file itself, so here its encoding matters.
    options = ("(nvcc)", *command.options, *([f"(bytes)={digest(raw)[:16]}"] if raw != source else []))
    flags = command.flags
    if command.kind == "object" and flags.relocatable:
        # Its module id comes from its path, and the objects of one device link need different ones.
        options += (f"(object)={os.path.relpath(command.output)}",)
    arch = flags.arch or ("several" if flags.codes else FALLBACK_ARCH)
    search = Search.of(folder, (), flags)
    return CompileRequest(source, name, options, {}, search, arch, command.kind, False, (), "nvcc", flags.host_compiler)


class _LauncherJob(CompileJob):
    """Runs the caller's own command in the caller's directory, so the result is exactly nvcc's."""

    def __init__(self, command: NvccCommand, nvcc: str | None) -> None:
        self.signature = signature(command.source)
        super().__init__(_request(command), nvcc=nvcc)
        self.command = command
        self.listed: list[str] | None = None  # the headers, if nvcc ran

    def _places(self) -> list[tuple[str, str]]:
        """Each path that messages can name, with what stands for it in the entry. The longest first."""
        roots = [(f"{root}/", f"<root {index}>/") for index, root in enumerate(self.request.search.roots)]
        return [(f"{self.command.source}(", "<source>("), *sorted(roots, key=lambda pair: -len(pair[0]))]

    def portable(self, text: bytes) -> str:
        message = text.decode("utf-8", "replace")
        for path, mark in self._places():
            message = message.replace(path, mark)
        return message

    def local(self, message: str) -> bytes:
        for path, mark in self._places():
            message = message.replace(mark, path)
        return os.fsencode(message)

    def run(self, cache: Cache) -> tuple[Entry, Miss | None]:
        import subprocess
        import tempfile

        from ...binary.symbols import symbols_of
        from ...headers.watch import Refusal, watched
        from ...toolchain.nvcc.compile import read_dependencies

        command, request = self.command, self.request
        tool = family("nvcc", cache._notes, request.host_compiler, self.nvcc, fresh=True).tools.get("nvcc")
        if tool is None:
            raise Unsupported("no-working-nvcc")
        started = time.monotonic()

        def compile_once(_: object) -> tuple[tuple[subprocess.CompletedProcess[bytes], bytes], list[str]]:
            with tempfile.TemporaryDirectory(prefix="ptxcache-") as scratch:
                depfile = command.depfile or f"{scratch}/headers.d"
                extra = [] if command.depfile else ["-MD", "-MF", depfile]
                done = subprocess.run([tool.path, *command.arguments, *extra], capture_output=True, check=False)
                data, rule = _read_output(command.output), _read_output(depfile)
            if done.returncode or not data or not rule:
                raise _NvccFailed(done.returncode, done.stdout, done.stderr)
            self.listed = [absolute(path) for path in read_dependencies(os.fsdecode(rule))[1:]]
            return (done, data), self.listed

        (done, data), facts = watched(request, tool.include_roots, compile_once)
        reads, toolkit = ({}, b"") if isinstance(facts, Refusal) else facts
        refusal = Miss(facts.kind, str(facts)) if isinstance(facts, Refusal) else None
        if signature(command.source) != self.signature or read_source(command.source) != request.source:
            refusal = Miss("changed", "the source changed during the compile")
        reply = {"log": self.portable(done.stderr), "milliseconds": int((time.monotonic() - started) * 1000)}
        part = {"tool": "nvcc", "version": tool.version, "reads": reads, "stdout": self.portable(done.stdout)}
        return make_entry(
            self, command.kind, reply | symbols_of(data, command.kind), [part], data, toolkit, request.source
        ), refusal

    def headers(self, entry: Entry, cache: Cache) -> list[str]:
        """What a dependency file lists, with this checkout's paths."""
        reads, roots = entry.meta["parts"][0]["reads"], self.request.search.roots
        paths = [name if root < 0 else f"{roots[root]}/{name}" for root, name, _ in reads.get("files", ())]
        if "refusal" in entry.meta and not reads:
            return self.listed or []
        if self.command.lists_system_headers and "toolkit" in reads and not cache._frozen:
            tool = family("nvcc", cache._notes, self.request.host_compiler, self.nvcc).tools.get("nvcc")
            paths += toolkit_paths(*toolkit_list(entry.toolkit), tool.include_roots)[0] if tool else []
        return list(dict.fromkeys(paths))


def _read_output(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _dependency_rule(command: NvccCommand, headers: list[str]) -> bytes:
    def escaped(path: str) -> str:
        return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")

    rule = f"{command.dep_target} : " + " \\\n    ".join(map(escaped, [command.source, *headers])) + "\n"
    return os.fsencode(rule + "".join(f"\n{escaped(path)}:\n" for path in headers if command.phony_targets))


def _say(stdout: bytes, stderr: bytes) -> None:
    for stream, text in ((sys.stdout, stdout), (sys.stderr, stderr)):
        stream.flush()
        stream.buffer.write(text)
        stream.buffer.flush()


def _cached(arguments: list[str], nvcc: str | None, cache: Cache) -> int:
    command = NvccCommand(arguments)
    job = _LauncherJob(command, nvcc)
    try:
        entry, hit = cache._fetch(job)
    except _NvccFailed as failure:
        _say(failure.stdout, failure.stderr)
        return failure.status if failure.status >= 0 else 128 - failure.status
    if hit:
        write_file(os.path.realpath(command.output), entry.data)
    if command.depfile:
        write_file(os.path.realpath(command.depfile), _dependency_rule(command, job.headers(entry, cache)))
    _say(job.local(entry.meta["parts"][0]["stdout"]), job.local(entry.meta["log"]))
    return 0


def launch(arguments: list[str]) -> int:
    """The first argument can be the nvcc to use, as CMake gives it to a launcher."""
    if arguments and os.path.basename(arguments[0]).removesuffix(".exe") == "nvcc":
        nvcc: str | None = past_shim(which(arguments[0]) or os.path.abspath(arguments[0]))
        arguments = arguments[1:]
    else:
        nvcc = find_nvcc()
    cache = resolve(None, settings())
    if settings().record:
        log.warn("`ptxcache nvcc` is not recorded; to warm it, run the build and then `ptxcache export`")
    try:
        if cache._store is not None:
            return _cached(arguments, nvcc, cache)
    except Unsupported as why:
        assert cache._store is not None
        miss = Miss(f"nvcc-{why}", f"passed to nvcc untouched ({why})")
        explain.remember_refusal(
            cache._store, "", {"name": " ".join(["nvcc", *arguments]), "output": "", "arch": ""}, miss
        )
        log.trace(miss.text)
    if nvcc is None or not os.path.exists(nvcc):
        raise ToolchainError("this command needs the real nvcc, which is not on PATH or under CUDA_HOME")
    if os.name == "nt":
        import subprocess

        return subprocess.call([nvcc, *arguments])
    os.execv(nvcc, [nvcc, *arguments])
