"""Every option that ptxcache knows, with what each tool makes of it. `nvcc --dryrun` is the reference."""

# No `from __future__ import annotations` here: with it, a NamedTuple adds milliseconds to every import.
from enum import Enum, auto
from typing import NamedTuple


class Use(Enum):
    """What the library does with an option."""

    KEEP = auto()  # the option goes into the key, and is passed to the tools
    IGNORE = auto()  # the option cannot change what ptxcache returns
    REFUSE = auto()  # the option chooses an output, which is ptxcache's job


class Nvrtc(Enum):
    """What happens to an option when NVRTC compiles."""

    SAME = auto()  # NVRTC takes the option unchanged
    NOTHING = auto()  # the option concerns host code or nvcc's driver, so it is dropped
    CANNOT = auto()  # only nvcc can honour the option


class Option(NamedTuple):
    name: str  # the short spelling, which is the one in keys
    aliases: tuple[str, ...] = ()
    takes_value: bool = False
    repeats: bool = False  # if not, the last value wins
    use: Use = Use.KEEP
    nvrtc: Nvrtc | tuple[str, ...] = Nvrtc.SAME  # a tuple is what NVRTC gets in its place
    ptxas: tuple[str, ...] = ()  # what nvcc gives ptxas for it; {} is the value
    lto: str = ""  # the option's name in link-time optimisation, where it takes 0 or 1
    launcher: bool = True  # False if nvcc then reads or writes files by paths that the launcher does not follow


_NOTHING = Nvrtc.NOTHING
_CANNOT = Nvrtc.CANNOT

