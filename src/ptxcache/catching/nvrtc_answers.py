"""What the helper answers to a call of NVRTC or nvJitLink. With no `status`, the real library takes the call."""

from __future__ import annotations

import os
import re
import sys
import threading

from ..api.arguments import SharedArguments, expressions_of
from ..api.cache import lookup_for
from ..base import log
from ..base.config import CATCH_NAMED, settings
from ..base.files import read_file
from ..base.fingerprints import content_digest, signature
from ..base.text import as_bytes, as_text
from ..binary.kinds import Kind
from ..cache.history import remember_not_cached
from ..cache.job import Job
from ..cache.lookup import Lookup
from ..errors import CacheMissError, CompileError, LinkError, VerificationError
from ..jobs.compile import CompileJob
from ..jobs.link import LinkJob
from ..request.arch import parse_arch
from ..request.choice import Choice
from ..request.link import LinkInput, LinkRequest
from ..request.option_table import SPELLINGS, parse_word
from ..request.options import nvrtc_output
from ..store.entry import Entry
from ..toolchain.discovery import find_tool
from ..toolchain.dispatch import first_error
from ..toolchain.nvrtc.jit_link import INPUT_TYPES
from ..toolchain.tools import release_of

Answer = dict[str, bytes]

_SUCCESS = b"0"
_FAILURE = b"6"  # NVRTC_ERROR_COMPILATION, and NVJITLINK_ERROR_INTERNAL
_ANY_INPUT = 10
_OUTPUTS = {Kind.PTX: "PTX", Kind.CUBIN: "CUBIN", Kind.LTOIR: "LTOIR"}
_TARGET = re.compile(r"(?<=sm_)\d+[af]?$|(?<=compute_)\d+[af]?$|(?<=lto_)\d+[af]?$")
# Relative paths mean the caller's working directory, and a process has only one.
_directory_lock = threading.Lock()


class Question:
    def __init__(self, fields: list[tuple[str, bytes]]) -> None:
        self.fields = fields
        self.call = self.text("call")
        self.library = self.text("library")
        self.directory = self.text("directory")
        self.is_link = os.path.basename(self.library).startswith("libnvJitLink")
        self.name = "a link" if self.is_link else self.text("name") or "default_program"

    def all(self, name: str) -> list[bytes]:
        return [value for each, value in self.fields if each == name]

    def texts(self, name: str) -> list[str]:
        return list(map(as_text, self.all(name)))

    def text(self, name: str) -> str:
        return "".join(self.texts(name))


class _NotOurs(Exception):
    """The arguments are the reason that is counted, and a text."""


def _keyed_options(words: list[str]) -> tuple[str, ...]:
    """The options as the caller spells them, without the paths, and with `{}` for the target."""
    keyed = []
    for word in words:
        option, value = parse_word(word)
        name = option.name if option else ""
        if option and option.takes_value and value is None:
            raise _NotOurs("option", f"the value of {word} is in another word")
        if name in ("-create-pch", "-use-pch", "-optf"):
            raise _NotOurs("option", f"{word} names a file")
        if name not in ("-I", "-include", "-pch-dir"):
            keyed.append(_TARGET.sub("{}", word) if name == "-arch" else word)
    return tuple(keyed)


def _compile_job(question: Question, output: Kind | None) -> Job:
    words = question.texts("option")
    (source,) = question.all("source")
    headers = dict(zip(question.texts("header name"), question.texts("header"), strict=True))
    if len(headers) != len(question.all("header")) or source.startswith(b"\xef\xbb\xbf"):
        raise _NotOurs("input", "it has a header twice, or a byte-order mark")
    spelled = _keyed_options(words)
    default_target = "sm_52" if ".so.12" in question.library else "sm_75"
    arch = None if any(parse_word(word)[0] is SPELLINGS["-arch"] for word in words) else default_target
    with _directory_lock:
        os.chdir(question.directory)
        arguments = SharedArguments(settings(), words, (), headers, arch, choice=Choice.VERBATIM_NVRTC)
        expressions = expressions_of(question.texts("expression"))
        request = arguments.request(source, question.name, output or Kind(nvrtc_output(words)), expressions)
    # The order of name expressions shows in the code.
    expressions = tuple(question.texts("expression"))
    request = request.replace(callers_options=spelled, as_called=(question.directory, *words), expressions=expressions)
    return CompileJob(request, program=question.library)


def _link_input(question: Question, declared: bytes, name: str, field: str, data: bytes) -> LinkInput:
    if field == "file":
        data = read_file(os.path.join(question.directory, name))
    item = LinkInput.verbatim(data, name)
    if int.from_bytes(declared, sys.byteorder) not in (INPUT_TYPES[item.kind], _ANY_INPUT):
        raise _NotOurs("input", f"`{name}` is not of the kind that it is said to be")
    return item


def _link_job(question: Question) -> Job:
    words = question.texts("option")
    targets = [word.removeprefix("-arch=") for word in words if word.startswith("-arch=")]
    if len(targets) != 1 or {"-ptx", "-time"} & set(words):
        raise _NotOurs("option", "it makes no cubin for one target, or reports its time")
    contents = [(name, value) for name, value in question.fields if name in ("data", "file")]
    described = zip(question.all("input type"), question.texts("input name"), contents, strict=True)
    inputs = [_link_input(question, declared, name, *content) for declared, name, content in described]
    options = tuple(_TARGET.sub("{}", word) if word.startswith("-arch=") else word for word in words)
    return LinkJob(
        LinkRequest(inputs, options, (), parse_arch(targets[0]), Choice.VERBATIM_NVRTC), program=question.library
    )


