"""Finds out which of the user's folders have their paths in a result. `paths.py` checks that later."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable

from ..base.files import list_folder, read_or_empty
from ..binary.elf import Elf
from .facts import Anchors, Facts, File
from .paths import REAL, in_a_message, is_installed, label, path_of
from .record import Recorded, is_toolchains

_LINE_MARKER = re.compile(rb'\n#(?:line)? \d+(?: "(.*)")?.*')
# These give a file's name without the preprocessor.
_FILE_NAME_FUNCTIONS = (rb"__builtin_(?:FILE|source_location)", rb"source_location\b")
_DEBUG_INFORMATION = (b".debug_line", b"\t.file\t")
_COMPRESSION_HEADER = 24


def kept_files(folder: str, suffix: str) -> list[bytes]:
    """The temporary files of one kind that nvcc has left."""
    return [read_or_empty(f"{folder}/{name}") for name in list_folder(folder) if name.endswith(suffix)]


def _is_in(folder: str, text: bytes) -> bool:
    """As a path of its own, or as the start of one that is not an installed package's."""
    path = os.fsencode(folder.rstrip("/"))
    plain = re.split(rb'[^ -~]|["\\]', path)[0]
    if plain != path:  # each tool escapes the rest in its own way
        return plain in text
    if not path.startswith(b"/"):  # too short to look for, but for the name of a source file after it
        start = re.escape(path) + rb"/[\w./+-]*" if path else b""
        return bool(re.search(start + rb'\.(?:[ch]\w{0,2}|inc|inl)\\?["\0]', text))
    found = set(re.findall(re.escape(path) + rb'(?:/[^"\0\n]*|(?![\w.-]))', text))
    return any(is_installed(folder) or not is_installed(os.fsdecode(each)) for each in found)


def named_by_preprocessor(output: bytes, folders: Iterable[str], spellings: Anchors) -> set[str]:
    for use in (use for function in _FILE_NAME_FUNCTIONS for use in re.finditer(function, output)):
        marker = _LINE_MARKER.match(output, max(0, output.rfind(b"\n# ", 0, use.start())))
        file = os.fsdecode(marker[1] or b"") if marker else ""
        if not (os.path.isfile(file) and "/include/" in file and is_toolchains(file)):
            return set(folders)
    code = _LINE_MARKER.sub(b"", b"\n" + output)
    return {folder for folder in folders if _is_in(path_of(folder, spellings), code)}


def _readable_parts(result: bytes) -> list[bytes] | None:
    """All in a result but the names of its symbols. None if a part is compressed in a way that we cannot read."""
    if not result.startswith(b"\x7fELF"):
        arrays = re.findall(rb"\.b8 [^=\n]*= \{([\d, ]{1,20000})\}", result)  # PTX has its strings as numbers
        return [result, *(bytes(int(number) & 255 for number in array.split(b",")) + b"\0" for array in arrays)]
    try:
        elf = Elf(result)
        unpacked = [zlib.decompress(section[_COMPRESSION_HEADER:]) for section in elf.compressed_sections()]
    except (ValueError, zlib.error):
        return None
    names = elf.section_names()
    if any(name.startswith(".gnu.lto_") for name in names):
        return None
    return [b"\0".join([*(elf.section(name) for name in names if name != ".strtab"), *unpacked])]


def _named_in_result(result: bytes, folders: Iterable[str], spellings: Anchors) -> set[str]:
    parts = _readable_parts(result)
    if parts is None:
        return set(folders)
    # Debug information has a folder apart from the names in it, so a relative one cannot be looked for.
    has_debug_information = any(mark in result for mark in _DEBUG_INFORMATION)
    paths = {folder: path_of(folder, spellings) for folder in folders}
    in_doubt = {folder for folder, path in paths.items() if has_debug_information and not re.match("/.", path)}
    return in_doubt | {folder for folder, path in paths.items() if any(_is_in(path, part) for part in parts)}


def _real_folders(spelled: list[str], files: list[File]) -> list[str]:
    """The real path of each folder, and of those above it that a header lies in."""
    above = {anchor + REAL + "/.." * os.path.normpath(name).split("/").count("..") for anchor, name, *_ in files}
    return sorted({*above, *(folder + REAL for folder in spelled if folder[0] != "l")})


def with_paths(
    recorded: Recorded, spellings: Anchors, results: list[bytes] | None, preprocessed: list[bytes], log: str
) -> Facts:
    """`results` are all the readable forms of the result; None if it has debug information that cannot be read."""
    roots_read = {anchor for anchor, *_ in recorded.own_files}
    # The source's own folders, and those from which a header was read.
    spelled = [folder for folder in spellings if folder in roots_read or folder[0] not in "Ispa"]
    real = _real_folders(spelled, recorded.own_files)
    folders = [*spelled, *real]
    named = set(folders) if results is None else set()
    for result in results or ():
        named |= _named_in_result(result, folders, spellings)
    # __FILE__ is the path as it was spelled, or a system header's real one. It never has the working directory.
    in_code = [folder for folder in spelled if folder[0] not in "wc" or folder in roots_read]
    in_code += [folder for folder in real if folder[0] == "s"]
    for output in preprocessed if in_code else ():
        named |= named_by_preprocessor(output, in_code, spellings)
    if log:  # a message does not show which of its files lie in the working directory
        named.update(folder for folder in in_code if spellings.get(folder) == "")
    facts = recorded.facts.copy()
    if named:
        facts["named"] = {folder: label(path_of(folder, spellings)) for folder in sorted(named)}
    if not preprocessed and (unknown := [folder for folder in in_code if folder not in named]):
        facts["maybe_named"] = {folder: label(path_of(folder, spellings)) for folder in unknown}
    in_log = {folder: os.path.join(spellings[folder], "") for folder in spelled if spellings[folder].strip("/")}
    if in_log := {
        folder: path for folder, path in in_log.items() if folder[0] != "c" and re.search(in_a_message(path), log)
    }:
        facts["in_log"] = in_log
    return facts


def decided(facts: Facts, preprocessed: bytes, spellings: Anchors) -> Facts | None:
    """For a result that may name its folders: its facts once the preprocessor has shown that it does not."""
    facts = facts.copy()
    return None if named_by_preprocessor(preprocessed, facts.pop("maybe_named"), spellings) else facts
