"""Demangling C++ symbols, and finding a symbol by its C++ name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from functools import cache

from .elf import Cubin
from .kinds import Kind

# Symbols to leave out of an entry: cudadevrt's, and CCCL's hundreds of empty tag objects. Every hit would otherwise
# have to parse them.
_NOT_THE_USERS = re.compile(r"__nv_static_\w+_cuda_device_runtime_|__CNPRT_|\w*_INTERNAL_\w+(4cuda|6thrust|3cub)\d")


@cache
def load_demangler() -> Callable[[bytes], bytes | None] | None:
    import ctypes

    try:
        demangle, free = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"], ctypes.CDLL(None).free
    except (OSError, AttributeError):
        return None
    demangle.restype, free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def call(symbol: bytes) -> bytes | None:
        pointer = demangle(symbol, None, None, None)
        text = ctypes.string_at(pointer) if pointer else None
        free(pointer)
        return text

    return call


def _qualified_name(symbol: str) -> str:
    """`ns::add` from `_ZN2ns3addEPf`, for systems with no libstdc++."""
    rest = symbol[2:].lstrip("NL")
    parts: list[str] = []
    while (match := re.match(r"\d{1,4}", rest)) and (symbol[2] == "N" or not parts):
        end = match.end() + int(match[0])
        parts.append(rest[match.end() : end])
        rest = rest[end:]
    return "::".join(parts) or symbol


def demangle(symbol: str) -> str:
    # In relocatable code, names with internal linkage get a prefix that tells their modules apart.
    if static := re.match(r"__nv_static_(\d{1,4})_", symbol):
        symbol = symbol[static.end() + int(static[1]) + 1 :] or symbol
    if not symbol.startswith("_Z") or len(symbol) < 3:
        return symbol
    demangler = load_demangler()
    text = demangler(symbol.encode()) if demangler else None
    return re.sub(r"_INTERNAL_\w+::", "", text.decode(errors="replace") if text else _qualified_name(symbol))


def demangle_text(text: str) -> str:
    return re.sub(r"\b_Z\w+", lambda match: demangle(match[0]), text)


def _with_names(symbols: list[str]) -> dict[str, str]:
    """Each symbol with its demangled form. A symbol that comes again is kept as `symbol#2`, and so on."""
    named = {}
    present = set(symbols)
    # nvJitLink renames the second of two `static` symbols to `symbol$2` or the like.
    twins = {symbol: base for symbol in symbols if (base := re.sub(r"\$\d+$", "", symbol)) in present}
    for symbol, count in sorted(Counter(twins.get(symbol, symbol) for symbol in symbols).items()):
        if not _NOT_THE_USERS.match(symbol):
            named[symbol] = demangle(symbol)
            for repeat in range(2, count + 1):
                named[f"{symbol}#{repeat}"] = named[symbol]
    return named


def kernels_of(data: bytes, kind: Kind) -> dict[str, str]:
    if kind == Kind.PTX:
        return _with_names([name.decode() for name in re.findall(rb"\.entry\s+([\w$]+)", data)])
    return _with_names(Cubin(data).kernels()) if kind == Kind.CUBIN else {}


def variables_of(data: bytes, kind: Kind) -> dict[str, str]:
    return _with_names(Cubin(data).variables()) if kind == Kind.CUBIN else {}


def _before_group(text: str, opening: str, closing: str) -> str:
    """`text` without the bracketed group at its end."""
    if not text.endswith(closing):
        return text
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == closing) - (text[at] == opening)
        if depth == 0:
            return text[:at]
    return text


def short_name(demangled: str) -> str:
    """`ns::fill<float>` from `void ns::fill<float>(float*)`."""
    return _before_group(demangled, "(", ")").removeprefix("void ").replace("(anonymous namespace)::", "")


def readable_names(symbols: dict[str, str]) -> list[str]:
    """The shortest name that tells each symbol from the others."""
    shorts = [short_name(text) for text in symbols.values()]
    counts = Counter(shorts)
    pairs = zip(shorts, symbols.values(), strict=True)
    return sorted(text.removeprefix("void ") if counts[short] > 1 else short for short, text in pairs)


def matching(name: str, symbols: dict[str, str]) -> list[str]:
    """The symbols that a C++ name can refer to.

    Exact matches win over matches without template arguments, and those win over matches without the namespace.
    """
    wanted = name.replace(" ", "").removeprefix("::")
    exact, without_arguments, without_namespace = [], [], []
    for symbol, text in symbols.items():
        short = short_name(text).replace(" ", "")
        bare = _before_group(short, "<", ">")
        if wanted in (symbol.partition("#")[0], short, text.removeprefix("void ").replace(" ", "")):
            exact.append(symbol)
        elif wanted == bare:
            without_arguments.append(symbol)
        elif short.endswith("::" + wanted) or bare.endswith("::" + wanted):
            without_namespace.append(symbol)
    return exact or without_arguments or without_namespace
