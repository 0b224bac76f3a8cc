"""The commands and their options."""

from __future__ import annotations

import argparse
import importlib

from ..base.keys import ASSEMBLY, BUILD, BYTES, FILES, LINK, TEXT
from ..base.version import VERSION
from ..binary.kinds import Kind
from ..request.choice import BACKEND_NAMES

_EPILOG = """\
environment:
  PTXCACHE_DIR       where the cache is (default ~/.cache/ptxcache)
  PTXCACHE_MAX_SIZE  its size limit (default 5G; 0 for none)
  PTXCACHE_ARCH      the target when a call names none, like sm_90
  PTXCACHE_BACKEND   auto, nvrtc or nvcc
  PTXCACHE_SHARED    directories, bundles or URLs to read after a local miss, with commas between
  PTXCACHE_PUSH      a tier to send each new entry to, in the background
  PTXCACHE_TOKEN     the bearer token for one HTTP tier, which PTXCACHE_TOKEN_FOR can name
  PTXCACHE_SHARE_SOURCES=1  export and push source text and macro values too
  PTXCACHE_SIGNING_KEY   a private key's file or text: push and export sign with it
  PTXCACHE_TRUSTED_KEYS  public keys, with commas between: only what they signed comes in
  PTXCACHE_VERIFY=1  build every hit again, and fail if the code differs
  PTXCACHE_FROZEN=1  a miss is an error, not a compile
  PTXCACHE_ANY_PATH=1  accept an entry whose messages and debug information name another folder
  PTXCACHE_DISABLE=1 bypass the cache
  PTXCACHE_AHEAD=0   do not build or fetch ahead
  PTXCACHE_LOG=1     print each hit and miss
  PTXCACHE_RECORD    a file to record requests in, for `ptxcache warm`

exit status: 0 success, 1 failure, 2 a wrong command line or input
`ptxcache COMMAND --help` says more."""

_MANIFEST = """\
a manifest (paths are relative to it):

  arch = ["sm_80", "sm_90"]
  include_dirs = ["include"]

  [[kernel]]                      # each source is a module
  sources = ["kernels/*.cu"]
  options = ["--use_fast_math"]
  matrix = { TILE = [16, 32] }    # adds -DTILE=16, then -DTILE=32
  name_expressions = ["fill<float>"]

  [[link]]                        # the sources are linked into one module
  sources = ["library.cu", "main.cu"]

Each module counts as two builds: one for ptxcache.build, and one for compile_to_ptx with
link_modules. calls = ["build"] or calls = ["link_modules"] keeps only that one."""


