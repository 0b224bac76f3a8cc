"""An nvcc or g++ command as a job. On a miss, the caller's command runs unchanged in the caller's directory."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...base.config import settings
from ...base.files import absolute, read_or_empty
from ...base.fingerprints import memo_name, read_regular, signature
from ...base.keys import digest
from ...base.miss import Miss, Reason
from ...base.text import read_source
from ...binary.kinds import Kind
from ...cache.job import Context, Job
from ...request.choice import Choice
from ...request.compile import Command, CompileRequest
from ...request.search import INCLUDE_DIR, NO_ROOT, PRE_INCLUDE_DIR, SOURCE_DIR, SYSTEM_DIR, Search
from ...store.entry import Entry
from ...toolchain.cxx import GXX
from ...toolchain.discovery import find_tool
from ...toolchain.tools import RECIPE, Tool, anchors_of
from ..entries import entry_for_any_folder, make_entry
from ..planned import ToolJob
from ..validity import check_compile, most_serious
from .caller import Caller, wording
from .cxx import CxxCommand
from .line import DEVICE_QUERY, CompilerCommand, Unsupported, shells_directory

if TYPE_CHECKING:
    from ...base.keys import Description
    from ...store.record import Step
    from ...watching.trace import Trace
_CPU = r"\(\w+ \S+ (\w+)"  # in `13.0.88 (gcc 12.2.0 x86_64)`


class CompilerFailed(Exception):
    """The compiler has run, and has said why by itself."""


class Compiled:
    """What a run of the compiler has left besides its outputs."""

    def __init__(self, trace: Trace, texts: dict[str, bytes], ptx: list[bytes]) -> None:
        self.trace = trace
        self.texts = texts  # nvcc's preprocessed source, for each pass
        self.ptx = ptx


def request_of(command: CompilerCommand) -> CompileRequest:
    folder, name = os.path.split(absolute(command.source))
    try:
        source = read_source(command.source)
    except (OSError, ValueError):
        raise Unsupported("unreadable-source") from None
    # The compiler reads the file itself, so here its encoding matters.
    saved = read_regular(command.source) or b""
    # The objects of one device link need different module ids.
    has_module_id = command.kind is Kind.OBJECT and command.flags.relocatable
    return CompileRequest(
        source=source,
        name=name,
        arch=command.arch,
        output=command.kind,
        choice=command.choice,
        options=command.keyed_options(source),
        search=Search.of(folder, (), command.flags),
        host_compiler=command.flags.host_compiler,
        command=Command(
            saved_source="" if saved == source else digest(saved)[:16],
            module_path=os.path.relpath(command.output) if has_module_id else "",
        ),
    ).portable()


def _folder_as_spelled(path: str) -> str:
    """Unlike `os.path.dirname`, this tells `a//b.cu` from `a/b.cu`, as `__FILE__` does."""
    folder, slash, _ = path.rpartition("/")
    return folder or slash


def _could_be_linked_twice(relocatable_object: bytes) -> bool:
    """Whether two copies of this object could be linked together, given different module ids.

    That is so only if every strong symbol contains the module id. Any other strong symbol would clash anyway.
    """
    from ...binary.elf import Cubin

    symbols = Cubin(relocatable_object).strong_symbols()
    ids = [symbol.removeprefix("__fatbinwrap_") for symbol in symbols if symbol.startswith("__fatbinwrap_")]
    return not ids or all(ids[0] in symbol for symbol in symbols)


class CommandJob(ToolJob):
    def __init__(
        self, command: CompilerCommand, program: str | None, caller: Caller, request: CompileRequest | None = None
    ) -> None:
        self.caller = caller
        self.status: int | None = None  # the compiler's, once it has run
        self.compiled: Compiled | None = None
        self.source_signature = signature(command.source)
        self.command = command
        self.program = program
        self.request = request or request_of(command)
        self.source = self.request.source
        self.compiler = self.request.choice.compiler
        self.key = self.request.key()
        self.always_compares_tools = False  # set if the cache is frozen, but a miss is compiled anyway

    def describe(self) -> Description:
        return self.request.describe()

    def tool(self, context: Context) -> Tool | None:
        name = GXX if self.request.choice is Choice.CXX else "nvcc"
        return find_tool(name, context.memo, self.request.host_compiler, self.program)

    def _anchors(self) -> dict[str, str]:
        return self.request.search.anchors() | {"w0": os.getcwd()}

    def spellings(self) -> dict[str, str]:
        """As `CompileRequest.spellings`, for this command."""
        flags = self.command.flags
        pre_includes = zip(flags.pre_includes, self.request.search.pre_includes, strict=True)
        given = {
            SOURCE_DIR: [_folder_as_spelled(self.command.source)],
            PRE_INCLUDE_DIR: [os.path.dirname(path) for path, (root, _) in pre_includes if root != NO_ROOT],
            INCLUDE_DIR: flags.include_dirs,
            SYSTEM_DIR: flags.system_dirs,
        }
        spellings = self.request.spellings()
        spellings |= {f"{kind}{place}": path for kind, paths in given.items() for place, path in enumerate(paths)}
        # Debug information names the working directory as the shell does, and the source by its real path.
        return spellings | {
            "w0": "",
            "c0": shells_directory(),
            "c1": os.path.dirname(os.path.realpath(self.command.source)),
        }

    def _output_path_digest(self) -> str:
        return digest(os.fsencode(os.path.abspath(self.command.output)))[:16]

    def check(self, entry: Entry, context: Context) -> Miss | None:
        step = entry.record["parts"][0]
        if "made_at" in step and step["made_at"] != self._output_path_digest():
            return Miss(Reason.OUTPUT, "it was built in another folder, and the two could not be linked together")
        if step.get("host_pass") not in (None, bool(self.command.depfile)):
            return Miss(Reason.OUTPUT, "-MD was added or dropped, and with it nvcc runs one more preprocessor pass")
        # A host object has to fit the C++ library that is here, so g++ is compared even when frozen.
        compares_tools = self.always_compares_tools or self.request.choice is Choice.CXX
        folders = self._anchors(), self.spellings
        miss = check_compile(
            entry, step, entry.lists, self.request, context, self.program, folders, compares_tools=compares_tools
        )
        others = self._other_arguments(step, context), self._other_cpu(entry, context)
        return most_serious([miss, *others, self._other_wording(step, context)])

    def _arguments_digest(self) -> str:
        from ...watching.paths import label

        return memo_name([label(word) for word in self.command.arguments])[:16]

    def _other_arguments(self, step: Step, context: Context) -> Miss | None:
        """A wrapper script also sees the arguments that are not in the key, such as the output's name."""
        if "arguments" not in step or context.frozen or settings().any_path or self.cannot_run(context):
            return None
        if step["arguments"] == self._arguments_digest():
            return None
        why = f"it was built with other arguments, and the script `{step['touched']['script']}` may act on those"
        return Miss(Reason.PATH, f"{why}; set PTXCACHE_ANY_PATH=1 if it does not")

    def _other_wording(self, step: Step, context: Context) -> Miss | None:
        if "worded_for" not in step or step["worded_for"] == wording():
            return None
        text = "it has messages, and they were worded for another locale or terminal"
        return Miss(Reason.OUTPUT, text, is_second_choice=context.frozen or self.cannot_run(context))

    def dependency_outputs(self, rule: bytes, tool: Tool) -> dict[str, bytes]:
        """The compiler's dependency file, and what another checkout needs to rewrite it."""
        import json

        name = self.spelling_digest()
        about = {"name": name, "folders": self.spellings() | tool.anchors}
        return {name: rule, self.command.about_depfile: json.dumps(about).encode()}

    def spelling_digest(self) -> str:
        """The same for two commands whose dependency files would have the same bytes."""
        command = self.command
        style = command.source, command.dep_target, command.lists_system_headers, command.phony_targets
        return digest(ascii([self.program, os.getcwd(), command.arguments, style, self.spellings()]).encode())[:16]

    def _other_cpu(self, entry: Entry, context: Context) -> Miss | None:
        """Reject a host object that was built for another CPU type, even where tools are not compared.

        The entry's tool version names the CPU type of the host compiler.
        """
        if self.command.kind is not Kind.OBJECT or self.request.choice is Choice.CXX:
            return None
        tool = self.tool(context) if self.request.host_compiler or not context.frozen else None
        if tool is not None and tool.version == entry.record["parts"][0]["version"]:
            return None
        here = re.findall(_CPU, tool.version) if tool else [os.uname().machine]
        built_for = re.findall(_CPU, entry.record["parts"][0]["version"])
        if here and built_for and here[0] != built_for[0]:
            return Miss(Reason.TOOLCHAIN, f"it is for the CPU {built_for[0]}, and not {here[0]}")
        return None

    def recheck(self, entry: Entry, context: Context) -> Entry | None:
        tool = self.tool(context)
        if tool is None or not isinstance(self.command, CxxCommand):
            return None
        from .running import run_quietly

        done = run_quietly([tool.path, *self.command.preprocessing_arguments()])
        return entry_for_any_folder(entry, None if done.status else done.stdout, self.spellings())

    def cannot_run(self, context: Context) -> bool:
        return (context.frozen and not self.always_compares_tools) or self.tool(context) is None

    def substitutes(self, context: Context) -> Iterable[Job]:
        from ..older import earlier_command

        earlier = CommandJob(
            self.command, self.program, self.caller, earlier_command(self.request, self.command.options)
        )
        return [earlier] if earlier.key != self.key and self.cannot_run(context) else ()

    def with_paths(self, message: str, entry: Entry) -> bytes:
        """A stored message, with this command's paths."""
        step = entry.record["parts"][0]
        if message and "touched" in step:
            from ...watching.paths import with_current_paths

            return os.fsencode(with_current_paths(message, step["touched"], self.spellings()))
        if message:
            from .. import older

            message = older.with_paths(message, self.command.source, self.request.search.roots)
        return os.fsencode(message)

    def _entry_of(self, data: bytes, said: tuple[str, str], compiled: Compiled, tool: Tool, *, has_ptx: bool) -> Entry:
        from ...binary.symbols import kernels_of, variables_of
        from ...watching.named import with_paths
        from ...watching.record import CompilePaths, record

        request, command, spellings = self.request, self.command, self.spellings()
        anchors = self._anchors() | anchors_of(tool)
        paths = CompilePaths(
            anchors, spellings, command.source, request.keyed_text(), command.options_files, request.own_names()
        )
        recorded = record(compiled.trace, paths)
        stdout, stderr = said
        step: Step = {"tool": tool.name, "version": tool.version, "recipe": RECIPE, "touched": {}, "stdout": stdout}
        if not isinstance(recorded, Miss):
            # Debug information can lie compressed in nvcc's output, where only the PTX shows its paths.
            is_hidden = request.hides_debug_information() or (not has_ptx and {"-G", "-lineinfo"} & {*request.options})
            results = None if is_hidden or not command.is_understood else [data, *compiled.ptx]
            step["touched"] = with_paths(recorded, spellings, results, list(compiled.texts.values()), stdout + stderr)
        if "script" in step["touched"]:
            step["arguments"] = self._arguments_digest()
        if stdout or stderr:
            step["worded_for"] = wording()
        kind = command.kind
        if kind is not Kind.OBJECT:
            step["host_pass"] = bool(command.depfile)
        if kind is Kind.OBJECT and command.flags.relocatable and _could_be_linked_twice(data):
            step["made_at"] = self._output_path_digest()
        lists = b"" if isinstance(recorded, Miss) else recorded.lists
        kernels, variables = kernels_of(data, kind), variables_of(data, kind)
        entry = make_entry(self, kind, data, [step], lists, log=stderr, kernels=kernels, variables=variables)
        entry.compress()
        if signature(command.source) != self.source_signature or read_source(command.source) != self.source:
            entry.not_stored = Miss(Reason.CHANGED, "the source changed during the compile")
        elif isinstance(recorded, Miss):
            entry.not_stored = recorded
        return entry

    def entry_like(self, stored: Entry, compiled: Compiled, tool: Tool, context: Context) -> Entry | None:
        """An entry with another's result and messages. None if those do not suit this caller."""
        step = stored.record["parts"][0]
        if self._other_wording(step, context) or step.get("made_at") not in (None, self._output_path_digest()):
            return None
        entry = self._entry_of(stored.data, (step["stdout"], stored.record["log"]), compiled, tool, has_ptx=False)
        entry.milliseconds = stored.milliseconds
        return entry if entry.not_stored is None else None

    def run(self, context: Context) -> Entry:
        from ...base.scratch import scratch_folder
        from ...watching.named import kept_files
        from ...watching.programs import note_launch, watching_programs
        from ...watching.trace import WRITTEN, Trace
        from . import side_outputs
        from .preprocessing import texts_of_nvcc
        from .running import run_as_called, run_quietly

        command, tool = self.command, self.tool(context)
        if tool is None:
            raise Unsupported("no-working-nvcc")
        started = time.monotonic()
        with scratch_folder() as scratch:
            trace = Trace(scratch)
            trace.directory = os.getcwd()
            with watching_programs(trace):
                note_launch(tool.path)
                if context.plain:  # it is only compared with a hit
                    done = run_quietly([tool.path, *command.arguments])
                else:
                    done = run_as_called(tool.path, command.arguments, self.caller)
                    self.status = done.status
            self.compiled = Compiled(trace, texts_of_nvcc(scratch), kept_files(scratch, ".ptx"))
        milliseconds = int((time.monotonic() - started) * 1000)
        data = read_or_empty(command.output)
        if done.status or not done.is_whole or not data:
            raise CompilerFailed
        if command.asks_for_gpu:  # its answer is in the key
            trace.forget_program(DEVICE_QUERY)
        said = os.fsdecode(done.stdout), os.fsdecode(done.stderr)
        entry = self._entry_of(data, said, self.compiled, tool, has_ptx=True)
        entry.milliseconds = milliseconds
        try:
            outputs = side_outputs.collect(command, trace.paths(WRITTEN))
        except side_outputs.NotRepeatable as error:
            outputs = {}
            entry.not_stored = entry.not_stored or Miss(Reason.UNWATCHED, str(error))
        if command.depfile:
            outputs |= self.dependency_outputs(read_or_empty(command.depfile), tool)
        if outputs:
            entry.set_outputs(outputs)
        return entry
