"""Finds out which of the user's folders have their paths in a result. `paths.py` checks that later."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable

from ..base.files import list_folder, read_or_empty
from ..binary.elf import Elf
from .facts import Anchors, Facts
from .paths import REAL, is_installed, label, path_of
from .record import Recorded, is_toolchains

_LINE_MARKER = re.compile(rb'\n#(?:line)? \d+(?: "(.*)")?.*')
# These give a file's name without the preprocessor.
_FILE_NAME_FUNCTIONS = (rb"__builtin_(?:FILE|source_location)", rb"source_location *:: *current")
_DEBUG_INFORMATION = (b".debug_line", b"\t.file\t")
_COMPRESSION_HEADER = 24


def kept_files(folder: str, suffix: str) -> list[bytes]:
    """The temporary files of one kind that nvcc has left."""
    return [read_or_empty(f"{folder}/{name}") for name in list_folder(folder) if name.endswith(suffix)]


def _is_in(path: str, text: bytes) -> bool:
    """As a path of its own, or as the start of one that is not an installed package's."""
    if not path.startswith("/") or path == "/":
        return os.fsencode(f'"{path}') in text and bool(
            re.search(rb'"%s[^"\n]*\.\w+\\?"' % re.escape(os.fsencode(path)), text)
        )
    if re.search(r'["\\\n]', path):  # it would be escaped
        return True
    found = set(re.findall(re.escape(os.fsencode(path)) + rb'(?:/[^"\0\n]*|(?![\w.-]))', text))
    return any(is_installed(path) or not is_installed(os.fsdecode(each)) for each in found)


def named_by_preprocessor(output: bytes, folders: Iterable[str], spellings: Anchors) -> set[str]:
    for use in (use for function in _FILE_NAME_FUNCTIONS for use in re.finditer(function, output)):
        marker = _LINE_MARKER.match(output, max(0, output.rfind(b"\n# ", 0, use.start())))
        file = os.fsdecode(marker[1] or b"") if marker else ""
        if not (os.path.isfile(file) and "/include/" in file and is_toolchains(file)):
            return set(folders)
    code = _LINE_MARKER.sub(b"", b"\n" + output)
    return {folder for folder in folders if _is_in(path_of(folder, spellings), code)}


def _readable_parts(result: bytes) -> list[bytes] | None:
    """None if a section is compressed in a way that we cannot read."""
    try:
        compressed = Elf(result).compressed_sections() if result.startswith(b"\x7fELF") else []
        return [result, *(zlib.decompress(section[_COMPRESSION_HEADER:]) for section in compressed)]
    except (ValueError, zlib.error):
        return None


def _named_in_result(result: bytes, folders: Iterable[str], spellings: Anchors) -> set[str]:
    parts = _readable_parts(result)
    if parts is None:
        return set(folders)
    has_debug_information = any(mark in result for mark in _DEBUG_INFORMATION)
    named = set()
    for folder in folders:
        path = path_of(folder, spellings)
        if path.startswith("/") and path != "/":
            is_named = any(_is_in(path, part) for part in parts)
        else:  # too short to look for
            is_named = has_debug_information
        if is_named:
            named.add(folder)
    return named


def with_paths(
    recorded: Recorded, spellings: Anchors, results: list[bytes] | None, preprocessed: list[bytes], log: str
) -> Facts:
    """`results` are all the readable forms of the result; None if it has debug information that cannot be read."""
    roots_read = recorded.roots_read
    # The source's own folders, and those from which a header was read.
    spelled = [folder for folder in spellings if folder in roots_read or folder[0] not in "Ispa"]
    folders = [*spelled, *(folder + REAL for folder in spelled if folder[0] != "l")]
    named = set(folders) if results is None else set()
    for result in results or ():
        named |= _named_in_result(result, folders, spellings)
    # __FILE__ is the path as it was spelled, or a system header's real one. It never has the working directory.
    in_code = [folder for folder in spelled if folder[0] not in "wc" or folder in roots_read]
    in_code += [folder + REAL for folder in spelled if folder[0] == "s"]
    for output in preprocessed if in_code else ():
        named |= named_by_preprocessor(output, in_code, spellings)
    facts = recorded.facts.copy()
    named.update(facts.get("named", ()))
    if named:
        facts["named"] = {folder: label(path_of(folder, spellings)) for folder in sorted(named)}
    if not preprocessed and (unknown := [folder for folder in in_code if folder not in named]):
        facts["maybe_named"] = {folder: label(path_of(folder, spellings)) for folder in unknown}
    in_log = {folder: f"{spellings[folder]}/" for folder in spelled if len(spellings[folder]) > 1}
    if in_log := {folder: path for folder, path in in_log.items() if path in log}:
        facts["in_log"] = in_log
    return facts


def decided(facts: Facts, preprocessed: bytes, spellings: Anchors) -> Facts | None:
    """For a result that may name its folders: its facts once the preprocessor has shown that it does not."""
    facts = facts.copy()
    return None if named_by_preprocessor(preprocessed, facts.pop("maybe_named"), spellings) else facts
