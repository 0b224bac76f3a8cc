"""Like `functools.cached_property`, but without its lock in Python 3.11, which a forked child can inherit locked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy_property(Generic[Value]):
    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
