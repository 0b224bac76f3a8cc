"""A command that misses is a hit after all if its preprocessed text is that of a stored one.

Beside a command's entry lies a `TextJob`'s small one, under a key that leaves out the source's text, the macros and
the include path. It has a digest of the preprocessed text, and all that the compile touched after the preprocessor.
"""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, TypedDict

from ...base.fingerprints import memo_name
from ...base.keys import TEXT, Description, key_of
from ...base.miss import Miss, Reason
from ...cache.job import Context, Job
from ...cache.lookup import Answer, Lookup
from ...store.entry import MAX_ENTRY, Entry
from ...toolchain.tools import RECIPE, Tool, anchors_of
from ...watching.trace import READ, RESOLVED, STARTED, VARIABLE, WRITTEN, Event, Trace
from ..entries import make_entry
from .cxx import CxxCommand
from .job import CommandJob, Compiled

if TYPE_CHECKING:
    from .preprocessing import Preprocessed

_VERSION = 1
_LATER = "later"  # stands for the process in the events that are stored
# With these, lines and columns reach the result.
_WITH_PLACES = r"(-Xcompiler=)?(-g(?!0$|encode).*|-G|-lineinfo|-fsanitize.*|-flto.*|-S)|-dlto|.*lto_\d.*"
# With these, macros, comments or the source's text do.
_WITH_TEXT = r"(-Xcompiler=)?(-g\w*3|-W.*implicit-fallthrough=1)|-src-in-ptx"
# A raw string with several lines, whose blank lines count.
_LONG_RAW_STRING = rb'R"([^\s()\\]{0,16})\((?![^\n]*\)\1")'
_PLACES_IN_CODE = (b"__builtin_LINE", b"__builtin_COLUMN", b"__builtin_source_location")
# In C, these pragmas define macros such as __AVX2__ during a compile, but not when gcc only preprocesses.
_DEFINES_MACROS_LATER = rb"#pragma GCC (target|optimize)"
# Another preprocessed text could be the same without these messages.
_OF_THE_PREPROCESSOR = r"redefined|#warning|#pragma|<command-line>|extra tokens|-W(cpp|undef|comment|unused-macros)"


class Pointer(TypedDict):
    """The result of a `TextJob`."""

    version: int
    key: str  # with `identity`, the command's entry
    identity: str
    with_places: bool
    passes: list[str]  # the names of the preprocessed texts that the compile used
    text: str  # the `digest_of_text`
    events: list[Event]  # of all but the preprocessor
    state: str  # a digest of the files that those name


class _StoredJob(Job):
    """Finds the entry that a `Pointer` names."""

    def __init__(self, job: CommandJob, pointer: Pointer) -> None:
        self.job = job
        self.key = pointer["key"]
        self.identity = pointer["identity"]
        self.compiler = job.compiler

    def describe(self) -> Description:
        return self.job.describe()

    def check(self, entry: Entry, context: Context) -> Miss | None:
        return None if entry.identity() == self.identity else Miss(Reason.HEADER, "it is another of the key's entries")

    def run(self, context: Context) -> Entry:
        return self.job.run(context)


