"""Separates the user's code from NVIDIA's headers, both among files and in the preprocessor's output."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ...request.search import Search
from ..tools import Tool

_LINE_MARKER = re.compile(rb'#(?:line)? (\d+)(?: "(.*)")?')
_BUILT_IN = "__nv_"  # the start of the names of NVRTC's built-in headers
# A directory with one of these holds a library of NVIDIA's, perhaps beside other people's headers.
_LANDMARKS = ("cuda_runtime.h", "cuda/std/version", "cub/config.cuh", "thrust/version.h")
_NOTICE = re.compile(rb"NVIDIA|LLVM Exceptions|This file was automatically generated")
_NOTICE_WITHIN = 3000  # bytes


class Line(NamedTuple):
    file: str
    number: int
    text: bytes


def _has_notice(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return bool(_NOTICE.search(file.read(_NOTICE_WITHIN)))
    except OSError:
        return False


class NvidiasFiles:
    """The set of NVIDIA's headers, which are written for NVRTC too and so need none of our checks.

    A header counts if it is below a directory of NVIDIA's libraries and also has their copyright notice. Neither test
    is enough alone: projects keep their own headers beside a copy of Thrust, and NVIDIA's samples have the notice.
    """

    def __init__(self, tool: Tool, search: Search) -> None:
        supplied, *toolkit = tool.include_roots
        copies = [root for root in search.roots if any(os.path.exists(f"{root}/{name}") for name in _LANDMARKS)]
        self._supplied = f"{supplied}/"
        self._library_roots = tuple(f"{root}/" for root in (*toolkit, *copies))

    def __contains__(self, path: object) -> bool:
        assert isinstance(path, str)
        if path.startswith((_BUILT_IN, self._supplied)):
            return True
        return path.startswith(self._library_roots) and _has_notice(path)


def lines_of(text: bytes, file: str) -> Iterator[Line]:
    for number, line in enumerate(io.BytesIO(text), 1):
        yield Line(file, number, line)


def users_lines(preprocessed: bytes, nvidias: NvidiasFiles) -> Iterator[Line]:
    is_nvidias = cache(nvidias.__contains__)
    file = _BUILT_IN
    number = 1
    for text in io.BytesIO(preprocessed):
        if marker := _LINE_MARKER.match(text):
            number = int(marker[1])
            file = os.fsdecode(marker[2]) if marker[2] else file
            continue
        if not is_nvidias(file):
            yield Line(file, number, text)
        number += 1
