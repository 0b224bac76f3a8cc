"""Finding programs and packages without importing anything slow."""

from __future__ import annotations

import os
import sys
from functools import cache

EXE = ".exe" if os.name == "nt" else ""


def which(program: str) -> str | None:
    """Like shutil.which, which is too slow to import for a hit."""
    folders = [""] if os.sep in program else [f for f in os.environ.get("PATH", "").split(os.pathsep) if f]
    for folder in folders:
        path = os.path.join(folder, program if program.endswith(EXE) else program + EXE)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return os.path.abspath(path)
    return None


@cache
def enable_site() -> None:
    """Run `site` if it was skipped.

    Workers skip it to start faster, but NVIDIA's packages need it to find their libraries.
    """
    if sys.flags.no_site:
        import site

        site.main()


def sites_with(package: str) -> list[str]:
    """The directories on sys.path that hold a package's folder."""
    return [os.path.abspath(site) for site in sys.path if os.access(f"{site or '.'}/{package}", os.F_OK)]


def undo_locale_change() -> None:
    """In the C locale Python sets LC_CTYPE, which would change what the programs that it starts do and say."""
    if os.environ.get("LC_CTYPE") not in ("C.UTF-8", "C.utf8", "UTF-8"):
        return
    try:
        with open("/proc/self/environ", "rb") as file:
            given = [pair for pair in file.read().split(b"\0") if pair.startswith(b"LC_CTYPE=")]
    except OSError:
        return
    del os.environ["LC_CTYPE"]
    if given:
        os.environb[b"LC_CTYPE"] = given[0].removeprefix(b"LC_CTYPE=")
