"""What the helper answers to a call of NVRTC or nvJitLink. With no `status`, the real library takes the call."""

from __future__ import annotations

import contextlib
import os

from ..api.cache import lookup_for
from ..base import log
from ..base.config import CATCH_NAMED, settings
from ..base.fingerprints import content_digest, signature
from ..base.text import as_bytes
from ..binary.kinds import Kind
from ..cache.lookup import Lookup
from ..errors import CacheMissError, VerificationError
from ..jobs.compile import CompileJob
from ..store.entry import Entry
from ..toolchain.discovery import find_tool
from ..toolchain.nvrtc.outputs import CODE_OUTPUTS, GETTERS
from ..toolchain.tools import release_of
from .messages import Conversation, Message
from .nvrtc_jobs import OwnCall, OwnCompile, OwnLink, check_variables
from .nvrtc_requests import NotCached, compile_request, link_request

Answer = dict[str, bytes]

_SUCCESS = b"\0"
_FAILURE = b"\6"  # NVRTC_ERROR_COMPILATION, and NVJITLINK_ERROR_INTERNAL


def _marks_of_inputs(question: Message) -> list[str]:
    """For each input so far, a name that stands for it, all those before it, and the options."""
    marks = []
    mark = question.text("shown") or content_digest(ascii(signature(question.text("library"))).encode())
    for name, value in question.fields:
        if name in ("option", "input type", "input name", "data"):
            mark = content_digest(f"{mark} {name} ".encode() + value)
        if name == "data":
            marks.append(mark)
    return marks


def _answer_to_an_input(question: Message, lookup: Lookup, *, is_named: bool) -> Answer:
    """Adding an input can wait if these inputs have linked before, or if the real linker must not run anyway."""
    mark = _marks_of_inputs(question)[-1]
    can_wait = (lookup.frozen and is_named) or lookup.store.memo.get(mark) is not None
    return {"shown": mark.encode()} | ({"can wait": b""} if can_wait else {})


def _link_answer(question: Message, call: OwnCall, lookup: Lookup) -> Answer:
    entry, hit = lookup.fetch(OwnLink(link_request(question), call))
    for mark in _marks_of_inputs(question) if entry.not_stored is None else ():
        if lookup.store.memo.get(mark) is None:
            lookup.store.memo.put(mark, b"")
    errors, information = map(as_bytes, entry.record["parts"][0]["logs"])
    return {"status": _SUCCESS, "LinkedCubin": entry.data, "ErrorLog": errors, "InfoLog": information} if hit else {}


def _check_release(entry: Entry, library: str, lookup: Lookup, *, is_named: bool) -> None:
    """A frozen cache takes any release. But this is no finished cubin, so the program's linker or driver reads it."""
    own = find_tool("nvrtc", lookup.context.memo, program=library)
    made_by = entry.record["parts"][0]["version"]
    if own is not None and release_of(made_by)[:2] > own.release[:2]:
        text = f"the cached code is from NVRTC {made_by}, and the program has {own.version}"
        if not is_named:
            raise NotCached("newer", text)
        log.warn_once("newer", f"{text}; if its linker or driver refuses that, warm with the program's release")


def _all_code(job: CompileJob, entry: Entry, lookup: Lookup) -> Answer:
    kind = Kind(entry.record["kind"])
    code = dict.fromkeys(CODE_OUTPUTS, b"") | {"PTX": b"\0"} | entry.outputs() | {GETTERS[kind]: entry.data}
    if kind is Kind.CUBIN and not entry.packed_outputs:
        from ..jobs.older import earlier_ptx_request

        del code["PTX"]
        with contextlib.suppress(CacheMissError):
            behind = CompileJob(earlier_ptx_request(job.request), program=job.program)
            code["PTX"] = lookup.under(lookup_only=True).fetch(behind)[0].data
    return code


def _compile_answer(question: Message, call: OwnCall, lookup: Lookup, *, is_named: bool) -> Answer:
    job = OwnCompile(compile_request(question), call)
    entry, hit = lookup.fetch(job)
    if not hit:  # the real library has the outputs
        return {}
    if lookup.frozen and (entry.record["kind"] != Kind.CUBIN or entry.record["request"]["relocatable"]):
        _check_release(entry, call.library, lookup, is_named=is_named)
    answer = {"status": _SUCCESS, "is whole": b"", "ProgramLog": as_bytes(entry.record["log"]) + b"\0"}
    answer |= {f"LoweredName{expression}": as_bytes(name) for expression, name in entry.record["names"].items()}
    return answer | _all_code(job, entry, lookup)


def _answer(question: Message, conversation: Conversation, lookup: Lookup, *, is_named: bool) -> Answer:
    if question.text("call") in ("AddData", "AddFile"):
        return _answer_to_an_input(question, lookup, is_named=is_named)
    if question.all("unseen"):
        raise NotCached("private-interface", "its program was made through NVRTC's private interface, as cuDNN's are")
    if failed := question.texts("failed input"):
        raise NotCached("failed", f"nvJitLink found fault with `{failed[0]}`")
    if question.all("done before"):
        raise NotCached("call", "the program compiles or links one handle a second time")
    if others := question.texts("other call"):
        raise NotCached("call", f"the program calls {others[0]}")
    if question.all("null") or not question.text("directory"):
        raise NotCached("input", "it has a null pointer, or its working directory is gone")
    check_variables(question)
    call = OwnCall(question, conversation)
    if question.text("call") == "Complete":
        return _link_answer(question, call, lookup)
    return _compile_answer(question, call, lookup, is_named=is_named)


def answer_to(question: Message, conversation: Conversation) -> Answer:
    """Raises only if the program has gone."""
    is_named = "nvrtc" in os.environ.get(CATCH_NAMED, "").split()
    name = question.text("name") or ("a link" if question.all("data") else "a program")
    lookup = None
    try:
        lookup = lookup_for(None, settings())
        return _answer(question, conversation, lookup, is_named=is_named) if lookup.store.keeps_entries else {}
    except (CacheMissError, VerificationError) as error:
        if is_named or isinstance(error, VerificationError):
            text = f"ptxcache: {error}\0".encode(errors="replace")
            return {"status": _FAILURE, "ProgramLog": text, "ErrorLog": text, "InfoLog": b""}
        log.warn(f"compiling although the cache is frozen: {error}")
        return {}
    except NotCached as error:
        reason, why = error.args
    except (EOFError, ConnectionError):
        raise
    except Exception as error:
        reason, why = "trouble", str(error).partition("\n")[0] or type(error).__name__
        if not isinstance(error, ValueError) or lookup is None:
            log.warn_once("helper", f"{name} is not cached: {why}")
    if lookup is not None:
        from ..cache.history import remember_not_cached

        remember_not_cached(lookup.store, name, f"nvrtc-{reason}", f"left to the library: {why}")
    return {}
