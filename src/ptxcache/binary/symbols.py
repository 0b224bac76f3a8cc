"""C++ names: from the linker's spelling to the programmer's, and back."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from .elf import Cubin

# What cudadevrt brings along, and CCCL's hundreds of empty tag objects, which every hit would have to parse.
_NOT_THE_USERS = re.compile(r"__nv_static_\w+_cuda_device_runtime_|__CNPRT_|\w*_INTERNAL_\w+(4cuda|6thrust|3cub)\d")


@cache
def _demangler() -> Callable[[bytes], bytes | None] | None:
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
    demangler = _demangler()
    text = demangler(symbol.encode()) if demangler else None
    return re.sub(r"_INTERNAL_\w+::", "", text.decode(errors="replace") if text else _qualified_name(symbol))


def demangle_text(text: str) -> str:
    return re.sub(r"\b_Z\w+", lambda match: demangle(match[0]), text)


def symbols_of(data: bytes, kind: str) -> dict[str, dict[str, str]]:
    """The kernels and variables of an image, each symbol with its demangled form."""
    kernels: list[str] = []
    variables: list[str] = []
    if kind == "cubin":
        cubin = Cubin(data)
        kernels, variables = cubin.kernels(), cubin.variables()
    elif kind == "ptx":
        kernels = [name.decode() for name in re.findall(rb"\.entry\s+([\w$]+)", data)]
    return {
        group: {symbol: demangle(symbol) for symbol in sorted(symbols) if not _NOT_THE_USERS.match(symbol)}
        for group, symbols in (("kernels", kernels), ("variables", variables))
    }


def _before_group(text: str, opening: str, closing: str) -> str:
    """`text` without the bracketed group at its end."""
    depth = 0
    for at in range(len(text) - 1, -1, -1) if text.endswith(closing) else ():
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
    repeated = {name for name, after in zip(sorted(shorts), sorted(shorts)[1:], strict=False) if name == after}
    pairs = zip(shorts, symbols.values(), strict=True)
    return sorted(text.removeprefix("void ") if short in repeated else short for short, text in pairs)


def matching(name: str, symbols: dict[str, str]) -> list[str]:
    """The symbols that a C++ name can mean. A closer spelling hides a looser one."""
    wanted = name.replace(" ", "").removeprefix("::")
    ranks: list[list[str]] = [[], [], []]
    for symbol, text in symbols.items():
        short = short_name(text).replace(" ", "")
        bare = _before_group(short, "<", ">")
        if wanted in (short, text.removeprefix("void ").replace(" ", "")):
            ranks[0].append(symbol)
        elif wanted == bare:
            ranks[1].append(symbol)
        elif short.endswith("::" + wanted) or bare.endswith("::" + wanted):
            ranks[2].append(symbol)
    return ranks[0] or ranks[1] or ranks[2]
