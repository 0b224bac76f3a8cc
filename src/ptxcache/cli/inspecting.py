"""`list`, `show`, `stats` and `explain`."""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import asdict
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from ..api import managing, tiers
from ..api.cache import Cache, lookup_of
from ..base.keys import ANY_TARGET, BYTES
from ..binary.elf import Cubin
from ..binary.kinds import Kind
from ..binary.symbols import short_name
from ..cache.history import MissEvent, latest_events
from ..errors import Error
from ..jobs.entries import other_headers, own_files, steps_in
from ..request.arch import parse_arch
from ..store.entry import Entry
from ..store.eviction import Stored
from ..store.shared.shared_cache import SharedCache, open_shared
from ..store.shared.tier import LONG_TIMEOUT, LocalTier, read_timeout
from ..store.shared.token import give_token_to
from . import output


def opened_cache() -> Cache:
    """The default cache.

    Raises if its directory is unusable: the library carries on then, but an operator should be told.
    """
    cache = Cache()
    if cache.directory is None:
        raise Error("there is no home directory, and so no cache; set PTXCACHE_DIR")
    if os.path.lexists(cache.directory) and not (
        os.path.isdir(cache.directory) and os.access(cache.directory, os.X_OK)
    ):
        raise Error(f"{cache.directory} is not a directory that this user can open; check PTXCACHE_DIR")
    return cache


def opened_tier(place: str) -> SharedCache:
    """What --from names. Nothing else waits for these commands, so they are patient with a slow tier."""
    read_timeout.set(LONG_TIMEOUT)
    give_token_to(place)
    return open_shared(os.path.expanduser(place))


def trusted_keys() -> list[bytes]:
    return list(lookup_of(Cache()).trusted_keys)


def _opened_place(place: str | None, prefix: str = "") -> tuple[LocalTier, str]:
    """The default cache, or what --from names; and what to call it."""
    if place is None:
        cache = opened_cache()
        return managing.as_tier(lookup_of(cache).store), f"The cache ({cache.directory})"
    shared = opened_tier(place)
    return tiers.listing_of(shared, prefix), shared.name


def _described(entry: managing.EntryInfo, *, is_in_tier: bool) -> dict[str, Any]:
    return asdict(entry) | ({"pushed": entry.last_used} if is_in_tier else {})


def one_key(place: LocalTier, text: str) -> list[Stored]:
    """The entries of the one key that starts with `text`, the last used first."""
    prefix = managing.key_prefix(text)
    found = managing.stored_in(place, prefix)
    keys = sorted({stored.key[:12] for stored in found})
    if not keys:
        raise Error(f"no entry has a key that starts with {prefix}; `ptxcache list` shows them")
    if len(keys) > 1:
        raise Error(f"{len(keys)} keys start with {prefix}: {output.shortened(', '.join(keys), 120)}")
    return found


def list_entries(options: Namespace) -> int:
    place, place_name = _opened_place(options.place)
    arch = options.arch if options.arch in (None, ANY_TARGET) else parse_arch(options.arch, "--arch")

    def wanted(entry: managing.EntryInfo) -> bool:
        pattern = options.pattern or ""
        named = any(pattern in name or fnmatchcase(name, pattern) for name in (entry.name, *entry.kernels))
        return named and arch in (None, entry.arch) and options.kind in (None, entry.kind)

    matching = filter(wanted, managing.entries(place, trusted_keys() if options.place else ()))
    if options.sort == "used":  # they come in that order, so only as many are read as are shown
        found = list(islice(matching, options.limit))
    else:
        ordered = sorted(matching, key=lambda entry: getattr(entry, options.sort), reverse=options.sort == "size")
        found = ordered[: options.limit]
    if options.json:
        output.print_json([_described(entry, is_in_tier=bool(options.place)) for entry in found])
    elif not found:
        print("No entry matches." if managing.stored_in(place) else f"{place_name} is empty.")
    else:
        rows = [
            (
                e.key[:12],
                e.kind,
                e.arch,
                output.size(e.size),
                output.ago(e.last_used),
                *([(e.signer or "nobody").rpartition(":")[2][:12]] if options.place else []),
                output.shortened(e.name, 36),
                output.shortened(", ".join(e.kernels), 50),
            )
            for e in found
        ]
        history = ("PUSHED", "SIGNER") if options.place else ("USED",)
        output.print_table([("KEY", "KIND", "TARGET", "SIZE", *history, "NAME", "KERNELS"), *rows])
    return 0


def _details(stored: Stored, entry: Entry, all_headers: bool, is_in_tier: bool) -> dict[str, Any]:
    """What `show --json` prints."""
    record = entry.record
    request = record["request"]
    toolkit = {name for step in steps_in(entry) for _, name, *_ in other_headers(*step)}
    resources = Cubin(entry.data).resources() if record["kind"] == Kind.CUBIN else {}
    info = managing.info(stored, entry, trusted_keys() if is_in_tier else ())
    return _described(info, is_in_tier=is_in_tier) | {
        "build_seconds": entry.milliseconds / 1000,
        "options": request["options"],
        "name_expressions": record["names"],
        "headers": sorted(
            {name for step in steps_in(entry) for _, name, _, _, is_listed in own_files(*step) if is_listed}
        ),
        "memory_headers": sorted(request.get("headers", ())),
        "toolkit_headers": sorted(toolkit) if all_headers else len(toolkit),
        "inputs": [{"name": name, "kind": kind, "digest": digest} for name, kind, digest in request.get("inputs", ())],
        "files": [name.strip("`") for name in request.get("more", ())] if record["kind"] == BYTES else [],
        "resources": [
            {"kernel": short_name(text), "registers": resources[symbol][0], "shared_bytes": resources[symbol][1]}
            for symbol, text in record["kernels"].items()
            if symbol in resources
        ],
        "signed": "signature" in record,
        "log": record["log"],
    }


