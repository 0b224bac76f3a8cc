"""NVRTC programs that a framework makes through cuda.bindings."""

from support import needs, python

pytestmark = needs("nvrtc")

FRAMEWORK = """
from cuda.bindings import nvrtc

def build(what):
    _, program = nvrtc.nvrtcCreateProgram(kernel(100).encode(), b"k.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])
    _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
    output = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{what}")(program, output)
    return output
"""


def test_asking_for_the_ptx_behind_a_cubin_gives_what_nvrtc_gives(cache):
    code = """
from ptxcache.adapters.host_compile import cached
from ptxcache.adapters.nvrtc_calls import serving
from ptxcache.adapters.patches import Patches

theirs = nvrtc.nvrtcCreateProgram
plain = build("PTX")
assert b".entry" in plain
patches = Patches("mine")
served = serving(patches, cached)
assert served(build, "PTX") == served(build, "PTX") == plain
patches.undo()
assert nvrtc.nvrtcCreateProgram is theirs
"""
    python(FRAMEWORK + code)
    assert cache.stats().hits == 1
