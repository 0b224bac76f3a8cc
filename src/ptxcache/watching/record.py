"""Turns a trace into an entry's dependencies: makes each path relative to its anchors, and hashes each file."""

# No `from __future__ import annotations` here: with it, a NamedTuple adds milliseconds to every import.
import os
import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from ..base.fingerprints import PerFileCache, memo_name, signature, variable_digest
from ..base.miss import Miss, Reason
from ..base.programs import which
from .compare import (
    ROOT_KINDS,
    by_folder,
    digest_of,
    duplicate_groups,
    joined,
    places_on_path,
    roots_of_the_compiler,
    same_file_groups,
    same_roots,
)
from .facts import Anchors, Comparison, Facts, File, Files, Lists, SameFileRule, pack
from .trace import (
    ABSENT,
    CLOCK,
    EXAMINED,
    FOLLOWED,
    LISTED,
    LOADED,
    PRESENT,
    READ,
    RESOLVED,
    STARTED,
    VARIABLE,
    Event,
    Trace,
)

# An anchor (see facts.py), and a path relative to it.
Place = tuple[str, str]

# These files are compared as text. Any other file may be embedded byte for byte, so its line ends matter.
_HEADER_SUFFIXES = ("", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".cu", ".inc", ".inl", ".ipp", ".tcc", ".tpp")
# Directories that hold only a compiler and its standard libraries.
TOOLCHAIN_FOLDER = re.compile(
    r"/lib\w*/(gcc|clang)/|/include/([\w-]+/)?c\+\+/|/nvrtc/include/|/include/(cccl|cupy/_cccl|cuda/std)/"
    r"|/usr/include/([\w-]+-linux-gnu/)?(bits|gnu|sys|linux|asm|asm-generic)/"
)
_TOOLCHAIN_NOTICE = re.compile(rb"NVIDIA|LLVM Exceptions|GNU C Library")
_NOTICE_WITHIN = 3000  # bytes

texts = PerFileCache(bytes)
_has_notice = PerFileCache(lambda data: bool(_TOOLCHAIN_NOTICE.search(data, 0, _NOTICE_WITHIN)))


class CompilePaths(NamedTuple):
    """The paths that are needed to interpret a compile's trace."""

    anchors: Anchors  # the user's and the compiler's anchors, as full paths
    spellings: Anchors  # the user's anchors, spelled as the compiler got them
    source: str = ""  # the file that the compiler was given, whose text is in the key; empty for NVRTC and linkers
    keyed_text: bytes = b""  # the source and the options, as the key has them
    keyed_files: Collection[str] = ()  # other files whose text is in the key, such as options files
    only_named: Collection[str] = ()  # the source's names, which the compiler may open only to quote in messages


class Recorded(NamedTuple):
    facts: Facts
    lists: bytes
    own_files: list[File]


def text_of(path: str) -> bytes:
    sign = signature(path)
    return (sign and texts.of(path, sign)) or b""


def _belongs_to_toolchain(path: str) -> bool:
    """Whether a file in one of the compiler's directories is part of the toolchain, and not of another library."""
    sign = None if TOOLCHAIN_FOLDER.search(path) else signature(path)
    return sign is None or bool(_has_notice.of(path, sign))