def _real_prefixes(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


def _preprocessors(trace: Trace, source: str) -> set[str]:
    """The processes whose first input is the source."""
    first_read: dict[str, str] = {}
    for _, process, path, _ in trace.of_kind(READ):
        first_read.setdefault(process, path)
    started = trace.of_kind(STARTED)
    front_ends = {process for _, process, path, _ in started if os.path.basename(path).startswith("cc1")}
    return {process for process in front_ends if first_read.get(process) == source}


class TextJob(Job):
    most_candidates = 16

    def __init__(self, job: CommandJob, tool: Tool) -> None:
        self.job = job
        self.tool = tool
        self.compiler = job.compiler
        self.pointer: Pointer | None = None
        self.sees_macros = isinstance(job.command, CxxCommand)  # nvcc's compilers get only the preprocessed text
        self.digests: dict[tuple[object, ...], str] = {}
        request = job.request
        self.options = [option for option in job.command.options if not option.startswith(("-D", "-U"))]
        assert request.command is not None
        self.key = key_of(
            text1=(job.compiler, request.arch, request.output, request.command.module_path, tool.version, str(RECIPE)),
            place=(os.getcwd(), os.environ.get("PWD", ""), job.command.source),
            option=self.options,
        )

    def describe(self) -> Description:
        request = self.job.request
        return {"name": request.name, "arch": request.arch, "output": TEXT, "source": "", "options": self.options}

    @cached_property
    def preprocessed(self) -> Preprocessed | None:
        from .preprocessing import preprocess

        return preprocess(self.job.command, self.tool.path)

    def _digest(self, texts: dict[str, bytes], trace: Trace, *, with_places: bool) -> str:
        from ...watching.paths import is_installed
        from .preprocessing import digest_of_text

        asked = (with_places, *texts)
        if asked not in self.digests:
            readers = _preprocessors(trace, self.job.command.source)
            read = {trace.full_path(path) for _, process, path, _ in trace.of_kind(READ) if process in readers}
            toolkit = _real_prefixes(self.tool.include_roots)
            folders = {os.path.dirname(path) for path in read}
            not_own = {
                each for each in folders if f"{os.path.realpath(each)}/".startswith(toolkit) or is_installed(each)
            }
            own = [path for path in read if os.path.dirname(path) not in not_own]
            self.digests[asked] = digest_of_text(texts, own, with_places=with_places, with_lines=self.sees_macros)
        return self.digests[asked]

    def _state_of(self, events: list[Event]) -> str:
        """Empty if one of the files has appeared or is changing."""
        from ...watching.record import CompilePaths, record

        trace = Trace(os.devnull, events)
        trace.directory = os.getcwd()
        recorded = record(trace, CompilePaths(anchors_of(self.tool), {}, self.job.command.source))
        return "" if isinstance(recorded, Miss) else memo_name(recorded.facts)

    def check(self, entry: Entry, context: Context) -> Miss | None:
        pointer: Pointer = json.loads(zlib.decompressobj().decompress(entry.data, MAX_ENTRY))
        if pointer["version"] != _VERSION:
            return Miss(Reason.UNKNOWN_FORMAT, "an entry comes from a later release")
        now = self.preprocessed
        texts = {name: now.texts.get(name, b"") for name in pointer["passes"]} if now else {}
        if now is None or self._digest(texts, now.trace, with_places=pointer["with_places"]) != pointer["text"]:
            return Miss(Reason.SOURCE, "the preprocessed text changed")
        pointer["events"] = [(kind, process, path, detail) for kind, process, path, detail in pointer["events"]]
        if self._state_of(pointer["events"]) != pointer["state"]:
            return Miss(Reason.TOOLCHAIN, "a file changed that the compiler reads after the preprocessor")
        self.pointer = pointer
        return None

    def understands(self, entry: Entry) -> bool:
        return False

    def run(self, context: Context) -> Entry:
        return make_entry(self, TEXT, zlib.compress(json.dumps(self.pointer).encode()))

    def _later_events(self, trace: Trace) -> list[Event]:
        """Without the details that belong to one moment."""
        source = self.job.command.source
        preprocessors = _preprocessors(trace, source)
        # g++ preprocesses and compiles in one process, so only what the preprocessor alone has touched is left out.
        alone = self.preprocessed if isinstance(self.job.command, CxxCommand) else None
        its_paths = None if alone is None else {path for _, _, path, _ in alone.trace.events}
        rest = Trace(trace.temporary)
        rest.directory = trace.directory
        for kind, process, path, detail in trace.events:
            is_of_preprocessor = process in preprocessors and (its_paths is None or path in its_paths)
            if path != source and (kind in (VARIABLE, WRITTEN) or not is_of_preprocessor):
                rest.add(kind, path, detail)
        files = [(kind, _LATER, path, "") for kind, _, path, _ in rest.inputs() if kind != WRITTEN]
        others = [(kind, _LATER, path, detail) for kind, _, path, detail in rest.of_kind(VARIABLE, RESOLVED)]
        return list(dict.fromkeys([*files, *others]))

    def describe_compile(self, entry: Entry, compiled: Compiled) -> bool:
        """Sets `pointer` for an entry that was just compiled. False if its text alone does not decide its result."""
        messages = entry.record["log"] + entry.record["parts"][0]["stdout"]
        is_precompiled = any(".gch" in path for _, _, path, _ in compiled.trace.of_kind(READ))
        if is_precompiled or re.search(_OF_THE_PREPROCESSOR, messages) or compiled.trace.script_that_sees_paths():
            return False
        texts, trace = compiled.texts, compiled.trace
        if isinstance(self.job.command, CxxCommand):
            # The preprocessor runs before or after the compile, so both must have read the files that are there now.
            if self.preprocessed is None or self.preprocessed.trace.changed_file() or compiled.trace.changed_file():
                return False
            texts, trace, _ = self.preprocessed
            if self.job.command.is_c and re.search(_DEFINES_MACROS_LATER, texts[""]):
                return False
        events = self._later_events(compiled.trace)
        roots = _real_prefixes(self.job.request.search.directories("Is"))
        toolkit = _real_prefixes(self.tool.include_roots)
        later_read = [os.path.realpath(path) for kind, _, path, _ in events if kind == READ]
        # Such as the assembler's `.include`. Another order of the include path could find another file.
        if any(path.startswith(roots) and not path.startswith(toolkit) for path in later_read):
            return False
        assemblers = {process for _, process, path, _ in compiled.trace.of_kind(STARTED) if re.search(r"[/-]as$", path)}
        assembled = {path for _, process, path, _ in compiled.trace.of_kind(READ) if process in assemblers}
        if self.job.command.source in assembled:  # the source embeds itself, comments and all
            return False
        has_places = any(re.fullmatch(_WITH_PLACES, option) for option in self.options)
        has_places |= bool(messages) or any(word in text for word in _PLACES_IN_CODE for text in texts.values())
        has_places |= any(re.search(_LONG_RAW_STRING, text) for text in texts.values())
        self.digests.clear()
        self.pointer = {
            "version": _VERSION,
            "key": self.job.key,
            "identity": entry.identity(),
            "with_places": has_places,
            "passes": sorted(texts),
            "text": self._digest(texts, trace, with_places=has_places),
            "events": events,
            "state": self._state_of(events),
        }
        return bool(texts and self.pointer["state"])


class SecondChance:
    def __init__(self, job: CommandJob, lookup: Lookup) -> None:
        self.job = job
        self.lookup = lookup.under(is_speculative=True)
        command = job.command
        is_possible = command.is_understood and not any(re.fullmatch(_WITH_TEXT, each) for each in command.options)
        tool = job.tool(lookup.context) if is_possible and not job.cannot_run(lookup.context) else None
        self.text_job = None if tool is None else TextJob(job, tool)

    def find(self) -> Entry | None:
        """An entry for the command, made from one with the same preprocessed text."""
        text_job = self.text_job
        if text_job is None or self.lookup.ask(text_job).entry is None:
            return None
        assert text_job.pointer is not None and text_job.preprocessed is not None
        stored = self.lookup.ask(_StoredJob(self.job, text_job.pointer)).entry
        if stored is None:
            return None
        texts, trace, rule = text_job.preprocessed
        trace.events |= dict.fromkeys(text_job.pointer["events"])
        entry = self.job.entry_like(stored, Compiled(trace, texts, []), text_job.tool, self.lookup.context)
        if entry is not None and rule:
            entry.set_outputs(self.job.dependency_outputs(rule, text_job.tool))
        return entry

    def remember(self, entry: Entry) -> None:
        """After the command has been compiled and stored."""
        text_job, compiled = self.text_job, self.job.compiled
        if text_job is not None and compiled is not None and text_job.describe_compile(entry, compiled):
            Answer(self.lookup, text_job, is_recorded=False).keep_and_push(text_job.run(self.lookup.context))
