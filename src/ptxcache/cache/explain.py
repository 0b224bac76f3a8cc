"""Why a lookup missed: one kind to count, and the words that people see."""

from __future__ import annotations

from ..request.compile import Json

_TOOL_NAMES = {"nvrtc": "NVRTC", "nvjitlink": "nvJitLink"}


class Miss:
    __slots__ = ("kind", "text")

    def __init__(self, kind: str, text: str) -> None:
        self.kind, self.text = kind, text


def tool_name(tool: str) -> str:
    return _TOOL_NAMES.get(tool, tool)


def _option_changes(old: list[str], new: list[str]) -> list[str]:
    gone, added = [o for o in old if o not in new], [o for o in new if o not in old]
    changes = []
    for option in added:
        stem = "-O" if option.startswith("-O") and option[2:].isdigit() else option.partition("=")[0]
        was = next((o for o in gone if stem in (o.partition("=")[0], o.rstrip("0123456789"))), None)
        if was is None:
            changes.append(f"option `{option}` is new")
        else:
            gone.remove(was)
            changes.append(f"option `{option}` was `{was}`")
    changes += [f"option `{option}` was dropped" for option in gone]
    return changes or ["the options are in another order"]


def differences(old: Json, new: Json) -> list[Miss]:
    """What tells two requests apart, from their `describe()`."""
    found = []
    if "inputs" in new and old["source"] != new["source"]:
        before = [item[2] for item in old.get("inputs", ())]
        changed = [f"link input `{name}` changed" for name, _, digest in new["inputs"] if digest not in before]
        found += [Miss("input", text) for text in changed or ["the link's inputs changed"]]
    elif old["source"] != new["source"]:
        found.append(Miss("source", f"the source of `{new['name']}` changed"))
    elif old["name"] != new["name"] and "inputs" not in new:
        found.append(Miss("name", f"name `{new['name']}` was `{old['name']}`"))
    if old["arch"] != new["arch"]:
        found.append(Miss("target", f"target {new['arch']} was {old['arch']}"))
    if old["options"] != new["options"]:
        found += [Miss("option", text) for text in _option_changes(old["options"], new["options"])]
    if old["output"] != new["output"]:
        found.append(Miss("output", f"output {new['output']} was {old['output']}"))
    elif old.get("relocatable") != new.get("relocatable"):
        found.append(Miss("output", f"relocatable={new.get('relocatable')} was {old.get('relocatable')}"))
    old_headers, new_headers = old.get("headers", {}), new.get("headers", {})
    for name in sorted(old_headers.keys() | new_headers.keys()):
        if old_headers.get(name) != new_headers.get(name):
            found.append(Miss("header", f"in-memory header `{name}` changed"))
    if old.get("expressions") != new.get("expressions"):
        found.append(Miss("expression", f"name expressions {new.get('expressions')} were {old.get('expressions')}"))
    return found


def nearest(described: Json, others: list[Json]) -> Miss:
    """Explain a request that has no entry by the most similar one among `others`, newest first."""
    best: list[Miss] | None = None
    for other in others:
        related = other["source"] == described["source"] or other["name"] == described["name"]
        if related and ("inputs" in other) == ("inputs" in described):
            found = differences(other, described)
            # Two sources that merely share a default name have nothing to do with each other.
            unrelated = other["source"] != described["source"] and any(m.kind in ("option", "output") for m in found)
            if found and not unrelated and (best is None or _distance(found) < _distance(best)):
                best = found
    if best is None:
        return Miss("new", "nothing like it is in the cache")
    return Miss(best[0].kind, "; ".join(miss.text for miss in best))


def _distance(found: list[Miss]) -> int:
    return sum({"source": 3, "output": 4}.get(miss.kind, 2) for miss in found)
