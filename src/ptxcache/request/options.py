"""Compiler options in any of nvcc's or NVRTC's spellings, reduced to one, with the paths lifted out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from ..base.config import Settings
from .arch import parse_arch

Options = str | Iterable[str]


def _table(text: str) -> dict[str, str]:
    """Each spelling's short form, from rows of `short long...`."""
    rows = [row.split() for row in text.split(",")]
    return {dashes + name: "-" + row[0] for row in rows for name in row for dashes in ("-", "--")}


TAKES_VALUE = _table(
    "D define-macro, U undefine-macro, I include-path, isystem system-include, include pre-include,"
    "L library-path, l library, O optimize, o output-file, odir output-directory, ccbin compiler-bindir,"
    "arch gpu-architecture, code gpu-code, gencode generate-code, rdc relocatable-device-code, std, x,"
    "Xcompiler compiler-options, Xptxas ptxas-options, Xnvlink nvlink-options, Xlinker linker-options,"
    "Xcudafe, Xcicc, Xfatbin, Xnvvm, maxrregcount, ftz, prec-div, prec-sqrt, fmad, dopt, Ofc Ofast-compile,"
    "Werror, diag-error, diag-suppress, diag-warn, default-stream, m machine, t threads, split-compile,"
    "optf options-file, keep-dir, cudart, cudadevrt, frandom-seed, fdevice-time-trace, pch-dir, time,"
    "MF dependency-output, MT dependency-target-name, ftemplate-depth, ftemplate-backtrace-limit,"
    "opt-info optimization-info, e entries, jtd jump-table-density, compress-mode, create-pch, use-pch,"
    "brief-diag brief-diagnostics, static-global-template-stub, device-entity-has-hidden-visibility,"
    "device-stack-protector, ldir libdevice-directory"
)
SWITCHES = _table(
    "G device-debug, g debug, lineinfo generate-line-info, w disable-warnings, use_fast_math, restrict,"
    "dlto dlink-time-opt lto, dc device-c, dw device-w, c compile, ptx, cubin, fatbin, ltoir, E preprocess,"
    "M generate-dependencies, MM generate-nonsystem-dependencies, MD generate-dependencies-with-compile,"
    "MMD generate-nonsystem-dependencies-with-compile, MP generate-dependency-targets, keep save-temps,"
    "expt-relaxed-constexpr, extended-lambda expt-extended-lambda, extra-device-vectorization, m64, pch,"
    "ewp extensible-whole-program, res-usage resource-usage, src-in-ptx source-in-ptx, shared, dryrun,"
    "default-device device-as-default-execution-space, device-int128, Wno-deprecated-gpu-targets,"
    "Wno-deprecated-declarations, allow-unsupported-compiler, forward-unknown-to-host-compiler,"
    "forward-unknown-to-host-linker, forward-unknown-opts, no-cache, Wreorder, noeh no-exceptions,"
    "err-no display-error-number, no-err-no no-display-error-number, no-compress, keep-device-functions"
)
_GLUED = ("-isystem", "-D", "-U", "-I", "-L", "-O", "-l")
# Options that cannot change what ptxcache returns.
_IGNORED = {"-c", "-ptx", "-cubin", "-fatbin", "-ltoir", "-keep", "-keep-dir", "-m", "-m64", "-t"}
_IGNORED |= {"-pch", "-pch-dir", "-create-pch", "-use-pch", "-no-cache"}
_REFUSED = {"-o", "-odir", "-E", "-M", "-MM", "-MD", "-MMD", "-MF", "-MT", "-MP", "-dryrun", "-time"}
_REFUSED |= {"-fdevice-time-trace"}
_MAX_NESTING = 15  # of options files; nvcc's own limit