def _tidy(path: str) -> str:
    """The path without `.` and empty components. `..` stays, because after a symlink it is not the lexical parent."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return "/" * path.startswith("/") + "/".join(parts)


def _below(path: str, folder: str) -> str | None:
    if path == folder:
        return ""
    if not folder:  # the working directory
        return None if path.startswith("/") else path
    prefix = folder.rstrip("/") + "/"
    return path.removeprefix(prefix) if path.startswith(prefix) else None


class _Places:
    """Maps a path to the `Place`s that it can stand for. A path below several of the user's roots has one for each."""

    def __init__(self, trace: Trace, compile_paths: CompilePaths) -> None:
        self.trace = trace
        self.anchors = compile_paths.anchors
        folders = {
            anchor: path for anchor, path in compile_paths.anchors.items() if anchor not in ("PATH", "compiler", "host")
        }
        self.spelled = {anchor: _tidy(compile_paths.spellings.get(anchor, path)) for anchor, path in folders.items()}
        self.full = [(anchor, _tidy(path)) for anchor, path in folders.items()]
        self.full += [(anchor, os.path.realpath(path)) for anchor, path in folders.items()]
        if compile_paths.source:  # nvcc and gcc reach the working directory only through relative paths
            self.full = [pair for pair in self.full if pair[0] != "w0"]
        else:  # NVRTC makes every path absolute
            self.spelled = {}
        self.on_path = {_tidy(folder) for folder in self.anchors["PATH"].split(os.pathsep)}
        if compile_paths.anchors.get("h0", "").endswith("/bin"):  # nvcc itself puts its `bin` folder first on PATH
            self.on_path.discard(_tidy(compile_paths.anchors["h0"]))
        self.of_folder = cache(self._of_folder)
        # gcc opens a system header by its real path, and looks for what that includes beside the real path.
        self.real_files: dict[str, list[Place]] = {}
        self.real_folders: dict[str, list[Place]] = {}
        self.links: list[tuple[str, str]] = []  # each header that is a symbolic link, and its target
        for asked, real in dict.fromkeys(event[2:] for event in trace.of_kind(RESOLVED)):
            places = self.of(asked)
            self.real_files.setdefault(real, []).extend(places)
            if os.path.islink(trace.full_path(asked)):
                self.links.append((asked, real))
            elif places[0][0][0] not in "/h":
                parents = [(anchor, os.path.dirname(name)) for anchor, name in places]
                self.real_folders.setdefault(os.path.dirname(real), parents)

    def _matches(self, folder: str, anchors: Iterable[tuple[str, str]]) -> list[Place]:
        places = [(anchor, name) for anchor, path in anchors if (name := _below(folder, path)) is not None]
        places = sorted(dict.fromkeys(places), key=lambda place: len(place[1]))
        if not places or places[0][0][0] not in ROOT_KINDS:
            return places[:1]
        return [place for place in places if place[0][0] in ROOT_KINDS]

    def _of_folder(self, folder: str) -> list[Place]:
        folder = _tidy(folder)
        places = self._matches(folder, self.spelled.items())
        if places and places[0][0][0] != "h":
            return places
        full = _tidy(self.trace.full_path(folder))
        return self._matches(full, self.full) or [("/", full.lstrip("/"))]

    def _of_spelling(self, path: str) -> list[Place]:
        folder, slash, name = path.rpartition("/")
        return [(anchor, joined(below, name)) for anchor, below in self.of_folder(folder or slash)]

    def of_tool(self, path: str) -> list[Place]:
        """Like `of`, for a path that the preprocessor did not use.

        If such a path is absolute and below a root, the tool may not have found it through that root, so it also counts
        as absolute.
        """
        folder, _, name = path.rpartition("/")
        if path == self.anchors.get("compiler"):
            return [("compiler", "")]
        if folder in self.on_path:
            *passed_over, last = places_on_path(name, self.anchors["PATH"])
            if path == last or path in passed_over:
                return [("PATH", name)]
        places = self.of(path)
        return [("/", path.lstrip("/")), *places] if path.startswith("/") and places[0][0][0] in ROOT_KINDS else places

    def of(self, path: str) -> list[Place]:
        places = self._of_spelling(path)
        asked_as = self.real_files.get(path, [])
        folder = path if places[0][0][0] in "/h" and self.real_folders else ""
        while not asked_as and (folder := folder.rpartition("/")[0]):
            rest = path.removeprefix(f"{folder}/")
            asked_as = [(anchor, joined(name, rest)) for anchor, name in self.real_folders.get(folder, ())]
        if asked_as and places[0][0][0] not in ROOT_KINDS:
            places = []
        return list(dict.fromkeys([*asked_as, *places]))


