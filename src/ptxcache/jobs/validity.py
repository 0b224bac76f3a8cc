"""Whether one step of an entry, a compile or a link, is what this machine would make."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ..base.config import settings
from ..base.miss import Miss, Reason
from ..binary.kinds import Kind
from ..cache.job import Context
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..store.entry import Entry
from ..toolchain.discovery import find_tool, has_compiler, installation, installed_linkers, with_toolkit
from ..toolchain.driver import driver_release
from ..toolchain.registry import BACKEND_OF_TOOL, NVCC, TOOLCHAIN_OF_TOOL, compiler_for
from ..toolchain.tools import RECIPE, Tool, anchors_of, release_of
from ..watching.check import check_list, check_tools_list, is_confirmed

if TYPE_CHECKING:
    from ..store.record import Step
    from ..watching.facts import Anchors, Facts

# A request's roots by anchor, and a function that returns the request's `spellings`.
Folders = tuple["Anchors", Callable[[], "Anchors"]]


def cannot_compile(request: CompileRequest, context: Context, program: str | None = None) -> bool:
    return context.frozen or not has_compiler(request.choice, context.memo, request.host_compiler, program)


def cannot_link(choice: Choice, context: Context) -> bool:
    return context.frozen or not installed_linkers(choice, context.memo)


def most_serious(misses: list[Miss | None]) -> Miss | None:
    """The first miss that rules the candidate out.

    Failing that, the first that `needs_recheck`, then a second choice.
    """
    found = [miss for miss in misses if miss is not None]
    return min(found, key=lambda miss: (miss.is_second_choice, miss.needs_recheck)) if found else None


def _other_recipe(step: Step, *, cannot_build: bool) -> Miss:
    when = "a later" if step.get("recipe", 1) > RECIPE else "an earlier"
    return Miss(Reason.RECIPE, f"{when} release of ptxcache built it, in another way", is_second_choice=cannot_build)


def _other_version(step: Step, tool: Tool) -> Miss:
    from ..store.record import title_of

    return Miss(Reason.TOOLCHAIN, f"{title_of(tool.name)} {step['version']} became {tool.version}")


def _too_new_for_driver(step: Step) -> str | None:
    """Why the driver cannot load the step's result, or None. A driver loads cubins up to its own major CUDA release."""
    driver = driver_release()
    if driver is not None and release_of(step["version"])[0] > driver[0]:
        from ..store.record import title_of

        return f"{title_of(step['tool'])} {step['version']} built it, and the driver is for CUDA {driver[0]}"
    return None


def _unusable_here(step: Step, request: CompileRequest, context: Context) -> Miss | None:
    """A miss if the driver cannot load the result.

    This is for a step that is not compared with an installed compiler.
    """
    text = None if request.output in (Kind.OBJECT, Kind.FATBIN) else _too_new_for_driver(step)
    return Miss(Reason.DRIVER, text, is_second_choice=True) if text else None


def _check_tools(
    step: Step, lists: bytes, roots: Anchors, context: Context, request: CompileRequest | None, program: str | None
) -> tuple[Tool | None, Miss | None]:
    """The step's tool if it is installed, and how it differs from the one that made the step."""
    facts: Facts = step["touched"]
    toolchain = TOOLCHAIN_OF_TOOL[step["tool"]]
    host_compiler = request and request.host_compiler
    its_roots = {root: roots[root] for root in facts.get("toolkit_roots", ()) if root in roots}
    # Try the installation that this process last saw first. It is good enough if none of the step's dependencies
    # changed.
    for fresh in (False, True):
        found = installation(toolchain, context.memo, host_compiler, program, fresh=fresh)
        tool = found.tools.get(step["tool"])
        if tool is not None and request is not None and request.toolkit_dirs:
            tool = with_toolkit(tool, request.toolkit_folders())
        if tool is not None and tool.version == step["version"]:
            anchors = anchors_of(tool) | its_roots
            if not fresh and is_confirmed(facts["tools"], anchors, context.memo):
                return tool, None
            if fresh:
                return tool, check_tools_list(facts["tools"], lists, anchors, context.memo, found.places())
    return tool, None if tool is None else _other_version(step, tool)


def _other_backend(step: Step, choice: Choice) -> Miss | None:
    if choice is Choice.CXX:
        return None
    wanted, made_by = compiler_for(choice), BACKEND_OF_TOOL[step["tool"]]
    return None if wanted is made_by else Miss(Reason.BACKEND, f"backend {wanted.name} was {made_by.name}")


def check_compile(
    entry: Entry,
    step: Step,
    lists: bytes,
    request: CompileRequest,
    context: Context,
    program: str | None = None,
    folders: Folders | None = None,
    *,
    compares_tools: bool = False,
) -> Miss | None:
    """Why a stored compile cannot be used here, or None if it can.

    A frozen cache does not compare the entry with the installed tools, unless `compares_tools` is set.
    """
    if "touched" not in step:
        from . import older

        if not cannot_compile(request, context, program):
            return _other_recipe(step, cannot_build=False)
        tool = find_tool(step["tool"], context.memo, request.host_compiler, program) if compares_tools else None
        return older.check_compile(entry, step, lists, request, tool) or _other_recipe(step, cannot_build=True)
    if miss := _other_backend(step, request.choice):
        return miss
    facts: Facts = step["touched"]
    roots, spellings = folders or (request.search.anchors(), request.spellings)
    tool = None
    if compares_tools or not context.frozen:
        tool, miss = _check_tools(step, lists, roots, context, request, program)
    if miss is None and ("own" in facts or roots):
        list_digest = facts.get("own") or facts["tools"]
        miss = check_list("own" if tool else "own without times", list_digest, lists, roots, context.memo)
    if miss is None and tool is None and "system" in facts:
        miss = check_list("system", facts["system"], lists, {}, context.memo)
    if miss is not None:
        return miss
    if (tool or request.toolkit_dirs) and step.get("roots_behind_toolkit", 0) != request.roots_behind_toolkit():
        return Miss(Reason.HEADER, "the include directories are in another order")
    if step.get("recipe") != RECIPE:
        return _other_recipe(step, cannot_build=tool is None)
    if tool is None:
        return _unusable_here(step, request, context)
    if ("named" in facts or "maybe_named" in facts) and not context.frozen and not settings().any_path:
        from ..watching.paths import check_paths

        return check_paths(facts, spellings())
    return None


def _check_link(step: Step, lists: bytes, choice: Choice, context: Context, program: str | None) -> Miss | None:
    made_by = BACKEND_OF_TOOL[step["tool"]]
    if choice.is_named and choice.backend != made_by.name:
        return Miss(Reason.BACKEND, f"backend {choice.backend} was {made_by.name}")
    if step.get("recipe") != RECIPE:
        return _other_recipe(step, cannot_build=context.frozen if program else cannot_link(choice, context))
    if not (choice.is_named or made_by is NVCC or context.frozen) and find_tool(NVCC.linker, context.memo):
        return Miss(Reason.BACKEND, "nvJitLink built it, and nvlink comes first")
    tool, miss = (None, None) if context.frozen else _check_tools(step, lists, {}, context, None, program)
    if tool is None and (text := _too_new_for_driver(step)):
        return Miss(Reason.DRIVER, text, is_second_choice=cannot_link(choice, context))
    return miss


def check_links(
    steps: list[tuple[Step, bytes]], choice: Choice, context: Context, program: str | None = None
) -> Miss | None:
    """Why a stored link cannot be used here, or None if it can. `steps` are the link and the assembly of its inputs."""
    return most_serious([_check_link(step, lists, choice, context, program) for step, lists in steps])