OPTIONS = (
    # Macros, paths and targets. `Flags` gives each of these its own treatment.
    Option("-D", ("define-macro",), takes_value=True, repeats=True),
    Option("-U", ("undefine-macro",), takes_value=True, repeats=True),
    Option("-I", ("include-path",), takes_value=True),
    Option("-isystem", ("system-include",), takes_value=True),
    Option("-include", ("pre-include",), takes_value=True),
    Option("-L", ("library-path",), takes_value=True),
    Option("-l", ("library",), takes_value=True),
    Option("-ccbin", ("compiler-bindir",), takes_value=True),
    Option("-optf", ("options-file",), takes_value=True),
    Option("-arch", ("gpu-architecture",), takes_value=True, nvrtc=_CANNOT),
    Option("-code", ("gpu-code",), takes_value=True, repeats=True, nvrtc=_CANNOT),
    Option("-gencode", ("generate-code",), takes_value=True, repeats=True, nvrtc=_CANNOT),
    Option("-rdc", ("relocatable-device-code",), takes_value=True),
    Option("-dc", ("device-c",)),
    Option("-dw", ("device-w",)),
    Option("-dlto", ("dlink-time-opt", "lto")),
    # Arithmetic.
    Option("-use_fast_math"),
    Option("-ftz", takes_value=True, lto="-ftz"),
    Option("-prec-div", takes_value=True, lto="-prec-div"),
    Option("-prec-sqrt", takes_value=True, lto="-prec-sqrt"),
    Option("-fmad", ("fma",), takes_value=True, lto="-fma", ptxas=("--fmad={}",)),
    # Code generation.
    Option("-G", ("device-debug",), ptxas=("-g", "--dont-merge-basicblocks", "--return-at-end")),
    Option("-dopt", takes_value=True),
    Option("-lineinfo", ("generate-line-info",), ptxas=("-lineinfo",)),
    Option("-maxrregcount", takes_value=True, ptxas=("-maxrregcount={}",)),
    Option("-Ofc", ("Ofast-compile",), takes_value=True, ptxas=("--Ofast-compile={}",)),
    Option("-device-stack-protector", takes_value=True, ptxas=("--device-stack-protector={}",)),
    Option("-split-compile", takes_value=True, ptxas=("-split-compile={}",)),
    Option("-res-usage", ("resource-usage",), nvrtc=("-Xptxas=-v",), ptxas=("-v",)),
    Option("-e", ("entries",), takes_value=True, repeats=True, nvrtc=_CANNOT, ptxas=("-e={}",)),
    Option("-restrict"),
    Option("-extra-device-vectorization"),
    Option("-jtd", ("jump-table-density",), takes_value=True),
    Option("-ewp", ("extensible-whole-program",)),
    Option("-frandom-seed", takes_value=True),
    Option("-opt-info", ("optimization-info",), takes_value=True, repeats=True),
    Option("-keep-device-functions", nvrtc=_CANNOT),
    Option("-src-in-ptx", ("source-in-ptx",), nvrtc=_CANNOT),
    Option("-ldir", ("libdevice-directory",), takes_value=True, nvrtc=_CANNOT, launcher=False),
    # The language.
    Option("-std", takes_value=True),
    Option("-x", takes_value=True, nvrtc=_CANNOT),
    Option("-expt-relaxed-constexpr", nvrtc=("-D__CUDACC_RELAXED_CONSTEXPR__",)),
    Option(
        "-extended-lambda",
        ("expt-extended-lambda",),
        nvrtc=("-Xcudafe=--extended-lambda", "-D__CUDACC_EXTENDED_LAMBDA__"),
    ),
    Option("-ftemplate-depth", takes_value=True, nvrtc=_CANNOT),
    Option("-ftemplate-backtrace-limit", takes_value=True, nvrtc=_NOTHING),
    Option("-noeh", ("no-exceptions",), nvrtc=_NOTHING),
    Option("-default-device", ("device-as-default-execution-space",)),
    Option("-device-int128"),
    # Warnings.
    Option("-w", ("disable-warnings",), ptxas=("-w",)),
    Option("-Werror", takes_value=True, repeats=True),
    Option("-diag-error", takes_value=True, repeats=True),
    Option("-diag-suppress", takes_value=True, repeats=True),
    Option("-diag-warn", takes_value=True, repeats=True),
    Option("-brief-diag", ("brief-diagnostics",), takes_value=True),
    Option("-err-no", ("display-error-number",)),
    Option("-no-err-no", ("no-display-error-number",)),
    Option("-Wno-deprecated-declarations", nvrtc=("-diag-suppress=1215,1444",)),
    Option("-Wno-deprecated-gpu-targets", nvrtc=_NOTHING),
    Option("-Wreorder", nvrtc=_NOTHING),
    Option("-Wdefault-stream-launch", nvrtc=_NOTHING),
    Option("-Wmissing-launch-bounds", nvrtc=_NOTHING),
    Option("-Wext-lambda-captures-this", nvrtc=_NOTHING),
    # Options that are handed to one tool.
    Option("-Xptxas", ("ptxas-options",), takes_value=True, repeats=True, ptxas=("{}",)),
    Option("-Xcompiler", ("compiler-options",), takes_value=True, repeats=True, nvrtc=_CANNOT),
    Option("-Xnvlink", ("nvlink-options",), takes_value=True, repeats=True, nvrtc=_CANNOT),
    Option("-Xlinker", ("linker-options",), takes_value=True, repeats=True, nvrtc=_NOTHING),
    Option("-Xcudafe", takes_value=True, repeats=True, nvrtc=_CANNOT),
    Option("-Xfatbin", takes_value=True, repeats=True, nvrtc=_CANNOT),
    Option("-Xcicc", takes_value=True, repeats=True, nvrtc=_CANNOT, launcher=False),
    Option("-Xnvvm", takes_value=True, repeats=True, launcher=False),
    # Not a real option: this carries NAME=VALUE of an environment variable that nvcc is to be run with.
    Option("-environment", takes_value=True, repeats=True, nvrtc=_NOTHING),
    # Not a real option either: this carries the INCLUDES variable. It works like -Xcompiler, except that its
    # directories come after those of -I.
    Option("-includes-variable", takes_value=True, repeats=True, nvrtc=_NOTHING),
    # Host code, and nvcc's driver.
    Option("-O", ("optimize",), takes_value=True, nvrtc=_NOTHING),
    Option("-g", ("debug",), nvrtc=_NOTHING),
    Option("-shared", nvrtc=_NOTHING),
    Option("-cudart", takes_value=True, nvrtc=_NOTHING),
    Option("-cudadevrt", takes_value=True, nvrtc=_NOTHING),
    Option("-default-stream", takes_value=True, nvrtc=_NOTHING),
    Option("-compress-mode", takes_value=True, nvrtc=_NOTHING),
    Option("-no-compress", nvrtc=_NOTHING),
    Option("-static-global-template-stub", takes_value=True, nvrtc=_NOTHING),
    Option("-device-entity-has-hidden-visibility", takes_value=True, nvrtc=_NOTHING),
    Option("-allow-unsupported-compiler", nvrtc=_NOTHING),
    Option("-forward-unknown-to-host-compiler", nvrtc=_NOTHING),
    Option("-forward-unknown-to-host-linker", nvrtc=_NOTHING),
    Option("-forward-unknown-opts", nvrtc=_NOTHING),
    # Options that change nothing here.
    Option("-c", ("compile",), use=Use.IGNORE),
    Option("-ptx", use=Use.IGNORE),
    Option("-cubin", use=Use.IGNORE),
    Option("-fatbin", use=Use.IGNORE),
    Option("-m", ("machine",), takes_value=True, use=Use.IGNORE),
    Option("-m64", use=Use.IGNORE),
    Option("-t", ("threads",), takes_value=True, use=Use.IGNORE, nvrtc=_NOTHING),
    Option("-ltoir", use=Use.IGNORE, launcher=False),
    Option("-keep", ("save-temps",), use=Use.IGNORE, launcher=False),
    Option("-keep-dir", takes_value=True, use=Use.IGNORE, launcher=False),
    Option("-pch", use=Use.IGNORE, launcher=False),
    Option("-pch-dir", takes_value=True, use=Use.IGNORE, launcher=False),
    Option("-create-pch", takes_value=True, use=Use.IGNORE, launcher=False),
    Option("-use-pch", takes_value=True, use=Use.IGNORE, launcher=False),
    Option("-no-cache", use=Use.IGNORE, launcher=False),
    # Options that choose outputs.
    Option("-o", ("output-file",), takes_value=True, use=Use.REFUSE),
    Option("-MD", ("generate-dependencies-with-compile",), use=Use.REFUSE),
    Option("-MMD", ("generate-nonsystem-dependencies-with-compile",), use=Use.REFUSE),
    Option("-MF", ("dependency-output",), takes_value=True, use=Use.REFUSE),
    Option("-MT", ("dependency-target-name",), takes_value=True, use=Use.REFUSE),
    Option("-MP", ("generate-dependency-targets",), use=Use.REFUSE),
    Option("-odir", ("output-directory",), takes_value=True, use=Use.REFUSE, launcher=False),
    Option("-E", ("preprocess",), use=Use.REFUSE, launcher=False),
    Option("-M", ("generate-dependencies",), use=Use.REFUSE, launcher=False),
    Option("-MM", ("generate-nonsystem-dependencies",), use=Use.REFUSE, launcher=False),
    Option("-dryrun", use=Use.REFUSE, launcher=False),
    Option("-time", takes_value=True, use=Use.REFUSE, launcher=False),
    Option("-fdevice-time-trace", takes_value=True, use=Use.REFUSE, launcher=False),
)

# Every spelling, with one dash or two.
SPELLINGS = {
    dashes + spelling: option
    for option in OPTIONS
    for spelling in (option.name[1:], *option.aliases)
    for dashes in ("-", "--")
}
_GLUED = ("-isystem", "-D", "-U", "-I", "-L", "-O", "-l")


def parse_word(word: str) -> tuple[Option | None, str | None]:
    """The option that `word` spells, and the option's value if `word` includes one."""
    if word in SPELLINGS:
        return SPELLINGS[word], None
    for separator in "= ":
        spelling, _, value = word.partition(separator)
        if spelling in SPELLINGS and SPELLINGS[spelling].takes_value:
            return SPELLINGS[spelling], value.lstrip(" ") if separator == " " else value
    if word.startswith("-t") and word[2:].isdigit():
        return SPELLINGS["-t"], word[2:]
    for prefix in _GLUED:
        if word.startswith(prefix):
            return SPELLINGS[prefix], word[len(prefix) :]
    return None, None
