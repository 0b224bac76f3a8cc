"""The strings and numbers that are written in a Python file."""

from __future__ import annotations

import ast
import warnings
from collections import Counter

from ..base.keys import digest

Literal = str | int | float


def literals_in(code: bytes) -> Counter[Literal]:
    """How often each literal occurs, docstrings aside. Raises ValueError if `code` is not Python."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has already warned about this file's escapes
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, RecursionError) as error:
        raise ValueError(f"it is not Python that this interpreter reads ({error})") from None
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    literals: Counter[Literal] = Counter()
    for node in nodes:
        if not isinstance(node, ast.Constant) or node in docstrings or isinstance(node.value, bool):
            continue
        if isinstance(node.value, bytes):
            literals[node.value.decode(errors="replace")] += 1
        elif isinstance(node.value, (str, int, float)):
            literals[node.value] += 1
    return literals


def literal_digest(literal: Literal) -> str:
    return digest(ascii(literal).encode())[:16]


def by_digest(literals: Counter[Literal]) -> dict[str, int]:
    return {literal_digest(literal): count for literal, count in literals.items()}
