"""`clear`, `prune`, `verify` and `revoke`."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from dataclasses import asdict

from ..api import tiers
from ..api.cache import lookup_of
from ..api.managing import Removed, as_tier
from ..base.config import parse_size
from ..errors import Error
from . import output
from .inspecting import one_key, opened_cache, opened_tier, trusted_keys

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_age(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?(s|m|min|h|d|w)", text.strip().lower())
    if match is None:
        raise ValueError(f"--older-than must be a number with a unit, like 90m, 12h, 30d or 2w, not {text!r}")
    return float(match[1]) * _SECONDS[match[2]]


def _report(removed: Removed, options: Namespace) -> int:
    if options.json:
        output.print_json(asdict(removed) | {"dry_run": options.dry_run})
    else:
        verb = "Would remove" if options.dry_run else "Removed"
        print(f"{verb} {output.entries(removed.entries)} ({output.size(removed.size)}).")
        if options.dry_run and removed.keys:
            print(output.shortened(" ".join(key[:12] for key in removed.keys), 523))
    if removed.failed:
        raise Error(f"{output.entries(removed.failed)} could not be removed; check the cache directory's permissions")
    return 0


def clear(options: Namespace) -> int:
    cache = opened_cache()
    if not (options.dry_run or options.yes or options.json) and sys.stdin.isatty() and sys.stdout.isatty():
        count = cache.clear(dry_run=True).entries
        if count:
            print(f"Remove {output.entries(count)} from {cache.directory}? [y/N] ", end="", flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                return 1
    return _report(cache.clear(dry_run=options.dry_run), options)


def _prune_tier(options: Namespace, age: float | None) -> int:
    if not (options.keys or options.arch or options.max_size) and age is None:
        raise ValueError("a tier has no size limit of its own; give a KEY, --max-size, --older-than or --arch")
    shared = opened_tier(options.place)
    keys = [tiers.full_key(shared, key) for key in options.keys]
    limit = parse_size(options.max_size or 0, "--max-size")
    return _report(tiers.prune(shared, limit, age, options.arch, keys, options.dry_run), options)


def prune(options: Namespace) -> int:
    if options.max_size is not None and parse_size(options.max_size, "--max-size") == 0:
        raise ValueError("--max-size 0 would mean no limit; to remove everything, run `ptxcache clear`")
    age = options.older_than and parse_age(options.older_than)
    if options.place:
        return _prune_tier(options, age)
    cache = opened_cache()
    for key in options.keys:
        if len(key) < 64:  # a whole key may be absent, as after a revocation on a pod that never had it
            one_key(as_tier(lookup_of(cache).store), key)
    removed = cache.prune(
        max_size=options.max_size,
        older_than=age,
        arch=options.arch,
        keys=options.keys,
        dry_run=options.dry_run,
    )
    return _report(removed, options)


def verify(options: Namespace) -> int:
    if options.place:
        shared = opened_tier(options.place)
        result, where = tiers.verify(shared, trusted_keys(), options.repair), shared.name
    else:
        cache = opened_cache()
        result, where = cache.verify(repair=options.repair), str(cache.directory)
    left = len(result.damaged) - result.repaired
    untrusted = list(result.damaged.values()).count(tiers.UNTRUSTED)
    if options.json:
        output.print_json(asdict(result))
    else:
        for path, problem in result.damaged.items():
            print(f"{path}: {problem}")
        removed = f", {result.repaired} removed" if options.repair else ""
        cure = (
            f" Run `ptxcache verify --repair{f' --from {where}' if options.place else ''}`."
            if left > untrusted and not options.repair
            else ""
        )
        checked = output.entries(result.checked)
        unsigned = f", {untrusted} not trusted" if untrusted else ""
        print(f"Checked {checked} in {where}: {len(result.damaged) - untrusted} damaged{removed}{unsigned}.{cure}")
    return int(left > 0)


def revoke(options: Namespace) -> int:
    shared = opened_tier(options.place)
    revoked = tiers.revoke_keys(shared, options.keys)
    if options.json:
        output.print_json({"entries": sum(revoked.values()), "keys": list(revoked)})
    else:
        print(f"Revoked {output.entries(sum(revoked.values()))} in {shared.name}.")
        print(f"On each machine that has a copy, run `ptxcache prune {' '.join(revoked)}`.")
    return 0
