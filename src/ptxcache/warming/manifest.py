"""A manifest (TOML) as a list of tasks. docs/warming.md describes its keys."""

from __future__ import annotations

import difflib
import glob
import itertools
import math
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..api.arguments import SharedArguments, Source, choice_of
from ..api.functions import plan_build
from ..api.link_arguments import link_extras
from ..base.config import settings
from ..base.keys import DEFAULT_NAME
from ..base.text import as_text, read_source
from ..binary.kinds import Kind
from ..errors import Error
from ..jobs.plan import Call, Plan
from ..request.arch import parse_arch
from ..request.choice import parse_backend
from ..request.options import Flags, as_define, split, tokens
from .tasks import MAX_BUILDS, Task

VERSION = 1
_CALLS = ("build", "link_modules", "compile_to_ptx")
_SHARED = {"arch", "options", "include_dirs", "backend", "calls", "as_text"}
_OWN = {"sources", "matrix", "name", "name_expressions", "link_options", "libraries", "lto"}
_ALSO_CALLED = {
    "targets": "arch",
    "target": "arch",
    "defines": "matrix",
    "flags": "options",
    "files": "sources",
    "path": "sources",
    "includes": "include_dirs",
    "group": "link",
    "module": "link",
}


def _hint(word: str, choices: set[str]) -> str:
    close = [_ALSO_CALLED[word]] if _ALSO_CALLED.get(word) in choices else difflib.get_close_matches(word, choices, 1)
    return f"did you mean `{close[0]}`?" if close else f"expected one of {', '.join(sorted(choices))}"


class _Table:
    """One table of the manifest. Each getter names the key in its complaint."""

    def __init__(self, values: object, where: str, allowed: set[str]) -> None:
        if not isinstance(values, dict):
            raise ValueError(f"`{where.rstrip('.')}` must be a table")
        self.values: dict[str, Any] = values
        self.where = where
        for key in values:
            if key not in allowed:
                raise ValueError(f"unknown key `{where}{key}`; {_hint(key, allowed)}")

    def wrong(self, key: str, problem: object) -> ValueError:
        return ValueError(f"`{self.where}{key}`: {problem}")

    def strings(self, key: str, value: object = None) -> list[str]:
        value = self.values.get(key, []) if value is None else value
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise self.wrong(key, f'must be a list of strings, like ["a", "b"], not {value!r}')
        return items

    def typed(self, key: str, kind: type, example: str) -> Any:
        if key in self.values and not isinstance(self.values[key], kind):
            raise self.wrong(key, f"must be like {example}, not {self.values[key]!r}")
        return self.values.get(key)

    def options(self, key: str, base: str) -> list[str]:
        """The options under `key`, with relative paths resolved against the manifest's folder."""
        text = self.values.get(key)
        words: list[str] = []
        listed = text if isinstance(text, str) else self.strings(key)
        try:
            for name, value in tokens(split(listed), base):
                is_path = name in ("-I", "-isystem", "-L") or (name == "-include" and os.path.isfile(f"{base}/{value}"))
                words += [name] if value is None else [name, os.path.join(base, value) if is_path else value]
            Flags(words)
        except ValueError as error:
            raise self.wrong(key, error) from None
        return words

    def archs(self) -> list[str]:
        value = self.values.get("arch", [])
        try:
            return [parse_arch(arch, "a target") for arch in (value if isinstance(value, list) else [value])]
        except (TypeError, ValueError) as error:
            raise self.wrong("arch", error) from None

    def include_dirs(self, base: str) -> list[str]:
        for folder in self.strings("include_dirs"):
            if not os.path.isdir(os.path.join(base, folder)):
                raise self.wrong("include_dirs", f"there is no directory {folder}; paths are relative to the manifest")
        return [os.path.join(base, folder) for folder in self.strings("include_dirs")]


