import os

import pytest
from support import cli, define, in_two_places, python, write

import ptxcache

pytest.importorskip("tvm_tirx")


@pytest.fixture(autouse=True)
def cached_nvcc(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", cli("cuda-home", "home").stdout.strip())
    monkeypatch.setenv("TVM_FFI_CUDA_ARCH_LIST", "9.0")


def test_an_exported_tirx_kernel():
    code = """
        library = tvm_ffi.cpp.build("complex", sources=[str(export("src", build()))], build_directory="build")
        print(b"__tvm_ffi_multiply" in open(library, "rb").read())
        """
    # The exported source has __FILE__ in its messages.
    assert in_two_places("tirx_complex", code, PTXCACHE_ANY_PATH=1) == [(0, 2, "True"), (2, 0, "True")]


def test_a_header_edit_with_its_old_mtime():
    source = '#include <tvm/ffi/function.h>\n#include "v.h"\nint value() { return VALUE; }\nTVM_FFI_DLL_EXPORT_TYPED_FUNC(value, value);'
    write("value.cu", source)
    for folder, value in (("a", 100), ("b", 100), ("c", 200)):
        os.utime(define("v.h", value), (1e9, 1e9))
        code = f"""
            import ctypes, tvm_ffi.cpp
            ctypes.CDLL("home/lib64/libcudart.so")
            library = tvm_ffi.cpp.build("value", sources=["value.cu"], build_directory={folder!r})
            print(tvm_ffi.load_module(library).value())
            """
        assert python(code).stdout.strip() == str(value)
    assert (ptxcache.Cache().stats().hits, ptxcache.Cache().stats().misses) == (1, 2)
