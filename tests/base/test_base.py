"""Threads, files and messages between processes."""

import io
import os
import threading

import pytest
from support import write

from ptxcache.base import wire
from ptxcache.base.files import stays_inside, write_file
from ptxcache.base.threads import check_cancelled, on_cancel, run_all, time_limit


def test_results_keep_their_order_and_the_first_error_is_raised():
    assert run_all(lambda number: number * 2, range(50), threads=4) == list(range(0, 100, 2))
    with pytest.raises(ZeroDivisionError):
        run_all(lambda item: 1 / item, [1, 0, "text"], threads=3)


def test_a_time_limit_stops_what_is_waited_for():
    stopped = threading.Event()
    with pytest.raises(TimeoutError), time_limit(0.01), on_cancel(stopped.set):
        stopped.wait()
        check_cancelled()


def test_a_failed_write_names_its_file_and_leaves_nothing():
    write("folder/kept", "")
    with pytest.raises(OSError) as caught:
        write_file("folder", b"data")
    assert caught.value.filename == "folder" and os.listdir() == ["folder"]


@pytest.mark.parametrize("path", ["/a", "../a", "a/../../b", "a\\..\\b", "C:a", "a\0"])
def test_paths_that_leave_their_folder(path):
    assert not stays_inside(path) and stays_inside("a/b..c")


def test_a_message_that_is_cut_anywhere_is_noticed():
    message = wire.pack({"a": 1}, [b"one", b""])
    assert wire.unpack(io.BytesIO(message).read) == ({"a": 1}, [b"one", b""])
    for length in range(len(message)):
        with pytest.raises(EOFError):
            wire.unpack(io.BytesIO(message[:length]).read)