class _Use(NamedTuple):
    """The kinds of event that one path had."""

    by_preprocessor: set[str]
    by_others: set[str]

    def is_header(self) -> bool:
        return bool(self.by_preprocessor - {STARTED, LOADED})

    def comparison(self, path: str) -> Comparison | None:
        """How the path is to be compared, or None if the path did not exist."""
        kinds = self.by_preprocessor | self.by_others
        if STARTED in kinds or LOADED in kinds:
            return "program"
        # NVRTC does not open a header that it has read under another name.
        if READ in kinds or (PRESENT in self.by_preprocessor and os.path.isfile(path)):
            return "text" if READ not in self.by_others and os.path.splitext(path)[1] in _HEADER_SUFFIXES else "bytes"
        if EXAMINED in kinds:
            return "status"
        if LISTED in kinds:
            return "listing"
        if ABSENT in kinds or not os.path.exists(path):
            return None
        return "folder" if os.path.isdir(path) else "file"


class _List:
    def __init__(self) -> None:
        self.files: dict[Place, File] = {}
        self.absent: dict[str, set[str]] = {}

    def add_absent(self, anchor: str, name: str) -> None:
        self.absent.setdefault(anchor, set()).add(name)

    def as_stored(self) -> Files:
        absent = {anchor: by_folder(sorted(names)) for anchor, names in sorted(self.absent.items())}
        return {"files": list(self.files.values()), "absent": absent} if self.files or absent else {}


