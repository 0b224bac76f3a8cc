"""Files that another JIT has written to its own cache. The entry's result is a zip file of them."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from typing import NamedTuple

from ..base.files import stays_inside
from ..base.keys import ANY_TARGET, FILES, Description, digest, key_of
from ..base.miss import Miss
from ..cache.job import Context, Job
from ..store.entry import MAX_ENTRY, Entry
from .entries import make_entry


class File(NamedTuple):
    data: bytes
    is_program: bool = False


class ForeignJob(Job):
    """A job whose work another JIT does. Its `run` only wraps up `result`, which the caller has set."""

    result = b""
    milliseconds = 0

    def __init__(self, compiler: str, name: str, subject: str, facts: Mapping[str, str]) -> None:
        """`subject` says what is made. `facts` are all else that it depends on, by names that suit a message."""
        self.compiler = compiler
        self.name = name
        self.subject = subject
        self.facts = facts
        self.key = key_of(foreign1=[compiler, subject], fact=[text for pair in facts.items() for text in pair])

    def describe(self) -> Description:
        return {
            "name": self.name,
            "arch": ANY_TARGET,
            "output": FILES,
            "source": digest(self.subject.encode(errors="replace"))[:16],
            "options": [],
            "more": {name: [value] for name, value in self.facts.items()},
        }

    def check(self, entry: Entry, context: Context) -> Miss | None:
        return None

    def run(self, context: Context) -> Entry:
        return make_entry(self, FILES, self.result, milliseconds=self.milliseconds)

    def agrees_with_new_result(self, entry: Entry, context: Context) -> bool:
        return True  # only the JIT itself could do the work again


def packed(files: Mapping[str, File]) -> bytes:
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w") as archive:
        for name, file in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o755 if file.is_program else 0o644) << 16
            archive.writestr(member, file.data, zipfile.ZIP_DEFLATED, 1)
    return result.getvalue()


def unpacked(entry: Entry) -> dict[str, File]:
    """Raises ValueError."""
    try:
        with zipfile.ZipFile(io.BytesIO(entry.data)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > MAX_ENTRY:
                raise ValueError("an entry's files are too large")
            if not all(stays_inside(member.filename) for member in members):
                raise ValueError("an entry has a file whose path leaves its folder")
            return {each.filename: File(archive.read(each), bool(each.external_attr >> 16 & 0o100)) for each in members}
    except zipfile.BadZipFile:
        raise ValueError("an entry's files cannot be unpacked") from None
