"""`ptxcache run --folder DIR`: the run itself carries a folder, for a command in any language."""

from __future__ import annotations

import os

from ..adapters.jits.carrier import Carrier, Folder, Program
from ..adapters.jits.folders import CARRIED, driver_folder, is_carried, note_as_carried
from ..adapters.jits.own_code import digest_of, is_own
from ..adapters.jits.run_files import MODULES, folder_of_run, listed_modules
from .starting import Command

_LARGEST_SCRIPT = 16 << 20


def _loaded_files() -> list[str]:
    return list(filter(is_own, listed_modules()))


def _program(command: Command) -> Program:
    words = [command.path, *command.words[1:], *(word.partition("=")[2] for word in command.words)]
    files = [word for word in words if os.path.isfile(word) and os.path.getsize(word) < _LARGEST_SCRIPT]
    # We cannot know what the JIT's key leaves out, so here the arguments and every file that they name always count.
    identity = ascii([os.path.getsize(command.path), command.words[1:], list(map(digest_of, files))])
    name = os.path.basename(files[-1] if files else command.path)
    return Program(name, identity, [], os.getcwd(), _loaded_files)


def carriers_for(paths: list[str], command: Command, environment: dict[str, str], *, driver: bool) -> list[Carrier]:
    """Puts the folders' files back, and tells the command's processes that we carry them."""
    folders = [Folder("folder", os.path.abspath(path)) for path in dict.fromkeys(paths)]
    if driver:
        folders.append(driver_folder())
    folder_of_run()
    program = _program(command)
    carriers = [Carrier(folder, program) for folder in folders if not is_carried(folder)]
    for carrier in carriers:
        note_as_carried(carrier.folder)
        carrier.begin()
    environment |= {name: os.environ[name] for name in (CARRIED, MODULES) if name in os.environ}
    return carriers
