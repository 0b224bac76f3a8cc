"""Explains why a request has no entry, by comparing it with the most similar request that has one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from ..base.keys import BUILD, BYTES, DEFAULT_NAME, VERBATIM_MARK, WHOLE_COMMAND, Description
from ..base.miss import Miss, Reason
from ..store.private import with_values_from
from ..store.record import Record, tools_of
from ..store.shapes import can_be_described

if TYPE_CHECKING:
    from ..store.shared.shared_cache import SharedCache

_SHOWN_KERNELS = 3
_SHOWN_CHARACTERS = 100
# Unrelated requests share these names. The last two are those of the functions that `cached` is usually given.
_MADE_UP_NAMES = (DEFAULT_NAME, "lambda", "make")
# How much each kind of difference adds to the distance between two requests. Any other kind adds 2.
_DISTANCE = {Reason.SOURCE: 3, Reason.OUTPUT: 4}


class Neighbour(NamedTuple):
    """A stored entry to compare a request with."""

    record: Record
    read_source: Callable[[], bytes]  # returns b"" if the entry is gone


def subject(request: Description) -> str:
    """A source's name together with its kernels' names, because under PyCUDA every source has the same name."""
    kernels = request.get("kernels", [])
    if not kernels:
        return request["name"]
    more = f" and {len(kernels) - _SHOWN_KERNELS} more" if kernels[_SHOWN_KERNELS:] else ""
    return f"{', '.join(kernels[:_SHOWN_KERNELS])}{more} in {request['name']}"


def title(request: Description) -> str:
    return f"{subject(request)} ({request['output']}, {request['arch']})"


def kernels_in(record: Record) -> list[str]:
    """The names of an entry's kernels, as `Description.kernels` has them. 0.1.0 recorded only their symbols."""
    if "kernels" in record["request"]:
        return record["request"]["kernels"]
    names = [text.partition("(")[0].partition("<")[0] for text in record["kernels"].values()]
    return sorted({name.rpartition(" ")[2].rpartition("::")[2] for name in names})


def _option_name(option: str) -> str:
    return "-O" if option.startswith("-O") and option[2:].isdigit() else option.partition("=")[0]


def _option_changes(old: list[str], new: list[str]) -> list[str]:
    gone = [option for option in old if option not in new]
    changes = []
    for option in new:
        if option in old:
            continue
        was = next((other for other in gone if _option_name(other) == _option_name(option)), None)
        if was is not None and _option_name(option) == WHOLE_COMMAND:
            gone.remove(was)
            changes.append("the command or its directory differs, and it has an option that ties the entry to both")
        elif was is None:
            changes.append(f"option `{option}` is new")
        else:
            gone.remove(was)
            changes.append(f"option `{option}` was `{was}`")
    changes += [f"option `{option}` was dropped" for option in gone]
    return changes or ["the options are in another order"]


def _differences(old: Description, new: Description) -> list[Miss]:
    found = []
    if "inputs" in new and old["source"] != new["source"]:
        before = [digest for _, _, digest in old["inputs"]]
        changed = [f"link input `{name}` changed" for name, _, digest in new["inputs"] if digest not in before]
        found += [Miss(Reason.INPUT, text) for text in changed or ["the link's inputs changed"]]
    elif old["source"] != new["source"]:
        what = "key" if new["output"] == BYTES else "source"
        found.append(Miss(Reason.SOURCE, f"the {what} of `{subject(new)}` changed"))
    elif old["name"] != new["name"] and "inputs" not in new:
        found.append(Miss(Reason.NAME, f"name `{new['name']}` was `{old['name']}`"))
    if old["arch"] != new["arch"]:
        found.append(Miss(Reason.TARGET, f"target {new['arch']} was {old['arch']}"))
    if old["options"] != new["options"]:
        found += [Miss(Reason.OPTION, text) for text in _option_changes(old["options"], new["options"])]
    if old["output"] != new["output"]:
        found.append(Miss(Reason.OUTPUT, f"output {new['output']} was {old['output']}"))
    elif old.get("relocatable") != new.get("relocatable"):
        found.append(Miss(Reason.OUTPUT, f"relocatable={new.get('relocatable')} was {old.get('relocatable')}"))
    old_headers, new_headers = old.get("headers", {}), new.get("headers", {})
    for name in sorted(old_headers.keys() | new_headers.keys()):
        if old_headers.get(name) != new_headers.get(name):
            found.append(Miss(Reason.HEADER, f"in-memory header `{name}` changed"))
    if old.get("expressions") != new.get("expressions"):
        was, now = set(old.get("expressions", ())), set(new.get("expressions", ()))
        text = f"name expressions {sorted(now - was)[:_SHOWN_KERNELS]} were {sorted(was - now)[:_SHOWN_KERNELS]}"
        found.append(Miss(Reason.EXPRESSION, text))
    old_more, new_more = old.get("more", {}), new.get("more", {})
    for name in sorted(old_more.keys() | new_more.keys()):
        if old_more.get(name) != new_more.get(name) and not found:
            found.append(Miss(Reason.INPUT, f"{name} changed"))
    return found