class _Group:
    """A [[kernel]], whose sources are each built alone, or a [[link]], whose sources are linked together."""

    def __init__(self, top: _Table, own: _Table, linked: bool, base: str, archs: list[str]) -> None:
        def nearest(key: str) -> _Table:
            return own if key in own.values else top

        self.own = own
        self.base = base
        self.options = top.options("options", base) + own.options("options", base)
        self.link_options = own.options("link_options", base)
        self.include_dirs = top.include_dirs(base) + own.include_dirs(base)
        self.archs: list[str | None] = [*(archs or nearest("arch").archs())] or [None]
        self.as_text = nearest("as_text").typed("as_text", bool, "true")
        self.lto = own.typed("lto", bool, "false")
        self.name = own.typed("name", str, '"kernel.cu"') or DEFAULT_NAME
        self.backend = nearest("backend").typed("backend", str, '"nvrtc"')
        if self.backend is not None:
            parse_backend(self.backend, f"`{nearest('backend').where}backend`")
        self.calls = nearest("calls").strings("calls") or ["build", "link_modules"]
        for call in self.calls:
            if call not in _CALLS:
                raise nearest("calls").wrong("calls", f"unknown call {call!r}; {_hint(call, set(_CALLS))}")
        self.libraries = [os.path.join(base, n) if "/" in n or "." in n else n for n in own.strings("libraries")]
        paths = self._sources()
        self.units = [paths] if linked else [[path] for path in paths]
        self.expressions = self._expressions(paths, linked)
        self.matrix = self._matrix()
        self.size = len(self.units) * len(self.archs) * math.prod(map(len, self.matrix))

    def _sources(self) -> list[str]:
        paths: list[str] = []
        for pattern in self.own.strings("sources"):
            literal = os.path.isfile(os.path.join(self.base, pattern))
            found = [pattern] if literal else sorted(glob.glob(pattern, root_dir=self.base, recursive=True))
            found = [path for path in found if os.path.isfile(os.path.join(self.base, path))]
            if not found:
                folder = os.path.dirname(pattern)
                beside = glob.glob(os.path.join(glob.escape(folder), "*"), root_dir=self.base)
                close = difflib.get_close_matches(pattern, beside, 1)
                hint = f"did you mean {close[0]}?" if close else "paths are relative to the manifest"
                raise self.own.wrong("sources", f"no file matches {pattern}; {hint}")
            paths += map(os.path.normpath, found)
        if not paths:
            raise self.own.wrong("sources", 'is missing; write sources = ["kernels/*.cu"]')
        return list(dict.fromkeys(paths))

    def _expressions(self, paths: list[str], linked: bool) -> dict[str, list[str]]:
        value = self.own.values.get("name_expressions", [])
        if not isinstance(value, dict):
            if value and linked and len(paths) > 1:
                raise self.own.wrong("name_expressions", f'must say which source has each: {{"{paths[-1]}" = [...]}}')
            return dict.fromkeys(paths, self.own.strings("name_expressions"))
        for path in map(os.path.normpath, value):
            if path not in paths:
                raise self.own.wrong("name_expressions", f"{path} is not among the sources; {_hint(path, set(paths))}")
        return {os.path.normpath(path): self.own.strings("name_expressions", names) for path, names in value.items()}

    def _matrix(self) -> list[list[str]]:
        axes = []
        for macro, values in (self.own.typed("matrix", dict, "{N = [4, 8]}") or {}).items():
            values = values if isinstance(values, list) else [values]
            if not macro.isidentifier() or not values or not all(isinstance(v, (str, int, float)) for v in values):
                raise self.own.wrong(f"matrix.{macro}", "must be a macro's name with a list of values, like N = [4, 8]")
            texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in values]
            axes.append([as_define(f"{macro}={text}") for text in texts])
        return axes

    def tasks(self) -> Iterator[Task]:
        for arch, defines in itertools.product(self.archs, itertools.product(*self.matrix)):
            options = [*self.options, *defines]
            call = SharedArguments(
                settings(), options, self.include_dirs, None, arch, choice=choice_of(self.backend, settings())
            )
            for paths in self.units:
                label = " ".join([" + ".join(paths), *defines])
                try:
                    yield from list(self._tasks_of(paths, call, label))
                except (Error, OSError, ValueError) as error:
                    yield Task.failed(label, str(error), call.arch)

    def _tasks_of(self, paths: list[str], call: SharedArguments, label: str) -> Iterator[Task]:
        files = [Path(self.base, path) for path in paths]
        sources: list[Source] = [read_source(str(file)) if self.as_text else file for file in files]
        extras = link_extras(self.link_options, self.libraries)
        if "build" in self.calls:
            expressions = {index: self.expressions.get(path, []) for index, path in enumerate(paths)}
            yield Task(label, plan_build(call, sources, self.name, self.lto, expressions, extras).plan())
        if self.calls != ["build"]:
            requests = [call.request(source, self.name, Kind.PTX) for source in sources]
            if "link_modules" in self.calls:
                yield Task(label, Plan(Call.LINK, call.arch, call.choice, requests, extras))
            elif "compile_to_ptx" in self.calls:
                yield from (Task(label, Plan.of_compile(request)) for request in requests)


def _groups(text: str, base: str, archs: list[str]) -> list[_Group]:
    values = tomllib.loads(text)
    if values.get("version", VERSION) != VERSION:
        raise ValueError(f"`version` is {values['version']!r}; this release reads {VERSION}")
    top = _Table(values, "", _SHARED | {"version", "kernel", "link"})
    groups = []
    for kind in ("kernel", "link"):
        for index, table in enumerate(top.typed(kind, list, f"[[{kind}]], with two brackets") or (), 1):
            groups.append(_Group(top, _Table(table, f"{kind}[{index}].", _SHARED | _OWN), kind == "link", base, archs))
    if not groups:
        raise ValueError('there is nothing to build; add [[kernel]] and sources = ["kernels/*.cu"]')
    if (size := sum(group.size for group in groups)) > MAX_BUILDS:
        largest = max(groups, key=lambda group: group.size)
        raise largest.own.wrong("matrix", f"the manifest asks for {size:,} builds; the limit is {MAX_BUILDS:,}")
    return groups


def load_manifest(path: str, archs: list[str]) -> list[Task]:
    """`archs`, if there are any, replace the manifest's targets."""
    text = as_text(read_source(path))
    try:
        groups = _groups(text, os.path.dirname(os.path.abspath(path)), archs)
        return [task for group in groups for task in group.tasks()]
    except ValueError as error:
        cure = ". In a path, write / for \\" if "Unescaped" in str(error) else ""
        raise ValueError(f"{path}: {error}{cure}") from None