def _print_details(details: dict[str, Any]) -> None:
    toolkit = details["toolkit_headers"]
    headers = details["headers"] + [f"{name} (in memory)" for name in details["memory_headers"]]
    if isinstance(toolkit, list):
        headers += toolkit
    elif toolkit:
        headers.append(f"{toolkit} of the toolkit's and the system's")
    fields = {
        "key": [details["key"]],
        "name": [details["name"]],
        "kind": [f"{details['kind']} for {details['arch']}"],
        "size": [output.size(details["size"])],
        "pushed" if "pushed" in details else "last used": [output.ago(details["last_used"])],
        "toolchain": [details["toolchain"]] if details["toolchain"] else [],
        "signed by": [details["signer"]] if details["signed"] else [],
        "options": [" ".join(details["options"]) or "none"],
        "expressions": list(details["name_expressions"]),
        "headers": headers,
        "files": details["files"],
        "inputs": [f"{item['name']} ({item['kind']}, {item['digest'][:12]})" for item in details["inputs"]],
        "kernels": [
            f"{item['kernel']}: {item['registers'] or '?'} registers, {item['shared_bytes']} bytes of shared memory"
            for item in details["resources"]
        ]
        or details["kernels"],
        "log": details["log"].splitlines(),
    }
    rows = [(name if index == 0 else "", line) for name, lines in fields.items() for index, line in enumerate(lines)]
    output.print_table(rows)


def show(options: Namespace) -> int:
    for path in (options.source, options.output):
        output.check_output(path, options.json)
    place, _ = _opened_place(options.place, managing.key_prefix(options.key))
    found = one_key(place, options.key)
    entry = managing.load(place, found[0])
    if entry is None:
        raise Error("that entry is damaged, or comes from a later release; run `ptxcache verify --repair`")
    if options.source:
        if "inputs" in entry.record["request"]:
            raise Error("that entry is a link, which has no source; show one of its inputs")
        if not entry.packed_source:
            raise Error("that entry has no source; it travels only where its maker set PTXCACHE_SHARE_SOURCES=1")
        output.write_code(options.source, entry.source())
    if options.output:
        output.write_code(options.output, entry.data)
    if "-" not in (options.source, options.output):
        details = _details(found[0], entry, options.all_headers, bool(options.place)) | {"candidates": len(found)}
        (output.print_json if options.json else _print_details)(details)
        if found[1:] and not options.json:
            print(
                f"\nThis is the last used of {len(found)} entries with this key; they differ in headers or toolchain."
            )
    return 0


def _tier_stats(options: Namespace) -> int:
    found = tiers.stats(opened_tier(options.place))
    if options.json:
        output.print_json(asdict(found))
        return 0
    rows = [
        ("tier", found.tier),
        ("entries", found.entries),
        ("size", output.size(found.size)),
        ("revoked", found.revoked),
    ]
    if found.first_pushed is not None and found.last_pushed is not None:
        rows += [("first push", output.ago(found.first_pushed)), ("last push", output.ago(found.last_pushed))]
    output.print_table(rows)
    return 0


def stats(options: Namespace) -> int:
    if options.place:
        return _tier_stats(options)
    found = opened_cache().stats()
    if options.json:
        output.print_json(asdict(found))
        return 0
    lookups = found.hits + found.misses
    limit = f"of {output.size(found.max_size)} ({found.size / found.max_size:.0%})" if found.max_size else "(no limit)"
    rows = [
        ("directory", found.directory),
        ("entries", found.entries),
        ("size", f"{output.size(found.size)} {limit}"),
        ("hits", f"{found.hits} ({found.hits / lookups:.0%})" if lookups else 0),
        ("misses", found.misses),
        *((f"  {reason}", count) for reason, count in found.miss_reasons.items()),
        ("not stored", sum(found.uncached_reasons.values())),
        *((f"  {reason}", count) for reason, count in found.uncached_reasons.items()),
        ("time saved", output.duration(found.seconds_saved)),
        *([("not yet pushed", found.unsent)] if found.unsent else []),
    ]
    output.print_table(rows)
    if found.compilers:
        print()
        output.print_table(output.compiler_rows(found.compilers))
    return 0


def _event_row(event: MissEvent) -> tuple[str, ...]:
    name = output.shortened(event["name"], 36)
    kernels = output.shortened(", ".join(event.get("kernels", ())), 36)
    return output.ago(event["time"]), event["key"][:12], name, kernels, event["output"], event["arch"], event["reason"]


def explain(options: Namespace) -> int:
    events = latest_events(lookup_of(opened_cache()).store)[: options.limit]
    if options.json:
        output.print_json(events)
    elif not events:
        print("No misses are on record.")
    else:
        output.print_table([("WHEN", "KEY", "NAME", "KERNELS", "KIND", "TARGET", "WHY"), *map(_event_row, events)])
    return 0
