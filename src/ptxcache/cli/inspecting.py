"""`list`, `show`, `stats` and `explain`."""

from __future__ import annotations

import os
from argparse import Namespace
from dataclasses import asdict
from fnmatch import fnmatchcase

from ..binary.elf import Cubin
from ..binary.symbols import short_name
from ..cache import managing as inventory
from ..cache.history import latest_misses
from ..cache.lookup import Cache
from ..errors import Error
from ..headers.check import toolkit_list
from ..request.arch import parse_arch
from ..request.compile import Json
from ..store import eviction as upkeep
from ..store.disk import Store
from ..store.entry import Entry
from . import output


def opened_cache() -> Cache:
    """The default cache. A program shrugs off a path that cannot be one; an operator should hear of it."""
    cache = Cache()
    if cache.directory is None:
        raise Error("there is no home directory, and so no cache; set PTXCACHE_DIR")
    if os.path.lexists(cache.directory) and not (
        os.path.isdir(cache.directory) and os.access(cache.directory, os.X_OK)
    ):
        raise Error(f"{cache.directory} is not a directory that this user can open; check PTXCACHE_DIR")
    return cache


def one_key(store: Store | None, text: str) -> list[upkeep.Stored]:
    """The entries of the one key that starts with `text`, the last used first."""
    prefix = inventory.key_prefix(text)
    found = sorted(upkeep.scan(store, prefix), reverse=True) if store else []
    keys = sorted({stored.key[:12] for stored in found})
    if not keys:
        raise Error(f"no entry has a key that starts with {prefix}; `ptxcache list` shows them")
    if len(keys) > 1:
        raise Error(f"{len(keys)} keys start with {prefix}: {output.shortened(', '.join(keys), 120)}")
    return found


def list_entries(options: Namespace) -> int:
    cache = opened_cache()
    everything = cache.entries()
    arch = options.arch and parse_arch(options.arch, "--arch")

    def wanted(entry: inventory.EntryInfo) -> bool:
        pattern = options.pattern or ""
        named = any(pattern in name or fnmatchcase(name, pattern) for name in (entry.name, *entry.kernels))
        return named and arch in (None, entry.arch) and options.kind in (None, entry.kind)

    found = list(filter(wanted, everything))
    if options.sort != "used":
        found.sort(key=lambda entry: getattr(entry, options.sort), reverse=options.sort == "size")
    found = found[: options.limit]
    if options.json:
        output.print_json([asdict(entry) for entry in found])
    elif not found:
        print("No entry matches." if everything else f"The cache ({cache.directory}) is empty.")
    else:
        rows = [
            (
                e.key[:12],
                e.kind,
                e.arch,
                output.size(e.size),
                output.ago(e.last_used),
                output.shortened(e.name, 36),
                output.shortened(", ".join(e.kernels), 50),
            )
            for e in found
        ]
        output.print_table([("KEY", "KIND", "TARGET", "SIZE", "USED", "NAME", "KERNELS"), *rows])
    return 0


def _details(stored: upkeep.Stored, entry: Entry, all_headers: bool) -> Json:
    meta, request = entry.meta, entry.meta["request"]
    reads = [part.get("reads", {}) for part in meta["parts"]]
    lists = [
        entry.toolkit[part.get("start") : part.get("end")]
        for part in meta["parts"]
        if "toolkit" in part.get("reads", ())
    ]
    toolkit = sorted({name for packed in lists for names in toolkit_list(packed)[0] for name in names})
    resources = Cubin(entry.data).resources() if meta["kind"] == "cubin" else {}
    return asdict(inventory.info(stored, entry)) | {
        "build_seconds": entry.milliseconds / 1000,
        "options": request["options"],
        "name_expressions": meta["names"],
        "headers": sorted({row[1] for facts in reads for row in facts.get("files", ())}),
        "memory_headers": sorted(request.get("headers", ())),
        "toolkit_headers": toolkit if all_headers else len(toolkit),
        "inputs": [{"name": name, "kind": kind, "digest": digest} for name, kind, digest in request.get("inputs", ())],
        "resources": [
            {
                "kernel": short_name(text),
                "registers": resources[symbol][0],
                "shared_bytes": resources[symbol][1],
            }
            for symbol, text in meta["kernels"].items()
            if symbol in resources
        ],
        "log": meta["log"],
    }


def _print_details(details: Json) -> None:
    toolkit = details["toolkit_headers"]
    headers = details["headers"] + [f"{name} (in memory)" for name in details["memory_headers"]]
    headers += (
        toolkit if isinstance(toolkit, list) else [f"{toolkit} of the toolkit's and the system's"] * bool(toolkit)
    )
    fields = {
        "key": [details["key"]],
        "name": [details["name"]],
        "kind": [f"{details['kind']} for {details['arch']}"],
        "size": [output.size(details["size"])],
        "last used": [output.ago(details["last_used"])],
        "toolchain": [details["toolchain"]],
        "options": [" ".join(details["options"]) or "none"],
        "expressions": list(details["name_expressions"]),
        "headers": headers,
        "inputs": [f"{item['name']} ({item['kind']}, {item['digest'][:12]})" for item in details["inputs"]],
        "kernels": [
            f"{item['kernel']}: {item['registers'] or '?'} registers, {item['shared_bytes']} bytes of shared memory"
            for item in details["resources"]
        ]
        or details["kernels"],
        "log": details["log"].splitlines(),
    }
    output.print_table(
        (name * (index == 0), line) for name, lines in fields.items() for index, line in enumerate(lines)
    )


def show(options: Namespace) -> int:
    for path in (options.source, options.output):
        output.check_output(path, options.json)
    store = opened_cache()._store
    found = one_key(store, options.key)
    assert store is not None
    entry = inventory.load(store, found[0])
    if entry is None:
        raise Error("that entry is damaged; run `ptxcache verify --repair`")
    if options.source:
        if "inputs" in entry.meta["request"]:
            raise Error("that entry is a link, which has no source; show one of its inputs")
        output.write_code(options.source, entry.source())
    if options.output:
        output.write_code(options.output, entry.data)
    if "-" not in (options.source, options.output):
        details = _details(found[0], entry, options.all_headers) | {"candidates": len(found)}
        (output.print_json if options.json else _print_details)(details)
        if found[1:] and not options.json:
            print(
                f"\nThis is the last used of {len(found)} entries with this key; they differ in headers or toolchain."
            )
    return 0


def stats(options: Namespace) -> int:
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
    ]
    output.print_table(rows)
    return 0


def explain(options: Namespace) -> int:
    misses = latest_misses(opened_cache()._store)[: options.limit]
    if options.json:
        output.print_json(misses)
    elif not misses:
        print("No misses are on record.")
    else:
        rows = [
            (
                output.ago(m["time"]),
                m["key"][:12],
                output.shortened(m["name"], 36),
                m["output"],
                m["arch"],
                m["reason"],
            )
            for m in misses
        ]
        output.print_table([("WHEN", "KEY", "NAME", "KIND", "TARGET", "WHY"), *rows])
    return 0
