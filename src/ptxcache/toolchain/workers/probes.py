"""Asking a worker what is installed. Threads that ask at once share one answer."""

from __future__ import annotations

import os
import threading

from ..backend import Toolchain
from ..tools import Installation, ProbeInputs
from . import pool
from .messages import Failure, ProbeReply

_lock = threading.Lock()
_answers: dict[str, Installation] = {}


def probe(name: str, backend: Toolchain, inputs: ProbeInputs) -> Installation:
    """Probe a toolchain in a worker, or reuse this process's answer. `name` is a hash of the probe's inputs."""
    with _lock:
        if name not in _answers or not _answers[name].is_current():
            reply: ProbeReply | Failure
            reply, _ = pool.call({"op": "probe", "backend": backend.name, "inputs": inputs})
            if reply["outcome"] != "probed":
                return Installation.absent(f"looking for it failed ({reply['log']})")
            _answers[name] = Installation(reply["answer"])
        return _answers[name]


def _new_lock_after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock_after_fork)
