"""The launcher's two ways in: `ptxcache nvcc ARGS`, and a compiler that `ptxcache run` has caught."""

from __future__ import annotations

import os

from ..api.cache import lookup_for, use_bundle
from ..base import log
from ..base.config import CATCH_NAMED, IN_OUR_COMPILE, RUN_BUNDLES, as_variable, list_in, settings
from ..base.files import remove
from ..base.programs import which
from ..cache.counters import count
from ..cache.lookup import Lookup
from ..errors import CacheMissError, ToolchainError, VerificationError
from ..jobs.command.caller import Caller
from ..jobs.command.cxx import SOURCE_SUFFIXES, CxxCommand, is_cxx
from ..jobs.command.job import CommandJob, CompilerFailed
from ..jobs.command.line import NOT_A_COMPILE, CompilerCommand, Unsupported, is_a_configure_check
from ..store.entry import Entry
from ..toolchain.nvcc import find_nvcc, named_nvcc, real_nvcc
from .process import become, exit_status, is_closed, is_unwritable, say, undo_pythons_changes, write_output

_INPUT_SUFFIXES = (".cu", ".cuh", ".c", ".ptx", ".cubin", ".fatbin", ".o", ".obj", ".a", ".so", *SOURCE_SUFFIXES)
# The compilers that the launchers above this one chose. One that comes up again is a wrapper that calls us.
_TRIED = "PTXCACHE_LAUNCHED"


def _command(compiler: str, program: str | None, arguments: list[str], lookup: Lookup) -> CompilerCommand:
    if is_a_configure_check(arguments):
        raise Unsupported(NOT_A_COMPILE)
    if compiler == "cxx":
        return CxxCommand(arguments, program or "")
    from ..jobs.command.nvcc import NvccCommand

    return NvccCommand(arguments, program, lookup.store.memo)


def _replay(job: CommandJob, entry: Entry, lookup: Lookup) -> None:
    """Do what the compiler would have done."""
    command = job.command
    outputs = entry.outputs()
    if command.depfile:
        rule = outputs.get(job.spelling_digest())
        if rule is None:
            from .depfile import dependency_rule

            rule = dependency_rule(job, entry, lookup)
        write_output(command.depfile, rule, is_an_object=False)
    if not command.is_understood:
        from ..jobs.command.side_outputs import places

        for path, data in places(command, outputs):
            write_output(path, data, is_an_object=False)
            if path.endswith(".gcno"):  # a compile makes the earlier counts void
                remove(path.removesuffix(".gcno") + ".gcda")
    write_output(command.output, entry.data, is_an_object=command.is_assembled)
    job.caller.on_taken()
    say(job.with_paths(entry.record["parts"][0]["stdout"], entry), job.with_paths(entry.record["log"], entry))


def _fetch(job: CommandJob, lookup: Lookup) -> tuple[Entry, bool]:
    answer = lookup.ask(job)
    if answer.entry is not None:
        return answer.finish()
    from ..jobs.command.second_chance import SecondChance

    second_chance = SecondChance(job, lookup)
    if entry := second_chance.find():
        answer.take_as_hit(entry)
    entry, hit = answer.complete()
    if not hit and entry.not_stored is None:
        second_chance.remember(entry)
    return entry, hit


def _cached(job: CommandJob, lookup: Lookup) -> int:
    # What is called nvcc can be answered even where it cannot run. Any other program has to show what it is.
    is_called_nvcc = os.path.basename(job.program or "nvcc").removesuffix(".exe") == "nvcc"
    if not is_called_nvcc and job.tool(lookup.context) is None:
        raise Unsupported("unknown-compiler")
    try:
        entry, hit = _fetch(job, lookup)
    except Exception as error:
        if job.status is None:
            raise
        if not isinstance(error, CompilerFailed):  # the compiler has done its work all the same
            log.trace(f"not stored: {job.request.name}: {error}")
        return exit_status(job.status)
    if hit:
        _replay(job, entry, lookup)
    return 0