def make_parser() -> argparse.ArgumentParser:
    raw = argparse.RawDescriptionHelpFormatter
    about = "Compile and link CUDA kernels through a cache, and look after that cache."
    parser = argparse.ArgumentParser(prog="ptxcache", description=about, epilog=_EPILOG, formatter_class=raw)
    parser.add_argument("--version", action="version", version=f"ptxcache {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, home: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, epilog=epilog, formatter_class=raw)
        if home:
            module, function = home.split(".")
            sub.set_defaults(command=lambda o: getattr(importlib.import_module(f"{__package__}.{module}"), function)(o))
            sub.add_argument("--json", action="store_true", help="print JSON")
        return sub

    def place(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--from", dest="place", metavar="PLACE", help="work on this bundle, directory or cloud store")

    def selection(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("sources", nargs="*", metavar="MANIFEST", help="only what these manifests or recordings need")
        sub.add_argument("--arch", help="only for these targets, like sm_80,sm_90")

    sub = command("list", "inspecting.list_entries", "list the entries")
    sub.add_argument(
        "pattern",
        nargs="?",
        help="only entries whose file or kernel name has this text, or matches this glob",
    )
    sub.add_argument("--arch", help="only this target")
    kinds = [*(kind.value for kind in Kind if kind is not Kind.LIBRARY), ASSEMBLY, LINK, BUILD, BYTES, FILES, TEXT]
    sub.add_argument(
        "--kind", choices=kinds, help="only this kind; assembly is one input of a link, build a whole build"
    )
    sub.add_argument(
        "--sort",
        choices=["used", "size", "name", "kind", "arch"],
        default="used",
        help="default: last used first",
    )
    sub.add_argument("-n", "--limit", type=_count, help="at most this many")
    place(sub)

    sub = command("show", "inspecting.show", "show one entry, or write out its source or its code")
    sub.add_argument("key", metavar="KEY", help="a key from `list`, or its start")
    sub.add_argument("-o", "--output", metavar="FILE", help="write the PTX, cubin or other result here (- for stdout)")
    sub.add_argument("--source", metavar="FILE", help="write the source here (- for stdout)")
    sub.add_argument("--all-headers", action="store_true", help="list the toolkit's and the system's headers too")
    place(sub)

    place(command("stats", "inspecting.stats", "show size, hits, misses by reason and time saved"))
    sub = command("explain", "inspecting.explain", "say why the latest misses missed")
    sub.add_argument("-n", "--limit", type=_count, default=10, help="how many (default 10)")

    sub = command("clear", "cleaning.clear", "remove every entry and the counters")
    sub.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    sub.add_argument("-y", "--yes", action="store_true", help="do not ask (it asks only on a terminal)")

    epilog = (
        "An entry goes if it matches all of KEY, --older-than and --arch.\n"
        "Then the least recently used go until the rest fit the size limit."
    )
    sub = command("prune", "cleaning.prune", "remove entries by key, age, target or size", epilog)
    sub.add_argument("keys", nargs="*", metavar="KEY", help="keys from `list`, or their starts")
    sub.add_argument("--older-than", metavar="AGE", help="unused for this long, like 90m, 12h, 30d or 2w")
    sub.add_argument("--arch", help="built for this target")
    sub.add_argument("--max-size", metavar="SIZE", help="shrink to this, like 500M (default: the cache's limit)")
    sub.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    place(sub)

    sub = command("revoke", "cleaning.revoke", "take entries out of a tier, so that no later push restores them")
    sub.add_argument("keys", nargs="+", metavar="KEY", help="keys from `list`; over HTTP, whole keys")
    sub.add_argument("--from", dest="place", metavar="TIER", required=True, help="a directory or a URL")

    sub = command("verify", "cleaning.verify", "check every entry")
    sub.add_argument("--repair", action="store_true", help="remove damaged entries, so that they are built again")
    place(sub)
    sub = command("build", "building.build", "compile and link files")
    sub.add_argument("files", nargs="+", metavar="FILE", help="CUDA sources; also PTX, relocatable cubins and LTO-IR")
    sub.add_argument("--arch", help="the target, like sm_90 (default: this machine's GPU)")
    sub.add_argument("-I", dest="include_dirs", action="append", default=[], metavar="DIR", help="an include directory")
    sub.add_argument("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="a macro")
    sub.add_argument(
        "-l",
        dest="libraries",
        action="append",
        default=[],
        metavar="LIBRARY",
        help="a library, like cudadevrt",
    )
    sub.add_argument("--options", action="append", default=[], help="more compiler options: --options='-O3 -lineinfo'")
    sub.add_argument(
        "--name-expression",
        action="append",
        default=[],
        metavar="EXPR",
        help="like 'fill<float>', in the last file",
    )
    sub.add_argument(
        "--lto",
        action=argparse.BooleanOptionalAction,
        help="link-time optimisation (default: for several files)",
    )
    sub.add_argument("--backend", choices=list(BACKEND_NAMES), help="default: auto, which compiles with nvcc")
    sub.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write a .cubin, a .ptx (of one source), or else a module for load_module (- writes the cubin to stdout)",
    )

    sub = command("warm", "building.warm", "build all that a manifest or a recording lists", _MANIFEST)
    sub.add_argument("source", metavar="FILE", help="a manifest (TOML), or a recording from `run --record`")
    sub.add_argument("--arch", help="build for these targets instead, like sm_80,sm_90")
    sub.add_argument("-j", "--jobs", type=_count, help="how many at once (default and most: one per CPU)")
    sub.add_argument("--shard", metavar="I/N", help="only the Ith of N shares, from 1")
    sub.add_argument("--check", action="store_true", help="build nothing; exit 1 if anything is missing")
    sub.add_argument(
        "--push",
        metavar="URL",
        nargs="?",
        const="",
        help="then send it all to this tier (default: the first of PTXCACHE_SHARED)",
    )
    sub.add_argument("--scheduler", metavar="ADDRESS", help="build on this Dask cluster")

    sub = command("export", "building.export", "write the cache, or part of it, to a bundle")
    sub.add_argument("bundle", metavar="BUNDLE", help="the file to write")
    selection(sub)
    sub = command("import", "building.import_", "verify bundles and merge them into the cache")
    sub.add_argument("bundles", nargs="+", metavar="BUNDLE", help="files from `export`")
    sub.add_argument(
        "--max-unpacked",
        metavar="SIZE",
        default="16G",
        help="refuse a bundle that unpacks to more (default 16G)",
    )
    sub = command("push", "building.push", "send the cache, or part of it, to a shared tier")
    sub.add_argument("url", metavar="URL", help="a directory, or an http, https, s3, gs or az URL")
    selection(sub)

    sub = command("keygen", "building.keygen", "make a key to sign entries with, and print its public key")
    sub.add_argument("file", metavar="FILE", help="a new file for the private key")

    command("run", "", "run any command with its kernels cached: ptxcache run [--with NAMES] COMMAND...")
    command("nvcc", "", "run nvcc with its compiles cached: ptxcache nvcc [COMPILER] ARGS")
    sub = command("cuda-home", "building.cuda_home", "make a CUDA_HOME whose nvcc is cached, and print its path")
    sub.add_argument("directory", metavar="DIR", help="a new directory")
    command("doctor", "doctor.doctor", "check the toolchains, the driver, the GPU, the adapters and the cache")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a number from 1 up, not {text!r}")
    return int(text)
