"""Parses compiler options in any of nvcc's or NVRTC's spellings into one canonical form, with the paths set apart."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ..base.config import Settings
from ..base.text import as_text, read_source
from ..binary.kinds import Kind
from .arch import number, parse_arch, suffix

Options = str | Iterable[str]
# An option's short name and its value. An unknown word is its own name, with no value.
Token = tuple[str, str | None]

_MAX_NESTING = 15  # of options files; nvcc's own limit
_RESPONSE_FILE = "-Xcompiler=@"
# Variables that have no equivalent option. See `-environment` in the option table.
_PASSED_ON = ("CUDAFE_FLAGS", "NVVM_FLAGS", "NV_NVVM_VERSION", "GCC_EXEC_PREFIX", "COMPILER_PATH")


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


def tokens(words: Iterable[str], base: str = "", files: list[str] | None = None, depth: int = 0) -> Iterator[Token]:
    """The options in `words`, with options files expanded.

    The paths of options files are relative to `base`, and are appended to `files`.
    """
    rest = iter(words)
    for word in rest:
        from .option_table import parse_word  # here, so that a call with no options never loads the table

        word = word.strip()
        option, value = parse_word(word)
        if option is not None and option.takes_value and value is None:
            value = next(rest, None)
            if value is None:
                raise ValueError(f"option {word} needs a value")
        if "\0" in word or "\0" in (value or ""):
            raise ValueError(f"option {word!r} has a NUL character")
        if option is None:
            if word:
                yield word, None
        elif option.name == "-optf":
            yield from _options_files(value or "", base, [] if files is None else files, depth)
        else:
            yield option.name, value


def words_of(found: Iterable[Token]) -> list[str]:
    """Words that `tokens` reads back as `found`."""
    return [word for token in found for word in token if word is not None]


def _words_in_file(text: str) -> list[str]:
    """Split an options file as nvcc does.

    nvcc splits at spaces outside double quotes, and then removes a second level of quotes. Single quotes are ordinary
    characters.
    """
    words = re.findall(r'(?s)(?:[^\s"\\]|\\.|"(?:[^"\\]|\\.)*+"?)++', text)
    unescaped = [re.sub(r'(?s)\\(.)|"', r"\1", word) for word in words]
    return [re.sub(r'(?s)(\\.)|"', r"\1", word) for word in unescaped]


def _options_files(paths: str, base: str, files: list[str], depth: int) -> Iterator[Token]:
    for path in paths.split(","):
        if depth >= _MAX_NESTING:
            raise ValueError(f"options file {path} includes itself")
        try:
            text = as_text(read_source(os.path.join(base, path)))
        except OSError as error:
            raise ValueError(f"cannot read options file {path}: {error.strerror}") from None
        files.append(path)
        yield from tokens(_words_in_file(text), base, files, depth + 1)


def spell(name: str, value: str | None) -> str:
    if value is None:
        return name
    return name + value if name in ("-D", "-U", "-O") else f"{name}={value}"


def _macros(value: str) -> list[str]:
    """The macros in the value of a -D, as nvcc reads it.

    A comma outside quotes separates two macros, and a backslash escapes the next character. Where nvcc
    would refuse the parts, as in `T=pair<int,int>`, the comma stays.
    """
    parts = re.findall(r'(?s)(?:[^,"\\]|\\.?|"(?:[^"\\]|\\.)*+"?)++', value)
    if not parts or not all(part.partition("=")[0].isidentifier() for part in parts):
        parts = [value]
    unescaped = [re.sub(r"(?s)\\(.)", r"\1", part) for part in parts]
    # nvcc then puts each macro in double quotes for a shell, which takes off some more backslashes.
    return [re.sub(r"\\([\\$`])", r"\1", part) for part in unescaped]


def _name_of(macro: str) -> str:
    return macro.partition("=")[0].partition("(")[0]


def as_define(macro: str) -> str:
    """The option that defines exactly `macro`, whatever commas, quotes and backslashes it has."""
    return "-D" + macro.replace("\\", "\\" * 4).replace(",", "\\,").replace('"', '\\"')


def _paths(value: str) -> list[str]:
    if len(value) > 1 and value[0] == value[-1] == '"':  # nvcc hands paths to a shell
        value = value[1:-1]
    if "," not in value or os.path.exists(value):
        return [value]
    return [path for path in value.split(",") if path]


class Flags:
    """Parsed options. Only `options` and `codes` go into a key; paths here may still be relative.

    With `literal_macros`, the value of a -D is taken as it is, as NVRTC takes it.
    """

    def __init__(self, words: Iterable[str], literal_macros: bool = False) -> None:
        self.include_dirs: list[str] = []
        self.system_dirs: list[str] = []
        self.pre_includes: list[str] = []
        self.library_dirs: list[str] = []
        self.libraries: list[str] = []
        self.host_compiler: str | None = None
        self.arch: str | None = None
        self.relocatable: bool | None = None
        self.lto = False
        self.codes: list[str] = []  # the -gencode and -code options, which only a fatbin can honour in full
        self._literal_macros = literal_macros
        self._kept: list[str] = []
        self._own_macros: dict[str, str] = {}  # for each name, the last of nvcc's own -D and -U options so far
        # nvcc puts the options of -Xcompiler ahead of its own, so these paths come first.
        self._host_paths: dict[str, list[str]] = {"-I": [], "-isystem": [], "-include": []}
        for name, value in tokens(words):
            self._take(name, value)
        self.include_dirs[:0] = self._host_paths["-I"]
        self.system_dirs[:0] = self._host_paths["-isystem"]
        self.pre_includes[:0] = self._host_paths["-include"]
        self.named_arch = self.arch  # what -arch said; `arch` also goes by -gencode and -code
        self.one_code = self._single_target()
        self.arch = self.one_code or self.arch
        self.options = tuple(self._kept)

    def _take(self, name: str, value: str | None) -> None:
        from .option_table import SPELLINGS, Use

        use = SPELLINGS[name].use if name in SPELLINGS else Use.KEEP
        if use is Use.REFUSE:
            raise ValueError(f"option {name} cannot be used: ptxcache chooses the compiler's outputs")
        if use is Use.IGNORE or (name, value) == ("-x", "cu"):
            return
        if value is not None:
            self._take_value(name, value)
        elif name in ("-dc", "-dw"):
            self.relocatable = name == "-dc"
        elif name == "-dlto":
            self.lto = True
        else:
            self._kept.append(name)

    def _take_value(self, name: str, value: str) -> None:
        path_lists = {
            "-I": self.include_dirs,
            "-isystem": self.system_dirs,
            "-include": self.pre_includes,
            "-L": self.library_dirs,
            "-l": self.libraries,
        }
        if name in path_lists:
            path_lists[name] += _paths(value)
        elif name in ("-D", "-U"):
            macros = [value] if self._literal_macros else _macros(value)
            self._own_macros |= {_name_of(macro): name + macro for macro in macros}
            self._take_macros(name, macros)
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
        elif name in ("-Xcompiler", "-includes-variable"):
            self._take_host_options(value, paths_come_first=name == "-Xcompiler")
        elif name == "-Xptxas":
            self._kept += [spell(name, part) for part in value.replace(",", " ").split()]
        else:
            self._kept.append(spell(name, value))

    def _take_macros(self, name: str, macros: list[str]) -> None:
        for macro in macros:
            if not macro or "\n" in macro:
                raise ValueError(f"option {name} needs a macro on one line, not {macro!r}")
            self._kept.append(name + macro)

    def _take_host_options(self, value: str, paths_come_first: bool) -> None:
        """Take the value of -Xcompiler, which can hold macros and include directories too.

        If nvcc's own -D or -U names the same macro, nvcc's option wins.
        """
        spaced = re.sub(r"(?<!\\),", " ", value).replace("\\,", ",")
        rest = iter(split(spaced, "option -Xcompiler"))
        for word in rest:
            name = next((n for n in ("-isystem", "-include", "-I", "-D", "-U") if word.startswith(n)), None)
            if name is None:
                self._kept.append(spell("-Xcompiler", word.replace(",", "\\,")))
                continue
            argument = word[len(name) :] or next(rest, "")
            if name in ("-D", "-U"):
                if self._own_macros.get(_name_of(argument)) in (None, name + argument):
                    self._take_macros(name, [argument])
            elif paths_come_first:
                self._host_paths[name] += _paths(argument)
            else:
                self._take_value(name, argument)

    def _code_targets(self, *kinds: str) -> list[str]:
        """The targets that -gencode and -code name with one of these prefixes."""
        named = re.findall(r"\b(sm|compute|lto)_(\w+)", " ".join(self.codes))
        return [parse_arch(target, "option -gencode") for kind, target in named if kind in kinds]

    @property
    def oldest_code(self) -> str | None:
        """The oldest target that -gencode or -code names."""
        return min(self._code_targets("sm", "compute", "lto"), key=number, default=None)

    def _single_target(self) -> str | None:
        """The target of `-gencode arch=compute_90,code=[sm_90,compute_90]` or `-code sm_90`; None for several."""
        if not self.codes:
            return None
        real = self._code_targets("sm")
        virtual = self._code_targets("compute", "lto")
        targets = set(real or virtual)
        if len(targets) != 1:
            return None
        (target,) = targets
        # `arch=compute_100f,code=sm_100` builds for the family.
        family = f"sm_{number(target)}f"
        return family if not suffix(target) and family in (*virtual, self.named_arch) else target


def environment_words(now: Settings, empty_entry: str = "") -> tuple[list[str], list[str]]:
    """The options that the environment puts before and after a command line's own.

    To gcc, an empty entry in a search path means the working directory. We use `empty_entry` for it, or skip it.
    """
    values = now.values
    before = ["-ccbin", values["NVCC_CCBIN"]] if "NVCC_CCBIN" in values else []
    before += split(values.get("NVCC_PREPEND_FLAGS", ""), "NVCC_PREPEND_FLAGS")
    after = list(split(values.get("NVCC_APPEND_FLAGS", ""), "NVCC_APPEND_FLAGS"))
    for variable in ("OCG_FLAGS", "PTXAS_FLAGS"):
        if variable in values:
            after += ["-Xptxas", values[variable]]
    for variable in ("INCLUDES", "SYSTEM_INCLUDES"):
        # Other programs use these names too. nvcc would fail on a value that is not options.
        if values.get(variable, "").lstrip(' "').startswith("-"):
            after += ["-includes-variable", values[variable].replace(",", "\\,")]
    for variable, option in (("CPATH", "-I"), ("CPLUS_INCLUDE_PATH", "-isystem")):
        directories = values[variable].split(os.pathsep) if variable in values else []
        for directory in directories:
            if directory or empty_entry:
                after += [option, directory or empty_entry]
    for variable in _PASSED_ON:
        if variable in values:
            after += ["-environment", f"{variable}={values[variable]}"]
    return before, after


def _with_environment(words: tuple[str, ...], now: Settings) -> list[str]:
    before, after = environment_words(now)
    return [*before, *words, *after]


@lru_cache(maxsize=4096)
def _remembered_flags(words: tuple[str, ...], now: Settings, only_words: bool) -> Flags | None:
    """The parsed flags, or None if they name an options file or a response file, which has to be found each time."""
    if only_words:
        return Flags(words, literal_macros=True)
    everything = _with_environment(words, now)
    if any("optf" in word or "options-file" in word for word in everything):
        return None
    flags = Flags(everything)
    return None if any(option.startswith(_RESPONSE_FILE) for option in flags.options) else flags


def _with_full_path(option: str) -> str:
    """The library runs the compiler in a temporary folder, where it would not find a relative response file."""
    path = option.removeprefix(_RESPONSE_FILE)
    return option if path == option else _RESPONSE_FILE + os.path.join(os.getcwd(), path)


def parse(options: Options, now: Settings, as_nvrtc_reads_them: bool = False) -> Flags:
    """The flags of a compile: the caller's, and what the environment adds for nvcc.

    NVRTC on its own reads no variable, and takes a macro's value literally.
    """
    words = () if options == () else split(options)
    flags = _remembered_flags(words, now, as_nvrtc_reads_them)
    if flags is None:
        flags = Flags(_with_environment(words, now))
        flags.options = tuple(map(_with_full_path, flags.options))
    return flags


def nvrtc_output(options: list[str]) -> str:
    """The kind of output that NVRTC produces with these options."""
    if "-dlto" in options or "--dlink-time-opt" in options:
        return Kind.LTOIR
    is_real = any(word.startswith(("-arch=sm_", "--gpu-architecture=sm_", "sm_")) for word in options)
    return Kind.CUBIN if is_real else Kind.PTX
