"""`ptxcache run --folder DIR`: the run itself carries a folder, for a command in any language."""

from __future__ import annotations

import os
from functools import partial

from ..adapters.jits.carrier import Carrier, Folder, Program
from ..adapters.jits.folders import CARRIED, driver_folder, is_carried
from ..adapters.jits.own_code import digest_of, is_own
from ..base.config import RUN_FOLDER, as_variable, list_in
from ..base.files import read_or_empty, write_scratch
from .starting import Command

_LARGEST_SCRIPT = 16 << 20


def _loaded_files(listing: str) -> list[str]:
    """The command's Pythons append the path of each module that they run, with a NUL."""
    return list(filter(is_own, map(os.fsdecode, read_or_empty(listing).split(b"\0")[:-1])))


def _program(command: Command, listing: str) -> Program:
    words = [command.path, *command.words[1:]]
    files = [word for word in words if os.path.isfile(word) and os.path.getsize(word) < _LARGEST_SCRIPT]
    # We cannot know what the JIT's key leaves out, so here the arguments and every file that they name always count.
    identity = ascii([os.path.getsize(command.path), command.words[1:], list(map(digest_of, files))])
    name = os.path.basename(next(iter(files[1:]), command.path))
    return Program(name, identity, [], os.getcwd(), partial(_loaded_files, listing))


def carriers_for(paths: list[str], command: Command, environment: dict[str, str], *, driver: bool) -> list[Carrier]:
    """Puts the folders' files back, and tells the command's processes that we carry them."""
    folders = [Folder("folder", os.path.abspath(path)) for path in dict.fromkeys(paths)]
    folders = [folder for folder in (*folders, *[driver_folder()] * driver) if not is_carried(folder)]
    listing = environment["PTXCACHE_RUN_MODULES"] = f"{environment[RUN_FOLDER]}/modules"
    write_scratch(listing, b"")
    environment[CARRIED] = as_variable([*list_in(environment.get(CARRIED)), *(folder.path for folder in folders)])
    carriers = [Carrier(folder, _program(command, listing)) for folder in folders]
    for carrier in carriers:
        carrier.begin()
    return carriers
