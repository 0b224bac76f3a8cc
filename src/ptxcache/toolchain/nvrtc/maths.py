"""Uses of maths functions that the prelude's overloads cannot make mean what they mean to nvcc."""

from __future__ import annotations

import re

from .tokens import with_empty_strings

# Anything but a call or a using-declaration: a type, a variable, a macro's argument or its body.
_POW_NOT_CALLED = re.compile(rb"\bpow\b(?!\s*\()|\bdefine\s+pow\b")
_USING_POW = re.compile(rb"\busing\s+(?:std)?::pow\s*;")
_POW_AS_KERNEL = re.compile(rb"\bvoid\s+pow\s*\(")
_POW_DECLARED = re.compile(
    rb"\b(?!return\b|else\b)\w+\s+(?:[\w:]+(?:<[^;(){}]*>)?[\s&*]+)?pow\s*\("  # a word, and then the return type
    rb"|>\s+pow\s*\(\s*const\b"
    rb"|__device__\b[^;(){}=]*\bpow\s*\("
)

_CLASSIFIER = re.compile(rb"(?:\bstd)?(?:::)?\b(?:isnan|isinf|isfinite|signbit)\b")
# After these, or before these, a bool and an int of 0 or 1 give the same.
_CONVERTED_BY_PREFIX = re.compile(
    rb"(?:[!~&|^+*/%-]|[=!]=|[-+*&|^]=|\busing|\(\s*(?:bool|int|unsigned|float|double)\s*\)"
    rb"|\b(?:if|while|assert|bool|int|float)\s*\(|\b__(?:any|all|ballot)_sync\s*\([^(),]*,)\s*\Z"
)
_CONVERTED_BY_SUFFIX = re.compile(rb"\s*(?:[?&|^+*/%-]|[=!]=)")
_DEDUCES = re.compile(rb"\b(?:auto|decltype)\b")
_DEDUCES_A_RESULT = re.compile(rb"\bauto\b[^;=]*\(|\]\s*(?:__device__|__host__|\(|\{)")
_BRACKET_OR_END = re.compile(rb"[();]")
_LOOK_BACK = 200  # bytes

# Given constants, one compiler works these out itself, and the other leaves them to the GPU's less exact routine.
FOLDED_FUNCTIONS = {"pow", "exp", "log", "log10", "atan2", "acos", "asin", "atan"}
FOLDED_FUNCTIONS |= {"cos", "sin", "tan", "cosh", "sinh", "tanh"}
_FOLDED_CALL = re.compile(
    rb"(?<![\w.>])(%s)\s*+" % "|".join(sorted(FOLDED_FUNCTIONS)).encode()
    + rb"\(((?:[^();{}]|\([^();{}]{0,100}+\)){1,200}+)\)"
)
_NUMBER = re.compile(rb"(?<![\w.])\.?\d(?:[eEpP][+-]|[\w.'])*+")
_DOUBLE_LITERAL = re.compile(rb"[\d']*(?:\.[\d']*(?:[eE][+-]?\d+)?|[eE][+-]?\d+)")
_NAME = re.compile(rb"[A-Za-z_]\w*+")
_NAMED_VALUE = re.compile(rb"\b(?:define[ \t]+(\w+)[ \t]+|const(?:expr)?\s+(?:\w+\s+){1,2}(\w+)\s*=)([^;\n]{1,200})")
_ASKS_FOR_ITS_TYPE = re.compile(rb"\b(?:sizeof|decltype)\s*\(\s*(?:std)?(?:::)?\Z")
_CASTS = {b"float", b"double", b"int", b"static_cast"}


def renaming_pow_would_show(code: bytes, is_linked_later: bool) -> bool:
    """The prelude renames `pow` to give it nvcc's overloads. That must change no symbol or string of the user's."""
    if b"pow" not in code:
        return False
    code = _USING_POW.sub(b"", with_empty_strings(code))
    if _POW_NOT_CALLED.search(code) or _POW_AS_KERNEL.search(code):
        return True
    return is_linked_later and bool(_POW_DECLARED.search(code))


def _names_in(expression: bytes) -> set[bytes]:
    """Those that may stand for a variable. <math.h>'s constants do not."""
    names = _NAME.findall(_NUMBER.sub(b"", expression))
    return {name for name in names if not name.startswith(b"M_")} - _CASTS


def named_constants(code: bytes) -> set[bytes]:
    """The macros and const variables whose values are written in numbers."""
    return {macro or variable for macro, variable, value in _NAMED_VALUE.findall(code) if not _names_in(value)}


def where_a_call_may_be_folded(code: bytes, constants: set[bytes]) -> int | None:
    """The first call on constants whose result may differ in its last bits. Calls like `log(2.0)` agree."""
    for call in _FOLDED_CALL.finditer(code):
        function, arguments = call.groups()
        names = _names_in(arguments)
        numbers = _NUMBER.findall(arguments)
        if not names <= constants or not (names or numbers):
            continue
        if _ASKS_FOR_ITS_TYPE.search(code, max(0, call.start() - _LOOK_BACK), call.start()):
            continue
        is_plainly_double = not names and b"float" not in arguments and all(map(_is_double, numbers))
        if function == b"pow" or not is_plainly_double:
            return call.start()
    return None


def _is_double(number: bytes) -> bool:
    return bool(_DOUBLE_LITERAL.fullmatch(number))


def _end_of_call(code: bytes, start: int) -> int:
    """Where the arguments after `start` end; `start` if there are none."""
    depth = 0
    for found in _BRACKET_OR_END.finditer(code, start):
        depth += 1 if found[0] == b"(" else -1
        if depth <= 0 or found[0] == b";":
            return found.end() if depth == 0 and found[0] == b")" else start
    return start


def where_isnans_type_shows(code: bytes) -> int | None:
    """The first place where it may matter that `isnan` or its kin returns int under NVRTC, and bool under nvcc."""
    deduces_a_result = _DEDUCES_A_RESULT.search(code)
    for use in _CLASSIFIER.finditer(code):
        before = code[max(0, use.start() - _LOOK_BACK) : use.start()].replace(b"\\\n", b"  ")
        if _CONVERTED_BY_PREFIX.search(before) or _CONVERTED_BY_SUFFIX.match(code, _end_of_call(code, use.end())):
            continue
        statement = re.split(rb"[;{}]", before)[-1].rstrip()
        assigned_to_a_named_type = statement.endswith(b"=") and not _DEDUCES.search(statement)
        returned_as_a_named_type = statement.endswith(b"return") and not deduces_a_result
        if not (assigned_to_a_named_type or returned_as_a_named_type):
            return use.start()
    return None
