"""Builds C files into a shared library at first use, in a place that only this user can write."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator, MutableMapping

from .config import NATIVE, settings
from .files import list_folder, make_folders, read_file, read_or_empty, remove, temp_name, write_file
from .fingerprints import content_digest
from .hook_build import BUILT, build_command, source_digest
from .programs import which


class CannotBuild(Exception):
    """The library cannot be built. The message says why."""


def _is_only_ours(folder: str) -> bool:
    """Whether only this user and root can change the folder's contents, or replace the folder."""
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        return False
    while folder != "/":
        folder = os.path.dirname(folder)
        status = os.lstat(folder)
        is_open = status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
        if is_open or status.st_uid not in (0, os.geteuid()):
            return False
    return True


def _can_be_preloaded_from(folder: str) -> bool:
    """The loader splits a path at spaces and colons, and expands `$`."""
    return not set(folder) & set(" :$") and not os.statvfs(folder).f_flag & os.ST_NOEXEC


def _places(*, in_cache: bool) -> Iterator[str]:
    """The folders from which a library can be loaded safely."""
    parents = [os.environ.get("XDG_RUNTIME_DIR"), "/tmp", "/var/tmp", "/dev/shm"]
    # During a compile, TMPDIR is a folder that is removed afterwards.
    parents.insert(1 if in_cache else len(parents), os.environ.get("TMPDIR"))
    choices = [(parent, f"ptxcache-{NATIVE}-{os.geteuid()}") for parent in parents]
    choices.insert(0 if in_cache else -1, (settings().directory, NATIVE))
    for parent, name in choices:
        folder = os.path.join(os.path.realpath(parent), name) if parent else ""
        if not folder:
            continue
        try:
            make_folders(os.path.join(parent or "", name), 0o755)
            if _is_only_ours(folder) and _can_be_preloaded_from(folder):
                yield folder
        except OSError:
            continue


def _built_already(folder: str, prefix: str) -> str | None:
    """The path of an intact library that was built earlier, or None.

    A library's name ends with its digest. We verify that, because a damaged library would crash every process that
    loads it.
    """
    for name in list_folder(folder):
        if name.startswith(prefix) and name == f"{prefix}{content_digest(read_or_empty(f'{folder}/{name}'))}.so":
            return f"{folder}/{name}"
    return None


def _c_compiler() -> str:
    condas = f"{sys.prefix}/bin/{os.uname().machine}-conda-linux-gnu-cc"
    found = next(filter(None, map(which, ("cc", "gcc", "clang", condas))), None)
    if found is None:
        raise CannotBuild("there is no C compiler (cc) to build its hook with")
    return found


def _build(name: str, folder: str, prefix: str) -> str:
    import subprocess

    temp = temp_name(folder)
    os.close(os.open(temp, os.O_CREAT | os.O_EXCL, 0o700))  # a read-only folder fails here, and the next is tried
    environment = {"PATH": os.environ.get("PATH", os.defpath), "TMPDIR": folder}
    try:
        command = build_command([_c_compiler()], name, temp)
        built = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
        if built.returncode:
            said = next((line for line in built.stderr.splitlines() if "error" in line), built.stderr[:200])
            raise CannotBuild(f"its hook does not compile ({said.strip()})")
        os.chmod(temp, 0o755)
        path = f"{folder}/{prefix}{content_digest(read_file(temp))}.so"
        os.replace(temp, path)
    finally:
        remove(temp)
    return path


def _copy(library: str, folder: str) -> str:
    path = os.path.join(folder, os.path.basename(library))
    write_file(path, read_file(library))
    return path


def native_library(name: str, *, in_cache: bool = True) -> str:
    """The path of the "catch" or the "watch" library, which is built unless the wheel has brought it.

    Raises CannotBuild.

    With `in_cache`, the cache directory is the preferred location. Otherwise a temporary directory is.
    """
    if sys.platform != "linux":
        raise CannotBuild("that needs Linux")
    # The name includes the CPU type, because machines that share a home directory can differ.
    prefix = f"{name}-{os.uname().machine}-{source_digest(name)}-"
    shipped = _built_already(BUILT, prefix) if libc_release() else None
    if shipped and _can_be_preloaded_from(BUILT):
        return shipped
    problem = "there is no folder for its hook that only this user can write, and that allows programs"
    for folder in _places(in_cache=in_cache):
        try:
            return _built_already(folder, prefix) or (
                _copy(shipped, folder) if shipped else _build(name, folder, prefix)
            )
        except OSError as error:
            problem = f"its hook cannot be built in {folder} ({error.strerror})"
    raise CannotBuild(problem)


def add_word(environment: MutableMapping[str, str], name: str, word: str, separator: str) -> None:
    words = [each for each in environment.get(name, "").split(separator) if each]
    environment[name] = separator.join(dict.fromkeys([*words, word]))


def preload(environment: MutableMapping[str, str], library: str) -> None:
    add_word(environment, "LD_PRELOAD", library, ":")
    # A program that was built with AddressSanitizer refuses to start if another library is loaded before ASan's.
    # hooks/common.c says the same, for a program that sets the variable anew.
    add_word(environment, "ASAN_OPTIONS", "verify_asan_link_order=0", ":")


def libc_release() -> tuple[int, ...]:
    """The version of glibc, like (2, 36). Empty for any other C library."""
    try:
        return tuple(map(int, (os.confstr("CS_GNU_LIBC_VERSION") or "").split()[1].split(".")[:2]))
    except (ValueError, OSError, IndexError):
        return ()
