"""Reads what earlier releases stored: their entries' facts about headers, and the keys that they used."""

from __future__ import annotations

import json
import zlib
from typing import Any

from ..base.fingerprints import content_digest, file_digest
from ..base.miss import Miss, Reason
from ..base.text import as_bytes
from ..binary.kinds import Kind
from ..request.compile import CompileRequest
from ..request.link import LinkInput, LinkRequest
from ..request.search import NO_ROOT, NOT_SEARCHED, NOWHERE, Search
from ..store.entry import Entry
from ..store.record import Step, title_of
from ..store.shapes import fits, has_fields
from ..toolchain.registry import BACKEND_OF_TOOL
from ..toolchain.tools import Tool, release_of
from ..watching.compare import Comparer, by_folder
from ..watching.facts import File, Files

# Before 0.4.0, a compile's step had `reads` in the place of `touched`.
# `kinds` has a letter for each root, and the other fields refer to a root by its number:
#   files    (root, name, digest) of each of the user's headers
#   exists   (root, name, whether it was there) for other places that the search depended on
#   outside  names that were in none of the user's roots, apart from the (root, name) pairs in `exempt`
#   vendor   the roots that were the toolkit's own
#   toolkit  three digests, of which the second is that of the toolkit's and the system's headers
OlderFacts = dict[str, Any]
_SHAPE = {
    "kinds": str,
    "files": [(int, str, str)],
    "exists": [(int, str, bool)],
    "outside": [str],
    "excused": [(int, str)],
    "vendor": [int],
    "toolkit": (str, str, str),
}


def _toolkit_names(facts: OlderFacts, packed: bytes) -> tuple[list[list[str]], list[str]]:
    """The headers that were read under each of the compiler's own directories, and those only asked about."""
    if "toolkit" not in facts:
        return [], []
    read, asked_about = json.loads(zlib.decompressobj().decompress(packed, 64 << 20))
    return read, asked_about


def _toolkit_paths(facts: OlderFacts, packed: bytes, roots: list[str]) -> list[str]:
    read, _ = _toolkit_names(facts, packed)
    return [f"{root}/{name}" for root, names in zip(roots, read, strict=False) for name in names]


def _toolkit_is_unchanged(facts: OlderFacts, packed: bytes, roots: list[str]) -> bool:
    digests = " ".join(file_digest(path) or "-" for path in _toolkit_paths(facts, packed, roots))
    return "toolkit" not in facts or content_digest(digests.encode()) == facts["toolkit"][1]


def _users_files(facts: OlderFacts, packed: bytes, search: Search) -> Files:
    kinds = facts.get("kinds", "")
    anchors = dict(enumerate(Search(kinds, [""] * len(kinds), []).anchors())) | {NO_ROOT: "/"}
    vendor = {anchors[root] for root in facts.get("vendor", ())}
    files: list[File] = [(anchors[root], name, "text", digest, True) for root, name, digest in facts.get("files", ())]
    files += [(anchors[root], name, "file", "", False) for root, name, there in facts.get("exists", ()) if there]
    absent = [(anchors[root], name) for root, name, there in facts.get("exists", ()) if not there]
    read, asked_about = _toolkit_names(facts, packed)
    outside = [*facts.get("outside", ()), *asked_about, *(name for names in read for name in names)]
    exempt = {(anchors[root], name) for root, name in facts.get("excused", ())}
    searched = [anchor for anchor in search.anchors() if anchor[0] not in NOT_SEARCHED]
    absent += [(anchor, name) for anchor in searched for name in outside if (anchor, name) not in exempt]
    roots = {anchor for anchor, _ in absent} - vendor
    return {
        "files": [file for file in files if file[0] not in vendor],
        "absent": {root: by_folder(name for anchor, name in absent if anchor == root) for root in roots},
    }


def own_files(step: Step, packed: bytes) -> list[File]:
    return _users_files(step.get("reads", {}), packed, NOWHERE)["files"]


def other_headers(step: Step, packed: bytes) -> list[File]:
    read, _ = _toolkit_names(step.get("reads", {}), packed)
    return [(f"t{root}", name, "text", "", True) for root, names in enumerate(read) for name in names]


