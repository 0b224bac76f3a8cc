"""The host compiler that nvcc really runs decides whether an entry still holds."""

import os
import shutil
from pathlib import Path

import pytest
from judge import nvcc
from support import compiled, kernel, needs, nvcc_wrapper, python, tool, value_in, write

pytestmark = [pytest.mark.lean_headers, needs("nvcc")]
SOURCE = kernel("(char)200 < 0 ? 111 : 222")


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)
    return os.path.abspath(path)


def gcc_with(path, flags):
    return script(path, f'exec {shutil.which("g++")} {flags} "$@"')


def in_a_new_process(*options, **variables):
    code = f"print(ptxcache.compile_to_ptx({SOURCE!r}, options={options!r}).decode())"
    return value_in(python(code, **variables).stdout.encode())


def test_an_edited_wrapper():
    for flag, value in (("-fsigned-char", 111), ("-funsigned-char", 222)):
        options = ["-ccbin", gcc_with("bin/g++", flag)]
        assert in_a_new_process(*options) == value_in(nvcc(SOURCE, *options)) == value


def test_a_wrapper_that_takes_its_flags_from_a_variable_and_a_file():
    flags = write("flags.sh", "FROM_FILE=")
    wrapper = script("bin/g++", f'. {flags}\nexec {shutil.which("g++")} $SITE_FLAGS $FROM_FILE "$@"')
    assert in_a_new_process("-ccbin", wrapper, SITE_FLAGS="-fsigned-char") == 111
    assert in_a_new_process("-ccbin", wrapper, SITE_FLAGS="-funsigned-char") == 222
    flags.write_text("FROM_FILE=-fsigned-char")
    assert in_a_new_process("-ccbin", wrapper, SITE_FLAGS="-funsigned-char") == 111


def test_a_host_compiler_that_nvccs_wrapper_names():
    path = nvcc_wrapper("wrapped", flags=f"-ccbin {os.path.abspath('bin/g++')}")
    for flag, value in (("-fsigned-char", 111), ("-funsigned-char", 222)):
        gcc_with("bin/g++", flag)
        assert in_a_new_process(PATH=path) == value


def test_a_gcc_in_nvccs_own_directory():
    """As on Debian and Ubuntu. nvcc puts that directory first on PATH."""
    real = Path(tool("nvcc").fields["homes"][0]).parent
    Path("cuda/bin").mkdir(parents=True)
    for part in (*real.iterdir(), *(real / "bin").iterdir()):
        if part.name not in ("bin", "nvcc"):
            Path("cuda", part.relative_to(real)).symlink_to(part)
    shutil.copy(real / "bin/nvcc", "cuda/bin")
    path = f"{os.path.abspath('cuda/bin')}/nvcc"
    code = f"print(ptxcache.compile_source(kernel('VALUE'), output='ptx', nvcc={path!r}).data.decode())"
    for value in (111, 222):
        gcc_with("cuda/bin/gcc", f"-DVALUE={value}")
        assert value_in(python(code).stdout.encode()) == value


@needs("nvrtc")
@pytest.mark.parametrize("kib", [4, 12])
def test_nvrtc_lists_every_header_on_a_full_disk(kib):
    """The file size limit cuts a file short as a full disk does."""
    many = [write(f"{'long_name_' * 10}{n}.h", "").name for n in range(200)]
    source = "".join(f'#include "{name}"\n' for name in [*many, "v.h"]) + kernel("VALUE")
    call = f"print(ptxcache.compile_to_ptx({source!r}, include_dirs=['.'], backend='nvrtc').decode())"
    write("v.h", "#define VALUE 100")
    python(f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({kib << 10},) * 2)\n{call}")
    write("v.h", "#define VALUE 200")
    assert compiled(source, include_dirs=["."], backend="nvrtc") == (200, False)
