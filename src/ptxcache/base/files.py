"""Reading and writing whole files, so that no reader ever sees half of one."""

from __future__ import annotations

import os
import time

from .config import default_directory

PathLike = str | os.PathLike[str]

# With O_NONBLOCK, opening does not hang if a named pipe is where we expect a file.
OPEN_FLAGS = getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
TEMP_PREFIX = ".ptxcache-"
# `ptxcache clear` in another process can remove a folder after we create it and before we use it, so we retry.
_ATTEMPTS = 8


def read_file(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | OPEN_FLAGS)
    try:
        size = os.fstat(descriptor).st_size
        data = os.read(descriptor, size)
        while len(data) < size and (more := os.read(descriptor, size - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def read_or_empty(path: str) -> bytes:
    try:
        return read_file(path)
    except OSError:
        return b""


def absolute(path: PathLike) -> str:
    """Like os.path.abspath, but keeps `..`, because after a symlink `..` is not the lexical parent."""
    path = os.fspath(path)
    if not isinstance(path, str):
        raise TypeError(f"a path must be a string or a Path, not {path!r}")
    if "\0" in path:
        raise ValueError(f"path {path!r} has a NUL character")
    if ".." in path:
        return os.path.join(os.getcwd(), path).rstrip("/")
    return os.path.abspath(path)


def stays_inside(path: str) -> bool:
    """Whether `path`, joined to a folder, names something in that folder on any system."""
    parts = path.replace("\\", "/").split("/")
    is_absolute = not parts[0] or path[1:2] == ":"
    return not is_absolute and ".." not in parts and "\0" not in path


def touch(path: str) -> None:
    """Mark a file as used now, if this user may."""
    try:
        os.utime(path)
    except OSError:
        pass


def is_older(path: str, seconds: float) -> bool:
    """Whether a file was last written or touched at least so long ago."""
    try:
        return time.time() - os.lstat(path).st_mtime >= seconds
    except OSError:
        return False


def remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True


def list_folder(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def temp_name(folder: str) -> str:
    return os.path.join(folder, TEMP_PREFIX + os.urandom(8).hex())


def make_folders(path: str, mode: int = 0o777) -> None:
    """Like `os.makedirs`, but the default cache directory is made for this user alone: entries hold their sources."""
    if os.path.isdir(path):
        return
    private = default_directory()
    if private is not None and os.path.join(path, "").startswith(os.path.join(private, "")):
        os.makedirs(os.path.dirname(private), 0o700, exist_ok=True)
        os.makedirs(private, 0o700, exist_ok=True)
    os.makedirs(path, mode, exist_ok=True)


def write_scratch(path: str, data: bytes) -> None:
    """Write a file that no other process is reading, and make its folders."""
    make_folders(os.path.dirname(path))
    with open(path, "wb") as file:
        file.write(data)


def write_file(path: str, data: bytes, temp_folder: str | None = None) -> None:
    """Write through a temporary file and a rename. With `temp_folder`, make the folders too."""
    for attempt in range(_ATTEMPTS):
        temp = temp_name(temp_folder or os.path.dirname(path))
        try:
            if attempt and temp_folder:
                make_folders(temp_folder)
            with open(temp, "xb") as file:
                file.write(data)
            if temp_folder:
                make_folders(os.path.dirname(path))
            os.replace(temp, path)
            return
        except BaseException as error:
            remove(temp)
            raced = temp_folder and isinstance(error, (FileNotFoundError, FileExistsError))
            if not raced or attempt == _ATTEMPTS - 1:
                if isinstance(error, OSError) and error.filename == temp:
                    error.filename = path
                    error.filename2 = None
                raise