def is_understood(step: Any, packed: bytes) -> bool:
    facts = step.get("reads")
    if not has_fields(facts, {}, _SHAPE):
        return "libraries" in step  # a link
    rows = (*facts.get("files", ()), *facts.get("exists", ()))
    has_roots = all(NO_ROOT <= row[0] < len(facts.get("kinds", "")) for row in rows)
    return has_roots and fits(_toolkit_names(facts, packed), ([[str]], [str]))


def check_compile(entry: Entry, step: Step, packed: bytes, request: CompileRequest, tool: Tool | None) -> Miss | None:
    """Check an entry from before 0.4.0, on a machine that cannot build.

    `tool` is the compiler to compare with, if any.
    """
    facts, choice = step["reads"], request.choice
    if "warning #20044" in entry.record["log"]:  # NVRTC gave a `static const` member no value
        return Miss(Reason.RECIPE, "an earlier release of ptxcache built it, with a constant that reads 0")
    # Earlier releases let NVRTC compile for `auto`, so only an explicitly named backend has to match.
    if choice.is_named and (made_by := BACKEND_OF_TOOL[step["tool"]].name) != choice.backend:
        return Miss(Reason.BACKEND, f"backend {choice.backend} was {made_by}")
    for severity, text in () if choice.is_named else step.get("differences", ()):
        if severity == "layout":
            return Miss(Reason.BACKEND, f"it was built with another data layout than nvcc's: {text}")
    if tool is not None and tool.release != release_of(step["version"]):
        return Miss(Reason.TOOLCHAIN, f"{title_of(tool.name)} {step['version']} became {tool.version}")
    if tool is not None and not _toolkit_is_unchanged(facts, packed, tool.include_roots):
        return Miss(Reason.TOOLKIT, "the toolkit's or the system's headers changed")
    return Comparer(request.search.anchors()).compare(_users_files(facts, packed, request.search))


def with_paths(message: str, source: str, roots: list[str]) -> str:
    """Fill in the placeholders that earlier releases stored for the paths in a command's messages."""
    for place, root in enumerate(roots):
        message = message.replace(f"<root {place}>/", f"{root}/")
    return message.replace("<source>", source)


def _as_latin_1_unless_utf_8(data: bytes) -> bytes:
    is_utf8 = as_bytes(data.decode(errors="ignore")) == data
    return data if is_utf8 else data.decode("latin-1").encode()


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def earlier_ptx_request(request: CompileRequest) -> CompileRequest:
    """0.3.0 stored the PTX behind an intercepted compile's cubin as an entry of its own."""
    return request.replace(output=Kind.PTX)


def earlier_requests(request: CompileRequest) -> list[CompileRequest]:
    """The requests under whose keys 0.3.0, 0.2.0 and 0.1.0 stored this compile.

    The last two had the source's spelled paths in the key, and 0.1.0 took any file that is not UTF-8 for Latin-1.
    """
    if request.callers_options is not None:  # 0.3.0 changed the line ends of an intercepted compile
        headers = {name: _with_line_feeds(text) for name, text in request.headers.items()}
        return [request.replace(source=_with_line_feeds(request.source), headers=headers)]
    request = request.replace(keys_prefixes_as_given=True)
    with_paths_in_key = request.with_paths_in_key()
    headers = {name: _as_latin_1_unless_utf_8(text) for name, text in request.headers.items()}
    return [
        request,
        with_paths_in_key,
        with_paths_in_key.replace(source=_as_latin_1_unless_utf_8(request.source), headers=headers),
    ]


def earlier_links(request: LinkRequest) -> list[LinkRequest]:
    """0.1.0 left the options of LTO-IR out of a link's key."""
    bare = [LinkInput(item.data, item.kind, item.arch, item.name, item.digest) for item in request.inputs]
    return [request.replace(inputs=bare)] if any(item.options for item in request.inputs) else []


def earlier_command(request: CompileRequest, options: tuple[str, ...]) -> CompileRequest:
    """Before 0.3.0, a command's key had the checkout's paths in it. `options` are as the command spells them."""
    return request.with_paths_in_key().replace(options=options)


def earlier_tvm_arguments(compiler: str) -> dict[str, Any]:
    """0.1.0 stored the compiles of TVM and its relatives as `compile_source` calls, with these arguments."""
    return {"relocatable": False, "backend": "nvcc" if compiler == "nvcc" else None}
