"""A program that reads its kernels from files is replayed with those files as they are now."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping

from ..base.files import stays_inside
from ..base.fingerprints import read_regular
from ..base.text import clean
from ..jobs.recording import Read

# Lines that are shorter than this, such as a lone brace, say nothing about which file a source came from.
_MIN_DISTINCTIVE_LENGTH = 16


def _find(read: Read, projects: list[str]) -> bytes | None:
    """The current contents of a recorded file, or None. A package that was installed then may be a checkout now."""
    if not stays_inside(read["read"]):
        raise ValueError(f"path {read['read']!r} leaves its folder")
    folders = [*projects, *(f"{project}/src" for project in projects), *sys.path] if read["installed"] else projects
    found = (read_regular(os.path.join(folder, read["read"])) for folder in folders)
    return next((data for data in found if data is not None), None)


def _distinctive_lines(text: bytes) -> set[bytes]:
    return {line.strip() for line in text.splitlines() if len(line.strip()) >= _MIN_DISTINCTIVE_LENGTH}


class CurrentSources:
    def __init__(self, reads: Iterable[Read], contents: Mapping[str, bytes], projects: list[str]) -> None:
        """A file that does not exist on this machine is assumed to be unchanged."""
        self.versions: dict[str, set[bytes]] = {}  # each file's recorded texts
        self.now: dict[str, bytes] = {}
        for read in reads:
            name = read["read"]
            try:
                was = clean(contents[read["text"]], name)
            except (KeyError, ValueError):  # it was no text, or its line is damaged
                continue
            self.versions.setdefault(name, set()).add(was)
            today = _find(read, projects)
            self.now[name] = was if today is None else clean(today, name)
        self.changed = [name for name, versions in self.versions.items() if versions != {self.now[name]}]
        # Maps each recorded text, both as it was and stripped, to the current texts of the files that held it.
        self._new_texts: dict[bytes, set[bytes]] = {}
        for name, versions in self.versions.items():
            for was in filter(bytes.strip, versions):
                self._new_texts.setdefault(was, set()).add(self.now[name])
                if was.strip() != was:
                    self._new_texts.setdefault(was.strip(), set()).add(self.now[name].strip())
        longest_first = sorted(self._new_texts, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, longest_first))) if self.changed and longest_first else None

    def updated(self, source: bytes) -> bytes:
        """The source, with each complete occurrence of a file's recorded text replaced by the file's current text."""
        return source if self._pattern is None else self._pattern.sub(lambda old: min(self._new_texts[old[0]]), source)

    def _can_be_followed(self, was: bytes, sources: list[bytes], leftovers: list[set[bytes]]) -> bool:
        if len(self._new_texts.get(was, ())) != 1 or not any(was.strip() in source for source in sources):
            return False
        lines = _distinctive_lines(was)  # one source may contain the text whole, while another uses it as a template
        return not any(lines and 2 * len(lines & rest) >= len(lines) for rest in leftovers)

    def changed_templates(self, sources: list[bytes], headers: set[bytes]) -> list[str]:
        """The changed files that the program used as templates: not included whole in a source, and not as a header."""
        if not self.changed:
            return []
        leftovers = [
            _distinctive_lines(self._pattern.sub(b"", source) if self._pattern else source) for source in sources
        ]
        return [
            name
            for name in self.changed
            if self.now[name] not in self.versions[name]  # otherwise the current text has been recorded too
            and not any(was in headers or self._can_be_followed(was, sources, leftovers) for was in self.versions[name])
        ]
