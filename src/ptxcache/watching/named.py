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
from .record import TOOLCHAIN_FOLDER, Recorded

_LINE_MARKER = re.compile(rb'\n#(?:line)? \d+(?: "(.*)")?.*')
# These give a file's name without the preprocessor.
_FILE_NAME_FUNCTIONS = (rb"__builtin_(?:FILE|source_location)", rb"source_location\b")
_DEBUG_INFORMATION = (b".debug_line", b"\t.file\t")
_COMPRESSION_HEADER = 24


def kept_files(folder: str, suffix: str) -> list[bytes]:
    """The contents of the temporary files with this suffix that nvcc has left in `folder`."""
    return [read_or_empty(f"{folder}/{name}") for name in list_folder(folder) if name.endswith(suffix)]


def _is_in(folder: str, text: bytes) -> bool:
    """Whether `text` mentions `folder`, alone or as the start of a longer path.

    A longer path that leads into an installed package does not count, unless `folder` is itself in one.
    """
    path = os.fsencode(folder.rstrip("/"))
    plain = re.split(rb'[^ -~]|["\\]', path)[0]
    if plain != path:  # tools escape unusual characters differently, so look only for the part before them
        return plain in text
    if not path:  # a file in the working directory has only its name
        return bool(re.search(rb'(?i)\.(?:[ch][\w+]{0,2}|inc|inl|[it]pp|tcc|def)\\?["\0]', text))
    if not path.startswith(b"/"):
        return path + b"/" in text
    found = set(re.findall(re.escape(path) + rb'(?:/[^"\0\n]*|(?![\w.-]))', text))
    return any(is_installed(folder) or not is_installed(os.fsdecode(each)) for each in found)


def named_by_preprocessor(output: bytes, folders: Iterable[str], spellings: Anchors) -> set[str]:
    """The `folders` whose paths the preprocessed source can put into the code, for example through `__FILE__`."""
    for use in (use for function in _FILE_NAME_FUNCTIONS for use in re.finditer(function, output)):
        marker = _LINE_MARKER.match(output, max(0, output.rfind(b"\n# ", 0, use.start())))
        file = os.fsdecode(marker[1] or b"") if marker else ""
        if not (os.path.isfile(file) and TOOLCHAIN_FOLDER.search(file)):
            return set(folders)
    code = _LINE_MARKER.sub(b"", b"\n" + output)
    paths = {folder: path_of(folder, spellings) for folder in folders}
    named = {folder for folder, path in paths.items() if _is_in(path, code)}
    if unspelled := {folder for folder, path in paths.items() if not path} - named:
        # A file in the working directory has only its name, with any suffix or none.
        names = {name for name in _LINE_MARKER.findall(output) if name and not name.startswith(b"/")}
        if any(name + b'"' in code for name in names):
            named |= unspelled
    return named


def _readable_parts(result: bytes) -> list[bytes] | None:
    """The parts of a result in which to search for paths: everything except the symbol names.

    Returns None if a part is compressed in a way that we cannot read.
    """
    if not result.startswith(b"\x7fELF"):
        arrays = re.findall(rb"\.b8 [^=\n]*= \{([\d, ]{1,20000})\}", result)  # PTX stores strings as arrays of numbers
        return [result, *(bytes(int(number) & 255 for number in array.split(b",")) + b"\0" for array in arrays)]
    try:
        elf = Elf(result)
        unpacked = [zlib.decompress(section[_COMPRESSION_HEADER:]) for section in elf.compressed_sections()]
    except (ValueError, zlib.error):
        return None
    names = elf.section_names()
    if any(name.startswith((".gnu.lto_", ".zdebug")) for name in names):
        return None
    return [b"\0".join([*(elf.section(name) for name in names if name != ".strtab"), *unpacked])]


def _named_in_result(result: bytes, folders: Iterable[str], spellings: Anchors) -> set[str]:
    parts = _readable_parts(result)
    if parts is None:
        return set(folders)
    # Debug information stores directories apart from file names, so we cannot search it for a relative directory.
    has_debug_information = any(mark in result for mark in _DEBUG_INFORMATION)
    paths = {folder: path_of(folder, spellings) for folder in folders}
    in_doubt = {folder for folder, path in paths.items() if has_debug_information and not re.match("/.", path)}
    return in_doubt | {folder for folder, path in paths.items() if any(_is_in(path, part) for part in parts)}


def _real_folders(spelled: list[str], files: list[File], spellings: Anchors) -> list[str]:
    """Keys (see `REAL`) for each folder's real path, and for a header's folder that a link or `..` puts elsewhere."""
    keys = {folder + REAL for folder in spelled if folder[0] != "l"}
    roots = {anchor: os.path.join(path_of(anchor + REAL, spellings), "") for anchor in {file[0] for file in files}}
    for anchor, below in {(anchor, os.path.dirname(name)) for anchor, name, *_ in files}:
        key = f"{anchor}{REAL}/{below}"
        if not os.path.join(path_of(key, spellings), "").startswith(roots[anchor]):
            keys.add(key)
    return sorted(keys)


def with_paths(
    recorded: Recorded, spellings: Anchors, results: list[bytes] | None, preprocessed: list[bytes], log: str
) -> Facts:
    """The recorded facts, plus which of the user's folders appear in the result and in the log.

    `results` has every readable form of the result. It is None if the result has debug information that we cannot read.
    """
    roots_read = {anchor for anchor, *_ in recorded.own_files}
    # The source's own folders, and those from which a header was read.
    spelled = [folder for folder in spellings if folder in roots_read or folder[0] not in "Ispa"]
    real = _real_folders(spelled, recorded.own_files, spellings)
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
    if "script" in facts:
        named.update(spellings)
    if named:
        facts["named"] = {folder: label(path_of(folder, spellings)) for folder in sorted(named)}
    if not preprocessed and (unknown := [folder for folder in in_code if folder not in named]):
        facts["maybe_named"] = {folder: label(path_of(folder, spellings)) for folder in unknown}
    prefixes = {folder: os.path.join(spellings[folder], "") for folder in spelled if spellings[folder].strip("/")}
    in_log = {
        folder: path for folder, path in prefixes.items() if folder[0] != "c" and re.search(in_a_message(path), log)
    }
    if in_log:
        facts["in_log"] = in_log
    return facts


def without_maybe_named(facts: Facts, preprocessed: bytes, spellings: Anchors) -> Facts | None:
    """The facts without `maybe_named`, if the preprocessed source shows that none of those folders is used.

    Else None.
    """
    facts = facts.copy()
    return None if named_by_preprocessor(preprocessed, facts.pop("maybe_named"), spellings) else facts
