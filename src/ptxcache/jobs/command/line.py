"""What the launcher needs to know of a command line, whichever compiler it is for.

A compile is watched, so we need not understand an option to cache it. But an option that we do not know may name a
path, or put one into the result. Such a command's key has the whole command and its directory.
"""

from __future__ import annotations

import os

from ...base.fingerprints import memo_name
from ...base.keys import WHOLE_COMMAND
from ...binary.kinds import Kind
from ...request.choice import Choice
from ...request.compile import has_prefix_map
from ...request.options import Flags

# gcc's options of the families below name no path, unless they start with one of these.
_WITH_PATHS = (
    *("-Wp,", "-Wa,", "-gsplit", "-fprofile", "-fauto-profile", "-fbranch-prob", "-fplugin", "-fdump", "-fstack-usage"),
    *("-fcallgraph", "-fopt-info", "-fsave", "-fmodule", "-fdeps", "-fpch", "-fprepro", "-fdirectives", "-fcompare"),
    *("-frecord", "-fverbose", "-fdiagnostics-format", "-fdiagnostics-add", "-fdiagnostics-set"),
)
_FAMILIES = ("-W", "-O", "-g", "-m", "-f", "-std=", "--std=", "--param=", "-pedantic")
_OTHERS_WITHOUT_PATHS = ("-w", "-pthread", "-pipe", "-rdynamic", "-shared", "-ansi", "-Wa,--noexecstack")
# These report on the compile itself, append to a file, or make no output. A hit could not repeat them.
_NEVER_CACHED = ("-ftime-report", "-fmem-report", "-time", "-fsyntax-only", "-fmodule-mapper", "-fopt-info", "-Q")
# Where CMake, Meson, Autoconf and setup scripts put the sources with which they try a compiler.
_CHECK_FOLDERS = ("/CMakeFiles/CMakeScratch/", "/CMakeFiles/CMakeTmp/", "/CMakeFiles/cmTC_", "/meson-private/")
# The program beside nvcc that resolves -arch=native.
DEVICE_QUERY = "__nvcc_device_query"
# The reason for a command that is no compile, such as a version query or a link. `ptxcache run --stats` omits these.
NOT_A_COMPILE = "not-a-compile"


class Unsupported(Exception):
    """The command goes to the real compiler untouched.

    The arguments are the reason that is counted, and the option at fault if there is one.
    """


def is_a_configure_check(arguments: list[str]) -> bool:
    """Whether a build system is testing the compiler.

    It takes a failure as the test's answer, so a frozen miss must not fail.
    """
    for path in (os.path.abspath(word) for word in arguments if not word.startswith("-")):
        stem, suffix = os.path.splitext(os.path.basename(path))
        is_temporary = stem.startswith("tmp") and len(stem) == len("tmp12345678")
        if (stem in ("conftest", "flagcheck") or is_temporary) and suffix in (".c", ".cpp", ".cc", ".cu"):
            return True
        if any(folder in path for folder in _CHECK_FOLDERS) or ("/CMakeFiles/" in path and "/CompilerId" in path):
            return True
    return False


def names_no_path(option: str) -> bool:
    """Whether one of gcc's options means the same in any directory, and for any output path."""
    if option in _OTHERS_WITHOUT_PATHS or option.startswith(
        ("-ffile-prefix-map=", "-fdebug-prefix-map=", "-fmacro-pr")
    ):
        return True
    if option.startswith("-Wp,"):
        return all(part.startswith(("-D", "-U")) for part in option.split(",")[1:])
    is_list = option.startswith("-fsanitize-") and "list" in option
    return option.startswith(_FAMILIES) and not (option.startswith(_WITH_PATHS) or "coverage" in option or is_list)


def _this_cpu() -> str:
    """A digest of all that gcc resolves `native` by."""
    with open("/proc/cpuinfo") as file:
        first_cpu = file.read(16 << 10).partition("\n\n")[0].splitlines()
    fields = ("vendor_id", "cpu family", "model", "cache size", "flags", "Features", "CPU ")
    return memo_name([line for line in first_cpu if line.startswith(fields)])[:16]


def _check_output(path: str, source: str) -> None:
    """Reject a device, a pipe or an open descriptor as the output, and the source itself."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    is_there = os.path.exists(path)
    if path == "-" or is_descriptor or (is_there and (not os.path.isfile(path) or os.path.samefile(path, source))):
        raise Unsupported("output", path)


def escaped_for_make(path: str) -> str:
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")


class CompilerCommand:
    """A command that compiles one source. Constructors raise Unsupported for any other."""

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
    is_assembled = False  # whether the assembler writes the output
    is_understood = True  # whether we know what each option does with paths
    asks_for_gpu = False  # whether it has -arch=native

    def _take_host_option(self, option: str) -> list[str]:
        """The words that one of gcc's options adds to the key, beyond itself."""
        if option.startswith(_NEVER_CACHED):
            raise Unsupported("option", option)
        self.is_understood &= names_no_path(option)
        return [f"(cpu)={_this_cpu()}"] if option.startswith("-m") and "=native" in option else []

    def _take_files(self, values: dict[str, str | None], default_output: str, default_target: str) -> None:
        """Set the output and dependency-file attributes. `values` has the command's -o and -M options."""
        self.output = values.get("-o") or default_output
        _check_output(self.output, self.source)
        self.depfile = None
        if values.keys() & {"-MD", "-MMD"}:
            self.depfile = values.get("-MF") or os.path.splitext(self.output)[0] + ".d"
            _check_output(self.depfile, self.source)
        elif values.keys() & {"-MF", "-MT", "-MP"}:
            self.is_understood = False
        # gcc warns of an include directory that is a file, and if it is asked to, of one that is missing.
        wants_all = any("missing-include-dirs" in option for option in self.options)
        for folder in (*self.flags.include_dirs, *self.flags.system_dirs):
            if not os.path.isdir(folder) and (wants_all or os.path.exists(folder)):
                raise Unsupported("bad-option", folder)
        self.dep_target = values.get("-MT") or default_target
        self.lists_system_headers = "-MMD" not in values
        self.phony_targets = "-MP" in values

    @property
    def about_depfile(self) -> str:
        """The name of the entry's output that says how its dependency file spells the folders."""
        return "about -MD" if self.lists_system_headers else "about -MMD"

    def preprocessing_arguments(self, depfile: str) -> list[str]:
        """The command's arguments, changed to run only the preprocessor, and to write no file but `depfile`."""
        raise NotImplementedError

    def stem(self) -> str:
        return os.path.splitext(os.path.basename(self.source))[0]

    def keyed_options(self, source: bytes) -> tuple[str, ...]:
        """`options`, in a form that does not depend on where the checkout is, if we understand them all."""
        if not self.is_understood:
            return *self.options, f"{WHOLE_COMMAND}={memo_name(os.getcwd(), os.environ.get('PWD'), self.arguments)}"
        if not has_prefix_map(self.options):
            return self.options
        from ...request.spelled_paths import with_prefixes_applied

        flags = self.flags
        paths = [shells_directory(), self.source, *flags.pre_includes, *flags.include_dirs, *flags.system_dirs]
        return with_prefixes_applied(self.options, paths, flags.system_dirs, source)


def shells_directory() -> str:
    """The working directory, through the symbolic links by which the shell reached it."""
    path = os.environ.get("PWD", "")
    return path if path and os.path.realpath(path) == os.getcwd() else os.getcwd()
