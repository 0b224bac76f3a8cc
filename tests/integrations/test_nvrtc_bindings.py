"""NVRTC programs that a framework makes through cuda.bindings."""

from support import last_reason, needs, python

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


def test_asking_for_the_ptx_behind_a_cubin_goes_to_the_real_nvrtc():
    code = """
from ptxcache.integrations.host_compile import cached
from ptxcache.integrations.nvrtc_bindings import serving
from ptxcache.integrations.patches import Patches

theirs = nvrtc.nvrtcCreateProgram
plain = build("PTX")
assert b".entry" in plain
patches = Patches("mine")
assert serving(patches, cached)(build, "PTX") == plain
patches.undo()
assert nvrtc.nvrtcCreateProgram is theirs
"""
    python(FRAMEWORK + code)
    assert "the framework wants the ptx of a cubin" in last_reason()