class _Recorder:
    def __init__(self, trace: Trace, compile_paths: CompilePaths) -> None:
        self.trace = trace
        self.compile_paths = compile_paths
        self.anchors = compile_paths.anchors | {"/": "/"}
        self.places = _Places(trace, compile_paths)
        self.own, self.tools, self.system = _List(), _List(), _List()
        self.roots = [anchor for anchor in compile_paths.anchors if anchor[0] in ROOT_KINDS]
        # A machine with no toolkit need not have these roots.
        self.toolkit_roots = roots_of_the_compiler(compile_paths.anchors)
        self.root_paths = {_tidy(self.anchors[root]) for root in self.roots}
        self.root_endings = ("/", ".", *map(os.path.basename, self.root_paths))
        self._users_texts = [compile_paths.keyed_text]
        self._written: dict[bytes, bool] = {}
        reads = trace.of_kind(READ)
        self.preprocessors = {"", *(process for _, process, path, _ in reads if path == compile_paths.source)}

    def _uses(self, inputs: list[Event]) -> dict[str, _Use]:
        uses: dict[str, _Use] = {}
        # A shell stats its working directory, and bash also the one before and all the folders above them.
        directories = (os.environ.get("PWD", ""), os.environ.get("OLDPWD", ""), self.trace.directory, os.curdir)
        for kind, process, path, _ in inputs:
            if kind == PRESENT and any(f"{folder}/".startswith(f"{path}/") for folder in directories):
                continue
            use = uses.get(path) or uses.setdefault(path, _Use(set(), set()))
            (use.by_preprocessor if process in self.preprocessors else use.by_others).add(kind)
        for path in (self.compile_paths.source, *self.compile_paths.keyed_files):
            uses.pop(path, None)
        headers = {os.path.basename(path) for path, use in uses.items() if READ in use.by_preprocessor}
        only_named = [path for path in self.compile_paths.only_named if os.path.basename(path) not in headers]
        for path in only_named:
            for spelling in (path, os.path.normpath(self.trace.full_path(path))):
                uses.pop(spelling, None)
        return uses

    def _list_for(self, anchor: str) -> _List:
        return self.own if anchor[0] in ROOT_KINDS and anchor not in self.toolkit_roots else self.tools

    def _add(self, path: str, places: list[Place], use: _Use) -> None:
        comparison = use.comparison(path)
        digest = comparison and digest_of(path, comparison, signature(path))
        is_read = comparison not in (None, "file", "folder")
        may_be_a_root = path.endswith(self.root_endings)
        for place in places:
            anchor, name = place
            files = self._list_for(anchor)
            if not is_read and may_be_a_root and _tidy(joined(self.anchors[anchor], name)) in self.root_paths:
                continue  # whether a root exists is stored in `searched`
            if anchor == "PATH" and comparison is None and which(name):
                continue  # only the PATH entry where the program was found counts
            if comparison is None or digest is None:
                files.add_absent(anchor, name)
            elif is_read or place not in files.files:
                is_listed = comparison in ("text", "bytes") and use.is_header() and place == places[0]
                files.files[place] = (anchor, name, comparison, digest, is_listed)

    def _appears_in_user_text(self, pattern: bytes) -> bool:
        """Whether the user's source, options or headers match `pattern`.

        This is used only to narrow down a path that could have been reached in several ways.
        """
        if pattern not in self._written:
            self._written[pattern] = any(re.search(pattern, text) for text in self._users_texts)
        return self._written[pattern]

    def _possible_places(self, path: str, places: list[Place], use: _Use) -> list[Place]:
        """Of the `places` for a path, keep the nearest root's, and any other that the user's text could have led to."""
        nearest, *others = places
        if not others and nearest[0][0] not in ROOT_KINDS:
            return places
        ways = [nearest]
        for anchor, name in others:
            first_component = re.escape(os.fsencode(name.partition("/")[0]))
            # Matches that path component where an #include, a macro or an option would start a path with it.
            mention = rb'(?m)%s(?:(?<=["<(=]%s)\b|(?<=\./%s)/|(?<=[ \t]%s)(?:/|$))' % ((first_component,) * 4)
            if anchor == "w0" and self.compile_paths.source:
                is_possible = bool(use.by_others)  # the preprocessor went through a root
            else:
                is_possible = (
                    name == nearest[1]
                    or first_component == rb"\.\."
                    or bool(use.by_others)
                    or self._appears_in_user_text(mention)
                )
            if is_possible:
                ways.append((anchor, name))
        roots = [
            self.anchors[anchor] for anchor, _ in places if anchor[0] in ROOT_KINDS and self.anchors[anchor] != "/"
        ]
        if path.startswith("/") and any(
            self._appears_in_user_text(re.escape(os.fsencode(f"{root}/"))) for root in roots
        ):
            ways.append(("/", path.lstrip("/")))
        return ways

    def _add_all(self, uses: dict[str, _Use]) -> None:
        placed = {
            path: (self.places.of if use.is_header() else self.places.of_tool)(path) for path, use in uses.items()
        }
        for path, use in uses.items():
            if READ in use.by_preprocessor and self._list_for(placed[path][0][0]) is self.own:
                self._users_texts.append(text_of(self.trace.full_path(path)))
        for path, use in uses.items():
            places = self._possible_places(path, placed[path], use)
            is_program = not {STARTED, LOADED}.isdisjoint(use.by_preprocessor | use.by_others)
            self._add(self.trace.full_path(path), places[:1] if is_program else places, use)

    def _add_targets(self, uses: dict[str, _Use]) -> None:
        """Record where symlinks led.

        Files that were found through a link's target are recorded only under the target's path.
        """
        followed = [path for path, use in uses.items() if FOLLOWED in use.by_others]
        targets = [(path, self.places.of_tool(path)) for path in followed]
        targets += [
            (asked, self.places.of(asked))
            for asked, real in self.places.links
            if real in uses and uses[real].is_header()
        ]
        for path, ((anchor, name), *_) in targets:
            full = self.trace.full_path(path)
            if os.path.lexists(full) and (digest := digest_of(full, "target", None)):
                self._list_for(anchor).files[anchor, f"{name}\0"] = (anchor, name, "target", digest, False)

    def _add_places_of_scripts(self, uses: dict[str, _Use]) -> None:
        """A script can find its files from its own path, or act on its own name."""
        host = os.path.normpath(self.anchors.get("host", ""))
        for path, use in uses.items():
            if {STARTED, READ} <= use.by_others:
                full = self.trace.full_path(path)
                anchor, name = ("host", "") if os.path.normpath(full) == host else self.places.of_tool(path)[0]
                digest = digest_of(full, "place", signature(full)) or ""
                self._list_for(anchor).files[anchor, f"{name}\0place"] = (anchor, name, "place", digest, False)

    def _add_other_libraries(self) -> None:
        """Copy into the `system` list the files of the `tools` list that are not part of the toolchain."""
        for anchor, name, comparison, digest, _ in self.tools.files.values():
            if comparison not in ("text", "bytes") or anchor[0] in "hcP":
                continue
            path = joined(self.anchors[anchor], name)
            is_named_in_full = anchor == "/" and not TOOLCHAIN_FOLDER.search(path)
            if is_named_in_full or not (_belongs_to_toolchain(path) or name.endswith(".a")):
                self.system.files["/", path] = ("/", path.lstrip("/"), comparison, digest, False)
                for other, names in self.tools.absent.items():
                    if other[0] == "t" and name in names:
                        self.system.add_absent("/", joined(self.anchors[other], name).lstrip("/"))

    def _identical_headers(self, files: list[File]) -> list[tuple[list[int], SameFileRule, list[list[int]]]]:
        paths = [joined(self.anchors[anchor], name) for anchor, name, *_ in files]
        equal = duplicate_groups(digest if is_listed else None for _, _, _, digest, is_listed in files)
        once = [group for group in equal if b"once" in text_of(paths[group[0]])]
        by: SameFileRule = "mtime" if self.compile_paths.source else "inode"
        return [(group, by, same_file_groups((paths[at] for at in group), by)) for group in once]

    def lists(self, inputs: list[Event]) -> Lists:
        uses = self._uses(inputs)
        self._add_all(uses)
        self._add_targets(uses)
        self._add_places_of_scripts(uses)
        self._add_other_libraries()
        if host := self.anchors.get("host"):  # two wrappers of one gcc report the same version
            digest = digest_of(host, "program", signature(host)) or ""
            self.tools.files["host", ""] = ("host", "", "program", digest, False)
        own, tools = self.own.as_stored(), self.tools.as_stored()
        if self.roots:
            own["searched"] = [root for root in self.roots if os.path.isdir(self.anchors[root])]
            own["toolkit_roots"] = self.toolkit_roots
            own["same_roots"] = same_roots(self.anchors, self.toolkit_roots)
            own["twins"] = self._identical_headers(own.get("files", []))
        names = sorted({name for _, _, _, name in self.trace.of_kind(VARIABLE)})
        tools["variables"] = {name: variable_digest(name) for name in names}
        tools["anchors"] = [anchor for anchor in self.anchors if anchor[0] in "th"]
        return {"own": own, "tools": tools, "system": self.system.as_stored()}