def _try_cache(
    compiler: str, program: str | None, arguments: list[str], caller: Caller, *, may_compile: bool
) -> int | None:
    """The exit status, or None if the real compiler must take the command. `may_compile` is about a frozen miss."""
    lookup = lookup_for(None, settings())
    if not lookup.store.keeps_entries or IN_OUR_COMPILE in os.environ or is_unwritable(1) or is_unwritable(2):
        return None
    if is_closed(0):  # so that none of our files gets that number; the compiler does not inherit this one
        os.open(os.devnull, os.O_RDONLY)
    for place in list_in(os.environ.get(RUN_BUNDLES)):
        use_bundle(place)
    try:
        job = CommandJob(_command(compiler, program, arguments, lookup), program, caller)
        job.always_compares_tools = may_compile
        return _cached(job, lookup)
    except Unsupported as why:
        from ..cache.history import remember_not_cached

        reason, *at_fault = why.args
        if reason == NOT_A_COMPILE:  # it would only crowd `ptxcache explain`
            count(lookup.store, f"uncached:{compiler}-{reason} 1", settings())
        else:
            command = " ".join([os.path.basename(program or compiler), *arguments])
            text = f"passed to the compiler untouched ({': '.join([reason, *at_fault])})"
            remember_not_cached(lookup.store, command, f"{compiler}-{reason}", text)
    except CacheMissError as error:
        if not may_compile:
            raise
        log.warn(f"compiling although the cache is frozen: {error}")
    except (OSError, CompilerFailed) as error:  # the compiler will say it in its own words, if it meets it too
        log.trace(f"the launcher steps aside: {error}")
    return None


def _names_a_compiler(word: str) -> bool:
    if word.startswith(("-", "@")) or word.endswith(_INPUT_SUFFIXES):
        return False
    return os.path.basename(word).removesuffix(".exe") == "nvcc" or which(word) is not None


def _next_nvcc(tried: list[str]) -> str:
    candidates = (which(os.path.join(folder or os.curdir, "nvcc")) for folder in os.get_exec_path())
    others = [real_nvcc(path) for path in candidates if path]
    found = next((path for path in [*others, find_nvcc(on_path=False)] if path and path not in tried), None)
    if found is None:
        raise ToolchainError(f"{tried[-1]} only leads back to ptxcache, and there is no other nvcc")
    return found


def launch(arguments: list[str]) -> int:
    """The first argument can be the compiler to use, as CMake gives it to a launcher."""
    undo_pythons_changes()
    program = find_nvcc()
    if arguments and _names_a_compiler(arguments[0]):
        program = named_nvcc(arguments[0])
        arguments = arguments[1:]
    tried = list_in(os.environ.get(_TRIED))
    if program in tried and os.path.basename(program) == "nvcc":
        program = _next_nvcc(tried)
    os.environ[_TRIED] = as_variable([*tried, program or ""])
    if settings().recordings and not tried:
        log.warn("`ptxcache nvcc` is not recorded; to warm it, run the build and then `ptxcache export`")
    status = _try_cache(
        "cxx" if program and is_cxx(program) else "nvcc", program, arguments, Caller(), may_compile=False
    )
    if status is not None:
        return status
    if program is None or not os.path.exists(program):
        raise ToolchainError("this command needs the real nvcc, which is not on PATH or under CUDA_HOME")
    become(program, arguments)


def launch_caught(compiler: str, program: str, arguments: list[str], caller: Caller) -> int | None:
    """For a command that the native hook has caught. None if the real compiler must take it."""
    undo_pythons_changes()
    program = os.path.abspath(program)
    if real_nvcc(program) != program:  # it leads to the launcher by itself
        return None
    may_compile = compiler not in os.environ.get(CATCH_NAMED, "").split()
    try:
        return _try_cache(compiler, program, arguments, caller, may_compile=may_compile)
    except (CacheMissError, VerificationError) as error:
        caller.on_taken()
        log.warn(f"error: {error}")
        return 1