def split(options: Options, what: str = "options") -> tuple[str, ...]:
    """One string is split as a shell would; the items of a list stay whole."""
    if not options and isinstance(options, (str, tuple, list)):
        return ()
    if isinstance(options, str):
        import shlex

        try:
            return tuple(shlex.split(options.replace("\\", "\\\\") if os.name == "nt" else options))
        except ValueError as error:
            raise ValueError(f"{what} {options!r} cannot be split: {error}") from None
    if isinstance(options, (bytes, set, frozenset, dict)) or not isinstance(options, Iterable):
        raise TypeError(f"{what} must be a list of strings or one string, not {type(options).__name__}")
    words = tuple(options)
    for word in words:
        if not isinstance(word, str):
            raise TypeError(f"{what} must be strings, not {word!r}")
    return words


def tokens(words: Iterable[str], base: str = "", depth: int = 0) -> Iterator[tuple[str, str | None]]:
    """Each option as (short name, value), with options files read in. An unknown word comes as it is.

    The path of an options file is relative to `base`.
    """
    rest = iter(words)
    for word in rest:
        if "\0" in word:
            raise ValueError(f"option {word!r} has a NUL character")
        word = word.strip()
        head, spaced = word.split(" ", 1)[0], word.partition(" ")[2].strip()
        named, _, assigned = word.partition("=")
        value: str | None
        if word in SWITCHES:
            name, value = SWITCHES[word], None
        elif word in TAKES_VALUE:
            name, value = TAKES_VALUE[word], next(rest, None)
            if value is None:
                raise ValueError(f"option {word} needs a value")
            if "\0" in value:
                raise ValueError(f"option {word} has a NUL character")
        elif named in TAKES_VALUE:
            name, value = TAKES_VALUE[named], assigned
        elif head in TAKES_VALUE:
            name, value = TAKES_VALUE[head], spaced
        elif glued := next((prefix for prefix in _GLUED if word.startswith(prefix)), None):
            name, value = glued, word[len(glued) :]
        else:
            name, value = word, None
        if name == "-optf" and value is not None:
            yield from _options_files(value, base, depth)
        elif name:
            yield name, value


def _options_files(paths: str, base: str, depth: int) -> Iterator[tuple[str, str | None]]:
    from .source import read_source

    for path in paths.split(","):
        if depth >= _MAX_NESTING:
            raise ValueError(f"options file {path} includes itself")
        try:
            text = read_source(os.path.join(base, path)).decode()
        except OSError as error:
            raise ValueError(f"cannot read options file {path}: {error.strerror}") from None
        yield from tokens(split(text, path), base, depth + 1)


def spell(name: str, value: str | None) -> str:
    if value is None:
        return name
    return name + value if name in ("-D", "-U", "-O") else f"{name}={value}"


def _macros(value: str) -> list[str]:
    """`A=1,B` is two macros, as for nvcc. `T=pair<int,int>` and `L=a\\,b` are one each."""
    parts = value.replace("\\,", "\0").split(",")
    if not all(part.partition("=")[0].isidentifier() for part in parts):
        parts = [",".join(parts)]
    return [part.replace("\0", ",") for part in parts]


def _paths(value: str) -> list[str]:
    if len(value) > 1 and value[0] == value[-1] == '"':  # nvcc hands paths to a shell
        value = value[1:-1]
    return [value] if "," not in value or os.path.exists(value) else list(filter(None, value.split(",")))


