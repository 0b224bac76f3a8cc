"""Decides which options go to ptxas, to link-time optimisation and to the linker. See option_table.py."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .option_table import Option, parse_word

_FAST_MATH = {"-ftz": "true", "-prec-div": "false", "-prec-sqrt": "false", "-fmad": "true"}
_EXACT_MATH = {"-ftz": "false", "-prec-div": "true", "-prec-sqrt": "true", "-fmad": "false"}
_DEFAULT_MATH = _EXACT_MATH | {"-fmad": "true"}


class Parsed(NamedTuple):
    word: str
    option: Option
    value: str


def effective(options: Iterable[str]) -> list[Parsed]:
    """The options that take effect, by nvcc's rules of precedence.

    An unknown word is treated as an option with no value.
    """
    found: dict[object, Parsed] = {}
    for place, word in enumerate(options):
        option, value = parse_word(word)
        option = option or Option(word, repeats=True)
        found[place if option.repeats else option.name] = Parsed(word, option, value or "")
    if "-maxrregcount" in found and not found["-maxrregcount"].value.strip("0"):
        del found["-maxrregcount"]  # 0 is no limit
    # For nvcc, an explicit arithmetic option overrides -use_fast_math in either order. For NVRTC the later option wins,
    # so -use_fast_math is moved to the front.
    return sorted(_one_register_limit(list(found.values())), key=lambda parsed: parsed.word != "-use_fast_math")


def _one_register_limit(options: list[Parsed]) -> list[Parsed]:
    """Keep only the register limit that nvcc would apply, because nvJitLink rejects more than one.

    nvcc's own -maxrregcount overrides any that is passed with -Xptxas. Among the latter, the last wins.
    """
    others = []
    own = behind_xptxas = None
    rest = iter(options)
    for parsed in rest:
        name, _, value = parsed.value.lstrip("-").partition("=")
        if parsed.option.name == "-maxrregcount":
            own = parsed
        elif parsed.option.name == "-Xptxas" and name == "maxrregcount":
            value = value or next(rest, parsed).value  # the value can be the next word
            behind_xptxas = Parsed(f"-Xptxas=-maxrregcount={value}", parsed.option, f"-maxrregcount={value}")
        else:
            others.append(parsed)
    limit = own or behind_xptxas
    return [*others, limit] if limit else others


def arithmetic(options: Iterable[str]) -> dict[str, str]:
    """`true` or `false` for each arithmetic option."""
    values = dict(_DEFAULT_MATH)
    for word, option, value in effective(options):
        if word == "-use_fast_math":
            values |= _FAST_MATH
        elif option.lto:
            values[option.name] = "true" if value in ("true", "1") else "false"
    return values


def carried_to_link(options: Iterable[str], lto: bool) -> tuple[str, ...]:
    """The options of a compile that still matter when machine code is made from its PTX or LTO-IR."""
    carried = []
    for word, option, value in effective(options):
        is_arithmetic = bool(option.lto) or word == "-use_fast_math"
        stops_ptxas = option.name == "-Werror" and "all-warnings" in value
        if option.ptxas or option.name == "-dopt" or stops_ptxas or (lto and is_arithmetic):
            carried.append(word)
    return tuple(carried)


def reconciled(option_sets: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """One set of options for modules whose machine code is made together.

    Where they disagree, the more exact arithmetic and the lower register limit win.
    """
    sets = list(dict.fromkeys(option_sets))
    if len(sets) < 2:
        return sets[0] if sets else ()
    merged = [word for options in sets for word in options]
    limits = [word.partition("=")[2] for word in merged if word.startswith("-maxrregcount=")]
    if limits:
        merged.append(f"-maxrregcount={min(limits, key=lambda limit: (len(limit), limit))}")
    each = [arithmetic(options) for options in sets]
    for name, exact in _EXACT_MATH.items():
        values = {found[name] for found in each}
        merged.append(f"{name}={exact if exact in values else values.pop()}")
    return tuple(merged)


class OptionsByTool(NamedTuple):
    ptxas: list[str]
    lto: list[str]  # for link-time optimisation
    linker: list[str]  # the rest


def split_link_options(options: Iterable[str]) -> OptionsByTool:
    parsed = effective(options)
    names = {option.name for _, option, _ in parsed}
    values = arithmetic(word for word, _, _ in parsed)
    by_tool = OptionsByTool([], [], [])
    # nvcc puts -Xptxas first, so that its own options win.
    for word, option, value in sorted(parsed, key=lambda item: item.option.name != "-Xptxas"):
        if option.name == "-G" and "-dopt" in names:
            by_tool.ptxas.append("-lineinfo")
        elif option.name == "-lineinfo" and "-G" in names:
            continue
        elif option.name == "-fmad":
            by_tool.ptxas.append(f"--fmad={values['-fmad']}")
        elif option.ptxas:
            by_tool.ptxas.extend(template.format(value) for template in option.ptxas)
        elif option.name in ("-g", "-O"):  # given to a link, these are about device code
            by_tool.ptxas.append(word)
        elif option.name == "-Werror":
            by_tool.ptxas.append("--warning-as-error")
        elif not option.lto and word != "-use_fast_math" and option.name != "-dopt":
            by_tool.linker.append(word)
    for name, value in values.items():
        option = parse_word(name)[0] or Option(name)
        by_tool.lto.append(f"{option.lto}={int(value == 'true')}")
    return by_tool


def for_assembly(options: Iterable[str]) -> tuple[str, ...]:
    """The options of a link that matter when one of its PTX inputs is assembled alone."""
    return tuple(word for word in options if split_link_options([word]).ptxas or word.startswith("-dopt"))
