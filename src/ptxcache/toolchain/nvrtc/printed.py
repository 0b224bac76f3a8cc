"""What NVRTC and nvJitLink print by themselves, beside their logs."""

from __future__ import annotations

import ctypes
import io
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def captured_output() -> Iterator[io.BytesIO]:
    """Capture what a library in this process prints. This uses a pipe, because a full disk would truncate a file."""
    printed = io.BytesIO()
    reading, writing = os.pipe()

    def collect() -> None:
        with open(reading, "rb") as pipe:
            shutil.copyfileobj(pipe, printed)

    collector = threading.Thread(target=collect)
    collector.start()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    for descriptor in saved:
        os.dup2(writing, descriptor)
    os.close(writing)
    try:
        yield printed
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
        collector.join()