class Flags:
    """Parsed options. Only `options` goes into a key; paths here may still be relative."""

    def __init__(self, words: Iterable[str]) -> None:
        self.include_dirs: list[str] = []
        self.system_dirs: list[str] = []
        self.pre_includes: list[str] = []
        self.library_dirs: list[str] = []
        self.libraries: list[str] = []
        self.host_compiler: str | None = None
        self.arch: str | None = None
        self.relocatable: bool | None = None
        self.lto = False
        self.codes: list[str] = []  # -gencode and -code options that name several targets, as only a fatbin can hold
        self._kept: list[str] = []
        for name, value in tokens(words):
            self._take(name, value)
        self._reduce_codes()
        self.options = tuple(self._kept)

    def _take(self, name: str, value: str | None) -> None:
        lists = {
            "-I": self.include_dirs,
            "-isystem": self.system_dirs,
            "-include": self.pre_includes,
            "-L": self.library_dirs,
            "-l": self.libraries,
        }
        if name in _REFUSED:
            raise ValueError(f"option {name} cannot be used: ptxcache chooses the compiler's outputs")
        if name in _IGNORED or (name, value) == ("-x", "cu"):
            return
        if value is None:
            if name in ("-dc", "-dw"):
                self.relocatable = name == "-dc"
            elif name == "-dlto":
                self.lto = True
            else:
                self._kept.append(name)
        elif name in lists:
            lists[name] += _paths(value)
        elif name in ("-D", "-U"):
            if not value or "\n" in value:
                raise ValueError(f"option {name} needs a macro on one line, not {value!r}")
            self._kept += [name + macro for macro in _macros(value)]
        elif name == "-ccbin":
            self.host_compiler = value
        elif name == "-rdc":
            if value not in ("true", "false"):
                raise ValueError(f"option -rdc must be true or false, not {value!r}")
            self.relocatable = value == "true"
        elif name == "-arch" and value not in ("all", "all-major"):
            self.arch = None if value == "native" else parse_arch(value, "option -arch")
        elif name in ("-gencode", "-code", "-arch"):
            self.codes.append(spell(name, value))
        elif name == "-Xcompiler":
            self._take_host(split(value.replace("\\,", "\0").replace(",", " "), "option -Xcompiler"))
        elif name == "-Xptxas":
            self._kept += [spell(name, part) for part in value.replace(",", " ").split()]
        else:
            self._kept.append(spell(name, value))

    def _take_host(self, words: Iterable[str]) -> None:
        rest = (word.replace("\0", ",") for word in words)
        for word in rest:
            name = next((n for n in ("-isystem", "-include", "-I", "-D", "-U") if word.startswith(n)), None)
            if name is None:
                self._kept.append(spell("-Xcompiler", word.replace(",", "\\,")))
            else:
                value = word[len(name) :] or next(rest, "")
                self._take(name, value.replace(",", "\\,") if name in ("-D", "-U") else value)

    def _reduce_codes(self) -> None:
        """`-gencode arch=compute_90,code=[sm_90,compute_90]` and `-code sm_90` just name a target."""
        named = [
            word for code in self.codes for word in "".join(c if c.isalnum() or c == "_" else " " for c in code).split()
        ]
        real = {parse_arch(word, "option -gencode") for word in named if word.startswith("sm_")}
        archs = real or {parse_arch(word, "option -gencode") for word in named if word.startswith(("compute_", "lto_"))}
        if len(archs) == 1:
            self.arch, self.codes = archs.pop(), []


def environment_words(empty_entry: str = "") -> tuple[list[str], list[str]]:
    """The options that the environment puts before and after a command line's own.

    gcc takes an empty entry in a search path for the working directory; `empty_entry` is what we take it for.
    """
    get = os.environ.get
    before = ["-ccbin", os.environ["NVCC_CCBIN"]] if get("NVCC_CCBIN") else []
    before += split(get("NVCC_PREPEND_FLAGS", ""), "NVCC_PREPEND_FLAGS")
    after = list(split(get("NVCC_APPEND_FLAGS", ""), "NVCC_APPEND_FLAGS"))
    for variable, option in (("CPATH", "-I"), ("CPLUS_INCLUDE_PATH", "-isystem")):
        for directory in os.environ[variable].split(os.pathsep) if get(variable) else ():
            after += [option, directory or empty_entry] if directory or empty_entry else []
    return before, after


def parse(options: Options, settings: Settings) -> Flags:
    """The flags of a compile: the caller's, and what the environment adds for nvcc."""
    words = options if options == () else split(options)
    flags: Flags | None = settings.derived.get(words)
    if flags is None:
        before, after = environment_words()
        everything = [*before, *words, *after]
        flags = Flags(everything)
        reads_files = any("optf" in word or "options-file" in word for word in everything)
        if not reads_files and len(settings.derived) < 4096:
            settings.derived[words] = flags
    return flags
