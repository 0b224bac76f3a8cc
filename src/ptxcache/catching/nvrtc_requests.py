"""The request for a call that was intercepted at NVRTC's or nvJitLink's C API.

The source and the options go into the key as they are. Only the target and the include directories are set apart, so
that the call can be replayed for another GPU, and an entry serves another checkout.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

from ..api.arguments import split_off_toolkit
from ..binary.kinds import Kind
from ..request.arch import parse_arch
from ..request.choice import Choice
from ..request.compile import CompileRequest, one_copy
from ..request.link import LinkInput, LinkRequest
from ..request.option_table import parse_word
from ..request.options import Flags, nvrtc_output
from ..request.search import INCLUDE_DIR, NO_ROOT, PRE_INCLUDE_DIR, Search
from ..toolchain.nvrtc.jit_link import INPUT_TYPES
from .messages import Message

_ANY_INPUT = 10  # NVJITLINK_INPUT_ANY
_TARGET = re.compile(r"(?<=sm_)\d+[af]?$|(?<=compute_)\d+[af]?$|(?<=lto_)\d+[af]?$")
# The spellings of the options about paths that NVRTC takes.
_PATH_OPTION = re.compile(r"-I|(--include-path|-include|--pre-include)(=|$)")
# These mean something else to the helper than to the caller.
OWN_TO_A_PROCESS = ("/proc/self/", "/proc/thread-self/", "/dev/fd/")


class NotCached(Exception):
    """The real library takes the call. The arguments are the reason that is counted, and a text."""


def _options_in(words: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each option's name if we know it, its value, and its one or two words."""
    rest = iter(words)
    for word in rest:
        option, value = parse_word(word)
        own = [word]
        if option and option.takes_value and value is None and (value := next(rest, None)) is not None:
            own.append(value)
        yield option.name if option else "", value or "", own


def _full_path(directory: str, path: str) -> str:
    """`..` stays, since after a symbolic link it is not the folder before."""
    full = os.path.join(directory, path)
    if f"{os.path.normpath(full)}/".startswith(OWN_TO_A_PROCESS):
        raise NotCached("input", f"`{path}` is another folder in each process")
    return full.rstrip("/") if ".." in path else os.path.normpath(full)


class _Options:
    def __init__(self, words: list[str], directory: str) -> None:
        options = list(_options_in(words))
        targets = [_TARGET.search(value) for name, value, _ in options if name == "-arch"]
        self.arch = f"sm_{targets[0][0]}" if len(targets) == 1 and targets[0] else None
        self.paths: dict[str, list[str]] = {"-I": [], "-include": []}
        self.keyed: list[str] = []
        self.known: list[str] = []  # the words that are about neither paths nor the target
        self.depends_on_directory = False
        for name, value, own in options:
            is_plain = bool(value) and value == value.strip(' "') and " " not in own[0].removesuffix(value)
            if name in ("-create-pch", "-use-pch"):
                raise NotCached("option", f"{own[0]} names a precompiled header")
            if name in self.paths and value:
                self.paths[name].append(value.strip(' "'))
            if name == "-arch" and self.arch:
                self.keyed += [*own[:-1], _TARGET.sub("{}", own[-1])]
            elif (name in self.paths and is_plain and _PATH_OPTION.match(own[0])) or (
                name == "-pch-dir" and len(own) == 1 and os.path.isdir(os.path.join(directory, value))
            ):
                continue
            else:
                self.keyed += own
                self.known += [] if name in self.paths else own
                # An option that we do not know may name a file, which would be another one in another directory.
                path = own[0].rpartition("=")[2]
                is_a_path = not name and path and not os.path.isabs(path) and os.path.exists(f"{directory}/{path}")
                self.depends_on_directory |= bool(is_a_path)

    def search(self, directory: str) -> tuple[Search, dict[str, str]]:
        """The include path, and how the caller spelled each of its roots."""
        found: list[tuple[str, str]] = []
        pre_includes = []
        for path in self.paths["-include"]:
            if os.path.isabs(path) or os.path.isfile(os.path.join(directory, path)):
                pre_includes.append((len(found), os.path.basename(path)))
                found.append((PRE_INCLUDE_DIR, os.path.dirname(path)))
            else:
                pre_includes.append((NO_ROOT, path))
        found += [(INCLUDE_DIR, path) for path in self.paths["-I"]]
        roots = [_full_path(directory, path) for _, path in found]
        spelled = dict(zip(reversed(roots), (path for _, path in reversed(found)), strict=True))
        return Search("".join(kind for kind, _ in found), roots, pre_includes), spelled


def _headers(question: Message) -> dict[str, bytes]:
    names = question.texts("header name")
    if len(set(map(os.path.normpath, names))) != len(names):
        raise NotCached("input", "it has two headers of one name")
    return dict(sorted(zip(names, map(one_copy, question.all("header")), strict=True)))


def compile_request(question: Message) -> CompileRequest:
    words, name, directory = question.texts("option"), question.text("name"), question.text("directory")
    options = _Options(words, directory)
    try:
        flags = Flags(options.known, literal_macros=True)
        described, relocatable = flags.options, bool(flags.relocatable)
    except ValueError:
        described, relocatable = tuple(options.known), False
    search, spelled = options.search(directory)
    search, toolkit_dirs = split_off_toolkit(search)
    spellings = [(anchor, spelled[root]) for anchor, root in search.anchors().items()]
    default_target = "sm_52" if ".so.12" in question.text("library") else "sm_75"
    return CompileRequest(
        source=question.all("source")[0],
        name=name,
        arch=options.arch or default_target,
        output=Kind(nvrtc_output(words)),
        choice=Choice.VERBATIM_NVRTC,
        relocatable=relocatable,
        options=(*described, f"(directory)={directory}") if options.depends_on_directory else described,
        headers=_headers(question),
        # NVRTC looks for quoted includes beside the program's name.
        search=search.with_working_dir(_full_path(directory, os.path.dirname(name))),
        expressions=tuple(question.texts("expression")),  # their order shows in the code
        toolkit_dirs=toolkit_dirs,
        callers_options=tuple(options.keyed),
        directory=directory,
        spelled=(*spellings, ("w0", os.path.dirname(name))),
    ).portable()


def _link_input(declared: bytes, name: str, data: bytes) -> LinkInput:
    try:
        item = LinkInput.verbatim(data, name)
    except ValueError as error:
        raise NotCached("input", str(error)) from None
    if int.from_bytes(declared, sys.byteorder) not in (INPUT_TYPES[item.kind], _ANY_INPUT):
        raise NotCached("input", f"`{name}` is not of the kind that it is said to be")
    return item


def link_request(question: Message) -> LinkRequest:
    words = question.texts("option")
    targets = [word.removeprefix("-arch=") for word in words if word.startswith("-arch=")]
    if len(targets) != 1 or {"-ptx", "-time"} & set(words):
        raise NotCached("option", "it makes no cubin for one target, or reports its time")
    described = zip(question.all("input type"), question.texts("input name"), question.all("data"), strict=True)
    inputs = [_link_input(*each) for each in described]
    options = tuple(_TARGET.sub("{}", word) if word.startswith("-arch=") else word for word in words)
    return LinkRequest(inputs, options, (), parse_arch(targets[0]), Choice.VERBATIM_NVRTC)