def failed_verification(key: str, record: Record, sources: list[SharedCache]) -> str:
    """`sources` are the tiers and bundles that have the same result."""
    made_by = f" It was built with {tools_of(record)}." if record["parts"] else ""
    cures = [
        f" It is in the bundle {place.name}, which has to be exported again."
        if place.is_bundle
        else f" It is in {place.name}; take it out with `ptxcache revoke {key} --from {place.name}`."
        for place in sources
    ]
    return (
        f"PTXCACHE_VERIFY: the cached code of {title(record['request'])} differs from a new build.{made_by}"
        f"{''.join(cures)} Look at it with `ptxcache show {key[:12]}`, "
        f"and remove it here with `ptxcache prune {key[:12]}`."
    )


def _is_another_version(request: Description, other: Record) -> bool:
    """Whether a request with another source is still the same kernel, or the same link."""
    same_name = other["request"]["name"] == request["name"]
    if "inputs" in request:
        return same_name
    if set(request.get("kernels", ())) & set(kernels_in(other)):
        return True
    is_made_up = request["name"] in _MADE_UP_NAMES or VERBATIM_MARK in request["options"]
    return same_name and not is_made_up


def _first_changed_line(old: bytes, new: bytes) -> str:
    pairs = enumerate(zip_longest(old.split(b"\n"), new.split(b"\n"), fillvalue=b""), 1)
    for number, (before, after) in pairs:
        if before != after:
            same = next((at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), 0)
            start = max(0, same - _SHOWN_CHARACTERS // 2)
            was, now = (
                line[start : start + _SHOWN_CHARACTERS].decode(errors="replace").strip() for line in (before, after)
            )
            return f", first on line {number}: `{now}` was `{was}`"
    return ""


def explain_absence(request: Description, source: bytes, neighbours: Iterable[Neighbour]) -> Miss:
    """Say how `request` differs from the most similar of `neighbours`, which come newest first."""
    best: tuple[int, list[Miss], Neighbour] | None = None
    for neighbour in neighbours:
        if not can_be_described(neighbour.record):
            continue
        other = with_values_from(request, neighbour.record["request"])
        same_source = other["source"] == request["source"]
        comparable = other["output"] != BUILD and ("inputs" in other) == ("inputs" in request)
        if not comparable or not (same_source or _is_another_version(request, neighbour.record)):
            continue
        found = _differences(other, request)
        # If the options or the output differ as well as the source, the two requests share no more than a name.
        if not found or (not same_source and any(miss.reason in (Reason.OPTION, Reason.OUTPUT) for miss in found)):
            continue
        distance = sum(_DISTANCE.get(miss.reason, 2) for miss in found)
        if best is None or distance < best[0]:
            best = distance, found, neighbour
    if best is None:
        return Miss(Reason.NEW, "nothing like it is in the cache")
    _, found, neighbour = best
    if found[0].reason is Reason.SOURCE and (old_source := neighbour.read_source()):
        found[0].text += _first_changed_line(old_source, source)
    return Miss(found[0].reason, "; ".join(miss.text for miss in found))
