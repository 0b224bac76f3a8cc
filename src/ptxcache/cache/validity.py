"""Whether one step of an entry, a compile or a link, is what this machine would make."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..base.fingerprints import content_digest, file_digest
from ..base.miss import Miss, Reason
from ..binary.kinds import Kind
from ..headers.toolkit import check_toolkit
from ..request.arch import number
from ..request.choice import Choice
from ..request.compile import CompileRequest
from ..request.link import find_library
from ..toolchain.discovery import find_tool, has_compiler, installed_linkers, is_too_new_for_driver, with_toolkit
from ..toolchain.driver import driver_release
from ..toolchain.registry import BACKEND_OF_TOOL, NVCC, NVRTC, title_of
from ..toolchain.tools import RECIPE, Severity, Tool, release_of
from .job import Context

if TYPE_CHECKING:
    from ..store.record import Step


def cannot_compile(request: CompileRequest, context: Context, program: str | None = None) -> bool:
    return context.frozen or not has_compiler(request.choice, context.memo, request.host_compiler, program)


def cannot_link(choice: Choice, context: Context) -> bool:
    return context.frozen or not installed_linkers(choice, context.memo)


def _other_backend(step: Step, choice: Choice) -> Miss | None:
    made_by = BACKEND_OF_TOOL[step["tool"]].name
    if choice.is_named and choice.backend != made_by:
        return Miss(Reason.BACKEND, f"backend {choice.backend} was {made_by}")
    return None


def _other_version(step: Step, tool: Tool | None) -> Miss | None:
    if tool is not None and tool.version != step["version"]:
        return Miss(Reason.TOOLCHAIN, f"{title_of(tool.name)} {step['version']} became {tool.version}")
    return None


def _other_recipe(step: Step, tool: Tool | None, cannot_build: bool) -> Miss:
    recipe = step.get("recipe", 1)
    if recipe == 1:
        text = "ptxcache 0.1.0 built it, and could build other code than nvcc does"
    else:
        text = f"{'a later' if recipe > RECIPE else 'an earlier'} release of ptxcache built it, in another way"
    # What nvcc built may be beyond any other compiler.
    irreplaceable = tool is None and BACKEND_OF_TOOL[step["tool"]] is NVCC
    return Miss(Reason.RECIPE, text, tolerable=cannot_build or irreplaceable)


def _too_new_for_driver(step: Step) -> str | None:
    """A driver loads cubins from any CUDA of its own major release, or of an older one."""
    driver = driver_release()
    if driver is not None and release_of(step["version"])[0] > driver[0]:
        return f"{title_of(step['tool'])} {step['version']} built it, and the driver is for CUDA {driver[0]}"
    return None


def _would_not_be_chosen(
    step: Step, choice: Choice, arch: str, first_choice: Tool | None, context: Context
) -> Miss | None:
    """For a step of NVRTC's or nvJitLink's, where the caller named no backend. `first_choice` is nvcc or nvlink."""
    for severity, text in step.get("differences", ()):
        if severity == Severity.LAYOUT:
            return Miss(Reason.BACKEND, f"it was built with another data layout than nvcc's: {text}")

    text = f"{title_of(step['tool'])} built it, and nvcc comes first"
    if first_choice is None:
        return Miss(Reason.BACKEND, text, tolerable=True)
    may_fall_back = choice is Choice.AUTO or step["tool"] == NVRTC.linker
    if may_fall_back and step.get("refused_by") == first_choice.version:
        return None
    is_usable = number(arch) in first_choice.targets and not is_too_new_for_driver(first_choice, context.memo)
    return Miss(Reason.BACKEND, text, tolerable=not is_usable)


def _unusable_here(step: Step, request: CompileRequest, context: Context) -> Miss | None:
    """For a step whose compiler is not here: whether the driver can load it, and the linkers can link it."""
    if request.output in (Kind.OBJECT, Kind.FATBIN):
        return None
    if text := _too_new_for_driver(step):
        return Miss(Reason.DRIVER, text, tolerable=cannot_compile(request, context))
    if request.relocatable and not cannot_compile(request, context):
        linkers = [tool.release[:2] for tool in installed_linkers(request.choice, context.memo)]
        if linkers and release_of(step["version"])[:2] > max(linkers):
            return Miss(Reason.TOOLCHAIN, f"{title_of(step['tool'])} {step['version']} is newer than the linker")
    return None


def _check_users_headers(
    step: Step, toolkit: bytes, request: CompileRequest, has_tool: bool, context: Context
) -> Miss | None:
    from ..headers.check import check_user_headers

    names_toolkit = has_tool or request.toolkit_dirs  # a machine with no toolkit has none to name
    is_reordered = step.get("roots_behind_toolkit", 0) != request.roots_behind_toolkit()
    if names_toolkit and is_reordered and step.get("recipe") == RECIPE:
        return Miss(Reason.HEADER, "the include directories are in another order")
    if not request.choice.verbatim:
        return check_user_headers(step["reads"], toolkit, request.search, context.memo, has_tool)

    from ..headers.installed import check_frameworks_headers

    return check_frameworks_headers(step["reads"], toolkit, request.search, context.memo, has_tool)


def _check_headers(
    step: Step, toolkit: bytes, request: CompileRequest, tool: Tool | None, context: Context
) -> Miss | None:
    facts = step["reads"]
    if "spelled" in facts and facts["spelled"] != content_digest(request.source):
        return Miss(Reason.SOURCE, "it names another directory, and computes with __FILE__")
    has_users_headers = request.search.roots or "files" in facts or "exists" in facts
    if has_users_headers and (miss := _check_users_headers(step, toolkit, request, tool is not None, context)):
        return miss
    if tool is None:
        return None
    if request.toolkit_dirs:
        tool = with_toolkit(tool, request.toolkit_folders())
    return check_toolkit(facts, toolkit, tool.include_roots, context.memo)


def worst(misses: list[Miss | None]) -> Miss | None:
    """The first miss that rules the candidate out; failing that, the first that is tolerable."""
    found = [miss for miss in misses if miss is not None]
    return min(found, key=lambda miss: miss.tolerable) if found else None


def check_compile(
    step: Step, toolkit: bytes, request: CompileRequest, context: Context, program: str | None = None
) -> Miss | None:
    if miss := _other_backend(step, request.choice):
        return miss
    tool = None if context.frozen else find_tool(step["tool"], context.memo, request.host_compiler, program)
    if miss := _other_version(step, tool):
        return miss
    if step["reads"] and (miss := _check_headers(step, toolkit, request, tool, context)):
        return miss
    doubts: list[Miss | None] = []
    if step.get("recipe") != RECIPE:
        doubts.append(_other_recipe(step, tool, tool is None and cannot_compile(request, context)))
    if not request.choice.is_named and step["tool"] != NVCC.compiler:
        nvcc = None if context.frozen else find_tool(NVCC.compiler, context.memo, request.host_compiler, program)
        doubts.append(_would_not_be_chosen(step, request.choice, request.arch, nvcc, context))
    if tool is None:
        doubts.append(_unusable_here(step, request, context))
    return worst(doubts) if doubts else None


def check_cxx(step: Step, toolkit: bytes, request: CompileRequest, tool: Tool, context: Context) -> Miss | None:
    """A host object has to fit the C++ library that is here, so its compiler is compared even when frozen."""
    miss = _other_version(step, tool) or _check_headers(step, toolkit, request, tool, context)
    if miss is None and step.get("recipe") != RECIPE:
        return _other_recipe(step, tool, context.frozen)
    return miss


def check_link(step: Step, choice: Choice, arch: str, context: Context, program: str | None = None) -> Miss | None:
    if miss := _other_backend(step, choice):
        return miss
    tool = None if context.frozen else find_tool(step["tool"], context.memo, program=program)
    if miss := _other_version(step, tool):
        return miss
    for name, recorded in step["libraries"].items():
        path = find_library(name, tool.library_dirs) if tool else None
        if path is not None and file_digest(path) != recorded:
            return Miss(Reason.INPUT, f"library `{name}` changed")
    doubts: list[Miss | None] = []
    if step.get("recipe") != RECIPE:
        doubts.append(_other_recipe(step, tool, tool is None and cannot_link(choice, context)))
    if not choice.is_named and step["tool"] != NVCC.linker:
        nvlink = None if context.frozen else find_tool(NVCC.linker, context.memo)
        doubts.append(_would_not_be_chosen(step, choice, arch, nvlink, context))
    if tool is None and (text := _too_new_for_driver(step)):
        doubts.append(Miss(Reason.DRIVER, text, tolerable=cannot_link(choice, context)))
    return worst(doubts) if doubts else None
