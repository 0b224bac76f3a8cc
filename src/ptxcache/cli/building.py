"""The commands that build or move entries."""

from __future__ import annotations

import os
import sys
import textwrap
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..api import functions as api
from ..base.config import parse_size
from ..base.log import printable, printable_lines
from ..base.threads import run_all
from ..binary.kinds import Kind
from ..request.options import split
from ..runtime.module import Module
from ..store.shared.token import give_token_to
from ..warming.transfer import chosen_entries, export_bundle, import_bundles, lookup_with_store, push_entries
from ..warming.warm import Problem
from ..warming.warm import warm as run_warm
from . import output

_COMPILED = (".ptx", ".cubin", ".ltoir", ".fatbin", ".o", ".a")


def _module(options: Namespace, files: list[Path], keywords: dict[str, Any]) -> Module:
    sources = [file for file in files if file.suffix not in _COMPILED]
    if sources == files:
        expressions = {len(files) - 1: options.name_expression}
        return api.build(files, lto=options.lto, libraries=options.libraries, name_expressions=expressions, **keywords)

    def linkable(file: Path) -> Any:
        if file not in sources:
            return file
        expressions = options.name_expression if file == sources[-1] else ()
        return api.compile_source(
            file, output=Kind.LTOIR if options.lto else Kind.PTX, name_expressions=expressions, **keywords
        )

    return api.link_modules(
        run_all(linkable, files), libraries=options.libraries, arch=options.arch, backend=options.backend
    )


def build(options: Namespace) -> int:
    files = [Path(name) for name in options.files]
    target = options.output and Path(options.output)
    output.check_output(options.output, options.json)
    if target and target.exists() and any(map(target.samefile, files)):
        raise ValueError(f"writing to {target} would overwrite an input")
    if target and target.suffix in (".o", ".a", ".so", ".fatbin", ".ltoir"):
        raise ValueError(f"build does not make {target.suffix} files; name a .cubin or a .ptx, or use `ptxcache nvcc`")
    words = [f"-D{macro}" for macro in options.defines] + [word for text in options.options for word in split(text)]
    keywords = {
        "options": words,
        "include_dirs": options.include_dirs,
        "arch": options.arch,
        "backend": options.backend,
    }
    result: Any
    if target and target.suffix == ".ptx":
        if len(files) > 1:
            raise ValueError("PTX comes from one source; to link several, write a .cubin")
        result = api.compile_source(files[0], output=Kind.PTX, name_expressions=options.name_expression, **keywords)
        target.write_bytes(result.data)
    else:
        result = _module(options, files, keywords)
        if target and (target.suffix == ".cubin" or options.output == "-"):
            output.write_code(options.output, result.image)
        elif target:
            result.save(target)
    kernels = getattr(result, "kernels", None)
    if options.json:
        fields = {
            "key": result.key,
            "arch": result.arch,
            "hit": result.hit,
            "kernels": kernels,
            "log": result.log,
        }
        output.print_json(fields | {"output": options.output})
        return 0
    if result.log:
        print(printable_lines(result.log), file=sys.stderr)
    if options.output == "-":
        return 0
    none = "no kernels (a template needs --name-expression)"
    what = "PTX" if kernels is None else printable(", ".join(kernels)) or none
    print(
        f"{'Cached' if result.hit else 'Built'} {result.key[:12]} for {result.arch}: {what}"
        + (f" -> {target}" if target else "")
    )
    return 0


def _merged(problems: list[Problem]) -> list[tuple[str, str]]:
    """One line for a kernel whose calls all have the same trouble."""
    calls: dict[tuple[str, str], list[str]] = {}
    for problem in problems:
        calls.setdefault((problem.what, problem.why), []).append(problem.call)
    return [(f"{what} ({', '.join(names)})" if any(names) else what, why) for (what, why), names in calls.items()]


def warm(options: Namespace) -> int:
    tiers = lookup_with_store(None).tiers
    if options.push == "" and not tiers:
        raise ValueError("--push needs a URL, or PTXCACHE_SHARED")
    give_token_to(options.push or "")
    with ExitStack() as stack:
        executor = None
        if options.scheduler:
            from ..warming.remote import dask_executor

            executor = stack.enter_context(dask_executor(options.scheduler))
        report = run_warm(
            options.source,
            arch=options.arch,
            jobs=options.jobs,
            shard=options.shard,
            check=options.check,
            executor=executor,
            push=tiers[0].location if options.push == "" else options.push,
        )
    if options.json:
        output.print_json(asdict(report) | {"ok": report.ok})
        return int(not report.ok)
    for what, why in _merged(report.missing):
        print(printable_lines(f"missing: {what}: {why}"))
    for what, why in _merged(report.failed):
        print(printable_lines(f"failed: {what}\n{textwrap.indent(why, '  ')}"), file=sys.stderr)
    counts = f"{len(report.missing)} missing" if options.check else f"{report.built} built, {len(report.failed)} failed"
    pushed = f", {output.entries(report.pushed)} pushed" if options.push is not None else ""
    print(f"{report.total} builds: {report.cached} cached, {counts}{pushed}, in {report.seconds:.2f} s.")
    return int(not report.ok)


def _done(options: Namespace, fields: dict[str, object], sentence: str) -> int:
    if options.json:
        output.print_json(fields)
    else:
        print(sentence)
    return 0


def export(options: Namespace) -> int:

    count = export_bundle(lookup_with_store(None), options.bundle, options.sources, options.arch)
    size = os.path.getsize(options.bundle)
    return _done(
        options,
        {"entries": count, "size": size},
        f"Wrote {output.entries(count)} to {options.bundle} ({output.size(size)}).",
    )


def import_(options: Namespace) -> int:

    added, had = import_bundles(
        lookup_with_store(None), options.bundles, parse_size(options.max_unpacked, "--max-unpacked")
    )
    return _done(options, {"added": added, "present": had}, f"Imported {output.entries(added)}; {had} already there.")


def push(options: Namespace) -> int:
    give_token_to(options.url)
    lookup = lookup_with_store(None)
    only = None
    if options.sources or options.arch:
        only = dict[str, set[str]]()
        for entry in chosen_entries(lookup, options.sources, options.arch):
            only.setdefault(entry.record["key"], set()).add(entry.identity())
    count = push_entries(lookup, options.url, only)
    return _done(options, {"pushed": count}, f"Pushed {output.entries(count)}.")


def keygen(options: Namespace) -> int:
    from ..store.signing import write_new_key

    public = write_new_key(options.file)
    sentence = (
        f"Wrote a private key to {options.file}, for PTXCACHE_SIGNING_KEY. Its public key, for PTXCACHE_TRUSTED_KEYS:"
    )
    return _done(options, {"private_key_file": options.file, "public_key": public}, f"{sentence}\n{public}")


def cuda_home(options: Namespace) -> int:
    from ..catching.cuda_home import make_cuda_home

    home = make_cuda_home(options.directory)
    return _done(options, {"cuda_home": home}, home)
