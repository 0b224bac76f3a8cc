"""Notes of the entries that PTXCACHE_PUSH has yet to send. Each is an empty file, so it outlasts a killed process."""

from __future__ import annotations

import os
from typing import NamedTuple

from ..base.config import settings
from ..base.files import is_older, list_folder, make_folders, remove
from ..base.fingerprints import memo_name
from .disk import Store
from .entry import is_hex

FOLDER = "unsent"


class Note(NamedTuple):
    destination: str  # a digest that stands for the tier
    key: str
    identity: str

    def path_in(self, store: Store) -> str:
        return f"{store.root}/{FOLDER}/{'-'.join(self)}"


def destination_of(tier_name: str) -> str:
    """A process sends only the notes of those that would have sent the same thing to the same tier."""
    return memo_name(tier_name, bool(os.environ.get("PTXCACHE_SIGNING_KEY")), settings().share_sources)


def write_note(store: Store, note: Note) -> None:
    """Raises OSError."""
    make_folders(f"{store.root}/{FOLDER}")
    with open(note.path_in(store), "ab"):
        pass


def notes_in(store: Store) -> list[Note]:
    names = [name.split("-") for name in list_folder(f"{store.root}/{FOLDER}")]
    return [Note(*parts) for parts in names if len(parts) == 3 and all(map(is_hex, parts, (32, 64, 16)))]


def remove_notes(store: Store, older_than: float) -> None:
    for note in notes_in(store):
        if is_older(note.path_in(store), older_than):
            remove(note.path_in(store))
