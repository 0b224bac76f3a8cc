"""Converts plans to the items of a stored order, and back.

An item has no source text: that is read from its old entry.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..cache.job import Job
from ..request.choice import Choice
from ..request.compile import CompileRequest, RequestFields, header_digest
from ..request.link import LinkExtras
from ..store.disk import Store
from ..store.entry import Entry
from ..store.orders import OrderItem, newest_entry
from .entries import input_of
from .kinds import job_of
from .plan import Call, Plan


def _source_fields(source: CompileRequest) -> RequestFields:
    digests = {name: header_digest(text) for name, text in source.headers.items()}
    return source.replace(headers={}).fields() | {"key": source.key(), "header_digests": digests}


def item_of(key: str, plan: Plan, made_by: Mapping[str, str]) -> OrderItem:
    """The order item for a plan. If the plan needs a file that the cache does not hold, the item has only the key."""
    item: OrderItem = {"key": key}
    files, sources = plan.files(), plan.sources()
    if any(file.digest not in made_by for file in files) or (files and (sources or plan.program)):
        return item
    if sources:
        item["sources"] = list(map(_source_fields, sources))
        item["texts"] = {header_digest(text): text for source in sources for text in source.headers.values()}
    else:
        item |= {"inputs": [made_by[file.digest] for file in files], "arch": plan.arch}
        item |= {"backend": plan.choice.backend, "relocatable": plan.call is Call.ASSEMBLE}
    if plan.call is Call.COMPILE:
        item["program"] = plan.program
    else:
        item["link"] = [plan.extras.options, plan.extras.libraries]
    return item


def _variable_fields(item: OrderItem) -> Iterable[list[str]]:
    """The item's compiler, targets and directories, which can differ from run to run."""
    yield [item.get("program") or ""]
    for source in item.get("sources", ()):
        yield [source["arch"]]
        yield [source["host_compiler"] or ""]
        yield list(source["search"][1])
        yield [folder for _, _, folder in source["toolkit_dirs"]]


class OrderItemReader:
    def __init__(self, store: Store, old: OrderItem, new: OrderItem) -> None:
        """`old` and `new` are one job, then and now.

        Changes in its target, directories or compiler apply to all items.
        """
        self.store = store
        pairs = zip(_variable_fields(old), _variable_fields(new), strict=False)
        self.moved = {
            was: now for before, after in pairs for was, now in zip(before, after, strict=False) if was and now
        }

    def _current(self, value: Any) -> Any:
        return self.moved.get(value, value)

    def _request(self, fields: RequestFields, texts: Mapping[str, bytes]) -> CompileRequest:
        source = newest_entry(self.store, fields["key"]).source()
        if not source:
            raise LookupError("the entry was imported without its source")
        request = CompileRequest.from_fields(fields, source)
        headers = {name: texts[digest] for name, digest in fields.get("header_digests", {}).items()}
        return request.replace(
            headers=headers or request.headers,
            arch=self._current(request.arch),
            host_compiler=self._current(request.host_compiler),
            search=request.search.moved(list(map(self._current, request.search.roots))),
            toolkit_dirs=tuple((place, kind, self._current(folder)) for place, kind, folder in request.toolkit_dirs),
        ).with_includes_following_roots()

    def needs_results(self, item: OrderItem) -> bool:
        return "inputs" in item

    def job_of(self, item: OrderItem, result_of: Callable[[str], Entry]) -> Job | None:
        options, libraries = item.get("link", ((), ()))
        extras = LinkExtras(tuple(options), (), tuple(libraries))
        if sources := [self._request(fields, item["texts"]) for fields in item.get("sources", ())]:
            call = Call.BUILD if "link" in item else Call.COMPILE
            return job_of(
                Plan(call, sources[0].arch, sources[0].choice, sources, extras, self._current(item.get("program")))
            )
        if inputs := [input_of(result_of(key)) for key in item.get("inputs", ())]:
            call = Call.ASSEMBLE if item["relocatable"] else Call.LINK
            return job_of(Plan(call, self._current(item["arch"]), Choice.of(item["backend"]), inputs, extras))
        return None

    def release_workers(self) -> None:
        from ..toolchain.workers import pool

        pool.speculative.retire_idle()