def record(trace: Trace, compile_paths: CompilePaths) -> Recorded | Miss:
    """The compile's dependencies, or a `Miss` that says why the result must not be stored."""
    if gap := trace.gap():
        return Miss(Reason.UNWATCHED, f"the compiler could not be watched: {gap}")
    if any(trace.of_kind(CLOCK)):
        return Miss(Reason.VOLATILE, "it uses the clock, as by __DATE__, __TIME__ or __TIMESTAMP__")
    inputs = list(trace.inputs())
    recorder = _Recorder(trace, compile_paths)
    lists = recorder.lists(inputs)
    # Checked after hashing, to be sure that the digests are of what the compiler read.
    if changed := trace.changed_file(inputs):
        return Miss(Reason.CHANGED, f"`{changed}` changed during the compile")
    facts: Facts = {"tools": memo_name(lists["tools"])[:16]}
    if lists["own"]:
        facts["own"] = memo_name(lists["own"], facts["tools"])[:16]
    if lists["system"]:
        facts["system"] = memo_name(lists["system"])[:16]
    if script := trace.script_that_sees_paths():
        facts["script"] = script
    if recorder.toolkit_roots:
        facts["toolkit_roots"] = recorder.toolkit_roots
    return Recorded(facts, pack(lists), lists["own"].get("files", []))
