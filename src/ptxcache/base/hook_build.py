"""How the C libraries in hooks/ are compiled. hatch_build.py loads this file alone, so it imports no other."""

import os
from hashlib import sha256

SOURCES = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "hooks")
# A wheel has the finished libraries here.
BUILT = os.path.join(SOURCES, "built")
_SHARED = ("common.c", "common.h", "notes.c", "notes.h")
LIBRARIES = {
    "catch": (
        *_SHARED,
        "catch.h",
        "commands.c",
        "helper.c",
        "hidden.c",
        "nvrtc_calls.c",
        "nvrtc_redirect.c",
        "nvrtc_watch.c",
    ),
    "watch": (*_SHARED, "watch.c", "starting.c", "starting.h"),
}
_FLAGS = (
    *("-shared", "-fPIC", "-O1", "-std=gnu11", "-pthread"),
    # gcc would drop our NULL checks on pointers that libc's headers declare non-null.
    "-fno-delete-null-pointer-checks",
    # The go-between in hidden.c must touch no thread-local data, and these two would.
    *("-fno-stack-protector", "-Wl,-z,now"),
    # Its checked functions can be newer than the glibc of the program that we are loaded into.
    "-U_FORTIFY_SOURCE",
)
# Before glibc 2.34, `dlsym` is in this library.
_LIBDL = ("-Wl,--no-as-needed", "-l:libdl.so.2")


def source_digest(name: str) -> str:
    digest = sha256(ascii(_FLAGS).encode())
    for file in LIBRARIES[name]:
        with open(os.path.join(SOURCES, file), "rb") as source:
            digest.update(source.read())
    return digest.hexdigest()[:16]


def build_command(compiler: list[str], name: str, output: str) -> list[str]:
    sources = [os.path.join(SOURCES, file) for file in LIBRARIES[name] if file.endswith(".c")]
    has_glibc = "CS_GNU_LIBC_VERSION" in os.confstr_names
    return [*compiler, *_FLAGS, *sources, "-o", output, *(_LIBDL if has_glibc else ())]
