"""A small project with a manifest, and the application whose calls the manifest describes."""

from support import KERNELS, LIBRARY, STORES_VALUE, TOOLKIT_HEADER, define, write

MANIFEST = """
arch = ["sm_80", "sm_90"]
include_dirs = ["include"]

[[kernel]]
sources = ["src/til*.cu"]
options = "-O3"
matrix = { N = [1, 2] }
name_expressions = ["fill<float>"]

[[link]]
sources = ["src/library.cu", "src/kernels.cu"]
"""
BUILDS = 12
APPLICATION = """
from pathlib import Path
common = {"include_dirs": ["include"]}
modules = []
for n in (1, 2):
    options = ["-O3", f"-DN={n}"]
    modules.append(ptxcache.build(Path("src/tile.cu"), options=options, name_expressions=["fill<float>"], **common))
    modules.append(ptxcache.link_modules([ptxcache.compile_to_ptx(Path("src/tile.cu"), options=options, **common)]))
group = [Path("src/library.cu"), Path("src/kernels.cu")]
modules.append(ptxcache.build(group, **common))
modules.append(ptxcache.link_modules([ptxcache.compile_to_ptx(path, **common) for path in group]))
print(all(module.hit for module in modules), *{module.arch for module in modules})
"""


def make_project(folder="project"):
    define(f"{folder}/include/value.h", "100 + N")
    fill = "template <class T> __global__ void fill(T* x) { *x = N; }\nnamespace { __device__ int own; }\n"
    write(f"{folder}/src/tile.cu", f'{TOOLKIT_HEADER}#include "value.h"\n{fill}{STORES_VALUE}')
    write(f"{folder}/src/library.cu", LIBRARY), write(f"{folder}/src/kernels.cu", KERNELS)
    return write(f"{folder}/kernels.toml", MANIFEST)
