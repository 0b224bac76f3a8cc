"""What the launcher needs to know of a command line, whichever compiler it is for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from ...binary.kinds import Kind
from ...request.choice import Choice
from ...request.options import Flags

_PREFIX_MAP = re.compile(r"((?:-Xcompiler=)?-f(?:file|debug|macro)-prefix-map=)(.+)=([^=]*)")
# gcc's options that read no file, write none, and do not depend on this CPU.
_SAFE_FOR_HOST = re.compile(
    r"-W(?![pa],)[\w=+,./-]*|-Wp,-[DU]\w+(=\w+)?|-w|-O\w*|-g(?!split)[\w-]*|-std=[\w+]+|-m(?!.*native)[\w=.,-]+"
    r"|-pthread|-pipe|-pedantic[\w-]*|-rdynamic|-shared|-ansi"
    r"|-f(?!profile|auto-profile|branch-prob|plugin|dump|.*coverage|stack-usage|callgraph|opt-info|time|save|module|deps"
    r"|syntax|pch|prepro|directives|compare|record|sanitize-.*list|diagnostics-(format|add|set))[\w=,+-]+"
    r"|-f(file|debug|macro)-prefix-map=.+"
)
# Where CMake, Meson, Autoconf and setup scripts put the sources with which they try a compiler.
_CONFIGURE_CHECK = re.compile(
    r"/(CMakeFiles/(CMakeScratch|CMakeTmp|[\d.]+/CompilerId\w+|cmTC_\w+\.dir)|meson-private)/"
    r"|/(conftest|flagcheck|tmp\w{8})\.(cpp|cc|cu)$"
)
# The reason for a command that is no compile, such as a version query or a link. `ptxcache run --stats` omits these.
NOT_A_COMPILE = "not-a-compile"


class Unsupported(Exception):
    """The command goes to the real compiler untouched. The one argument is the reason that is counted."""


def is_a_configure_check(arguments: list[str]) -> bool:
    """Whether a build system is testing the compiler.

    It takes a failure as the test's answer, so a frozen miss must not fail.
    """
    return any(_CONFIGURE_CHECK.search(os.path.abspath(word)) for word in arguments if not word.startswith("-"))


def is_safe_for_host(option: str) -> bool:
    return bool(_SAFE_FOR_HOST.fullmatch(option))


def _check_output(path: str, source: str) -> None:
    """Reject a device, a pipe or an open descriptor as the output, and the source itself."""
    if os.path.exists(path) and os.path.samefile(path, source):
        raise Unsupported("output")
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    if path == "-" or is_descriptor or (os.path.exists(path) and not os.path.isfile(path)):
        raise Unsupported("output")


def escaped_for_make(path: str) -> str:
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")


class CompilerCommand:
    """A command that compiles one source, and that we fully understand.

    Constructors raise Unsupported for any other.
    """

    choice: Choice
    kind: Kind
    source: str
    output: str
    arch: str
    flags: Flags  # the include paths and other paths in the command
    options: tuple[str, ...]  # the other options that affect the result
    arguments: list[str]  # the caller's arguments, unchanged
    options_files: list[str]
    depfile: str | None
    dep_target: str
    lists_system_headers: bool
    phony_targets: bool

    def _take_files(self, values: dict[str, str | None], default_output: str, default_target: str) -> None:
        """Set the output and dependency-file attributes. `values` has the command's -o and -M options."""
        self.output = values.get("-o") or default_output
        _check_output(self.output, self.source)
        self.depfile = None
        if values.keys() & {"-MD", "-MMD"}:
            self.depfile = values.get("-MF") or os.path.splitext(self.output)[0] + ".d"
            _check_output(self.depfile, self.source)
        elif values.keys() & {"-MF", "-MT", "-MP"}:
            raise Unsupported("option")
        # gcc warns of an include directory that is a file, and if it is asked to, of one that is missing.
        wants_all = any("missing-include-dirs" in option for option in self.options)
        for folder in (*self.flags.include_dirs, *self.flags.system_dirs):
            if not os.path.isdir(folder) and (wants_all or os.path.exists(folder)):
                raise Unsupported("bad-option")
        self.dep_target = values.get("-MT") or default_target
        self.lists_system_headers = "-MMD" not in values
        self.phony_targets = "-MP" in values

    def stem(self) -> str:
        return os.path.splitext(os.path.basename(self.source))[0]

    def portable_options(self) -> tuple[str, ...]:
        """`options`, with each -ffile-prefix-map rewritten so that the key does not depend on where the checkout is.

        The old prefix is replaced by a list of what remains of each of the command's paths after that prefix.
        """
        flags = self.flags
        paths = [os.getcwd(), self.source, *flags.pre_includes, *flags.include_dirs, *flags.system_dirs]
        return tuple(_with_prefix_applied(option, paths) for option in self.options)


def _with_prefix_applied(option: str, paths: Iterable[str]) -> str:
    match = _PREFIX_MAP.fullmatch(option)
    if match is None:
        return option
    name, old, new = match.groups()
    rests = [path.removeprefix(old) if path.startswith(old) else None for path in paths]
    return option if set(rests) == {None} else f"{name}{rests}={new}"
