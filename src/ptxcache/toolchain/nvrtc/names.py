"""Two kinds of name that need care under NVRTC: `pow`, which our prelude renames, and those that ptxas reserves."""

from __future__ import annotations

import re

_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"')
# Anything but a call or a using-declaration: a type, a variable, a macro's argument or its body.
_POW_NOT_CALLED = re.compile(rb"\bpow\b(?!\s*\()|\bdefine\s+pow\b")
_USING_POW = re.compile(rb"\busing\s+(?:std)?::pow\s*;")
_POW_AS_KERNEL = re.compile(rb"\bvoid\s+pow\s*\(")
_POW_DECLARED = re.compile(
    rb"\b(?!return\b|else\b)\w+\s+(?:[\w:]+(?:<[^;(){}]*>)?[\s&*]+)?pow\s*\("  # a word, and then the return type
    rb"|>\s+pow\s*\(\s*const\b"
    rb"|__device__\b[^;(){}=]*\bpow\s*\("
)

# NVRTC makes a variable of every constant at namespace scope, and ptxas refuses a variable with one of these names.
_RESERVED = rb"\b(WARP_SZ|A7|function_name|inlined_at)\b"
_RESERVED_VARIABLE = re.compile(rb"(?m)^\.(?:global|const) [^;=\n]*?" + _RESERVED)


def renaming_pow_would_show(code: bytes, *, is_linked_later: bool) -> bool:
    """Whether renaming `pow` would change one of the user's symbols or strings.

    The prelude renames `pow` in order to give it nvcc's overloads.
    """
    if b"pow" not in code:
        return False
    code = _USING_POW.sub(b"", _STRING.sub(b'""', code))
    if _POW_NOT_CALLED.search(code) or _POW_AS_KERNEL.search(code):
        return True
    return is_linked_later and bool(_POW_DECLARED.search(code))


def mentions_reserved_name(text: bytes) -> bool:
    return bool(re.search(_RESERVED, text))


def renames_for(ptx: bytes) -> list[str]:
    """The options that give other names to those variables in the PTX that ptxas would refuse."""
    names = sorted({name.decode() for name in _RESERVED_VARIABLE.findall(ptx)})
    return [f"-D{name}=ptxcache_{name}" for name in names]
