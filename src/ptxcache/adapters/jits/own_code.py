"""The program's own code: the files of its modules that belong neither to Python nor to an installed package."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterable
from functools import cache

from ...base.fingerprints import changed_at, content_digest, read_regular, signature, variable_digest
from .run_files import listed_modules

# A file that has changed since this moment may not be what the program loaded.
STARTED: int = getattr(sys.modules.get("ptxcache_startup"), "STARTED", time.time_ns())
_NOT_OWN = (os.path.dirname(os.__file__) + "/", os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/")
_TEMPORARY = re.compile(r"/(tmp\w{8}|\.[^/]+|torchinductor_[^/]+)/")
_TRITON_CONSTANT = re.compile(rb"(?m)constexpr\(|^\w+ *:.*constexpr *=")
_VARIABLE = re.compile(rb"""["']([A-Z][A-Z0-9_]*)["']""")


class Changed(Exception):
    """One of the program's files has changed while it ran. The argument is its path."""


@cache
def is_own(path: str) -> bool:
    is_installed = re.search("/(site|dist)-packages/", os.path.realpath(path))
    return os.path.isabs(path) and not is_installed and not path.startswith(_NOT_OWN) and os.path.isfile(path)


def loaded_files() -> list[str]:
    # Asking a module for an attribute can make a lazy one load.
    spaces = [
        object.__getattribute__(module, "__dict__") for module in list(sys.modules.values()) if _is_module(module)
    ]
    paths = [path for space in spaces if isinstance(path := space.get("__file__"), str)]
    # A plug-in need not be in `sys.modules`, and a child process can have other modules.
    paths += [*getattr(sys.modules.get("ptxcache_startup"), "LOADED", ()), *listed_modules()]
    return list(filter(is_own, dict.fromkeys(paths)))


def own_search_path(home: str) -> list[str]:
    """The folders in which a module that is not loaded yet would be sought, but for Python's and the packages'."""
    folders = [os.path.join(os.path.abspath(folder), "") for folder in sys.path if os.path.isdir(folder)]
    own = [folder for folder in folders if "-packages/" not in folder and not folder.startswith(_NOT_OWN)]
    return [folder.removeprefix(home) for folder in own if not re.search(r"/tmp\w{8}/$", folder)]


def _is_module(value: object) -> bool:
    return issubclass(type(value), type(sys))


def is_newer_than_the_process(path: str) -> bool:
    sign = signature(path)
    return sign is None or changed_at(sign) > STARTED


def digest_of(path: str) -> str:
    return content_digest(read_regular(path) or b"")[:16]


class OwnCode:
    """Digests of the program's files, by their paths from its folder if they lie below that."""

    def __init__(self, home: str, generated_in: str) -> None:
        """`home` is the program's folder. Modules below `generated_in` are a JIT's output."""
        self.home = os.path.join(home, "")
        self.generated_in = os.path.join(generated_in, "")
        self.files: dict[str, str] = {}
        self.variables: dict[str, str] = {}

    def add(self, paths: Iterable[str]) -> None:
        """Raises Changed."""
        for path in paths:
            name = path.removeprefix(self.home)
            if name in self.files or path.startswith(self.generated_in):
                continue
            text = read_regular(path) or b""
            if is_newer_than_the_process(path):
                if path.startswith(self.home) and not _TEMPORARY.search(f"/{name}"):
                    raise Changed(path)
                continue  # a library has generated it
            self.files[name] = content_digest(text)[:16]
            if _TRITON_CONSTANT.search(text):  # it can be set from a variable
                names = {word.decode() for word in _VARIABLE.findall(text) if not word.startswith(b"PTXCACHE_")}
                self.variables |= {word: variable_digest(word) for word in names}

    def difference_from(self, files: dict[str, str], variables: dict[str, str]) -> str | None:
        """What differs from another process's `files` and `variables`. That process may have loaded more by now."""
        for name, digest in files.items():
            if (self.files.get(name) or digest_of(os.path.join(self.home, name))) != digest:
                return f"`{name}` changed"
        for name, digest in variables.items():
            if self.variables.get(name, variable_digest(name)) != digest:
                return f"the variable {name} changed"
        return None
