"""`install` for the names in the table of cache folders."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...base import log
from ..registry import FOLDERS
from ..startup import ptxcache_imports
from .folders import KNOWN_FOLDERS, carry
from .machine import gpus_and_driver


class FolderAdapter:
    """Carries a folder from the moment that its framework is imported."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.undo: list[Callable[[], None]] = []

    def _begin(self) -> None:
        try:
            if self.name == "jax":
                from .jax import carry_from_first_compile

                self.undo.append(carry_from_first_compile())
            elif self.name == "driver" and not gpus_and_driver()[1]:
                return
            elif carrier := carry(KNOWN_FOLDERS[self.name]()):
                self.undo.append(carrier.finish)
        except Exception as error:  # it would be raised by the program's own import
            log.warn_once(("folder", self.name), f"{self.name}'s folder is not carried: {error!r}")

    def install(self) -> bool:
        begin = self._begin
        for module in FOLDERS[self.name]:
            self.undo.append(partial(ptxcache_imports.cancel, module, begin))
            ptxcache_imports.after_import(module, begin)
        return True

    def uninstall(self) -> None:
        while self.undo:
            self.undo.pop()()