def _notes_of_inputs(question: Question) -> list[str]:
    """For each input so far, the memo's name for it, all those before it, and the options."""
    notes = []
    note = question.text("shown") or content_digest(ascii(signature(question.library)).encode())
    path = b""
    for name, value in question.fields:
        if name == "input name":
            path = os.path.join(os.fsencode(question.directory), value)
        if name == "file":
            value = ascii(signature(os.fsdecode(path))).encode()
        if name in ("option", "input type", "input name", "data", "file"):
            note = content_digest(f"{note} {name} ".encode() + value)
        if name in ("data", "file"):
            notes.append(note)
    return notes


def _answer_to_an_input(question: Question, lookup: Lookup, *, is_named: bool) -> Answer:
    """It can be put off if it has been part of a good link, or if the real linker must not run anyway."""
    (note,) = _notes_of_inputs(question)
    can_wait = (lookup.frozen and is_named) or lookup.store.memo.get(note) is not None
    return {"shown": note.encode()} | ({"status": _SUCCESS} if can_wait else {})


def _link_answer(question: Question, lookup: Lookup) -> Answer:
    entry, _ = lookup.fetch(_link_job(question))
    for note in _notes_of_inputs(question):
        if lookup.store.memo.get(note) is None:
            lookup.store.memo.put(note, b"")
    errors, information = entry.record["parts"][0]["logs"]
    return {
        "status": _SUCCESS,
        "LinkedCubin": entry.data,
        "ErrorLog": as_bytes(errors),
        "InfoLog": as_bytes(information),
    }


def _check_release(entry: Entry, question: Question, lookup: Lookup, *, is_named: bool) -> None:
    """A frozen cache takes any release. But this is no finished cubin, so the program's linker or driver reads it."""
    own = find_tool("nvrtc", lookup.context.memo, program=question.library)
    made_by = entry.record["parts"][0]["version"]
    if own is not None and release_of(made_by)[:2] > own.release[:2]:
        text = f"the cached code is from NVRTC {made_by}, and the program has {own.version}"
        if not is_named:
            raise _NotOurs("newer", text)
        log.warn_once("newer", f"{text}; if its linker or driver refuses that, warm with the program's release")


def _compile_answer(question: Question, output: Kind | None, lookup: Lookup, *, is_named: bool) -> Answer:
    job = _compile_job(question, output)
    entry, _ = lookup.fetch(job)
    kind = Kind(entry.record["kind"])
    if lookup.frozen and (kind is not Kind.CUBIN or entry.record["request"]["relocatable"]):
        _check_release(entry, question, lookup, is_named=is_named)
    answer = {"status": _SUCCESS, _OUTPUTS[kind]: entry.data}
    if output is None:
        answer["ProgramLog"] = as_bytes(entry.record["log"]) + b"\0"
        answer |= {f"LoweredName{expression}": name.encode() for expression, name in entry.record["names"].items()}
        # NVRTC documents these as empty.
        answer |= {Kind.PTX: {"CUBIN": b"", "LTOIR": b""}, Kind.CUBIN: {"LTOIR": b""}}.get(kind, {})
    return answer


def _answer(question: Question, lookup: Lookup, *, is_named: bool) -> Answer:
    if question.call in ("AddData", "AddFile") and len(question.all("input type")) == 1:
        return _answer_to_an_input(question, lookup, is_named=is_named)
    if others := question.texts("other call"):
        raise _NotOurs("call", f"the program calls {others[0]}")
    if question.call == "Complete":
        return _link_answer(question, lookup)
    if question.call == "CompileProgram":
        return _compile_answer(question, None, lookup, is_named=is_named)
    if question.call in ("GetPTX", "GetPTXSize") and nvrtc_output(question.texts("option")) == Kind.CUBIN:
        return _compile_answer(question, Kind.PTX, lookup, is_named=is_named)
    raise _NotOurs("call", f"the program calls {question.call}")


def answer_to(question: Question) -> Answer:
    """Never raises."""
    is_named = "nvrtc" in os.environ.get(CATCH_NAMED, "").split()
    lookup = None
    try:
        lookup = lookup_for(None, settings())
        return _answer(question, lookup, is_named=is_named) if lookup.store.keeps_entries else {}
    except (CacheMissError, VerificationError) as error:
        if is_named or isinstance(error, VerificationError):
            text = f"ptxcache: {error}\0".encode(errors="replace")
            return {"status": _FAILURE, "ProgramLog": text, "ErrorLog": text, "InfoLog": b""}
        log.warn(f"compiling although the cache is frozen: {error}")
        return {}
    except _NotOurs as error:
        reason, why = error.args
    except (CompileError, LinkError) as error:
        reason, why = "failed", first_error(error.log or str(error))
    except Exception as error:
        reason, why = "trouble", str(error).partition("\n")[0] or type(error).__name__
        if not isinstance(error, ValueError) or lookup is None:
            log.warn_once("helper", f"{question.name} is not cached: {why}")
    if lookup is not None:
        remember_not_cached(lookup.store, question.name, f"nvrtc-{reason}", f"left to the library: {why}")
    return {}
