"""The readers, on what plain nvcc makes."""

import pytest
from judge import nvcc
from support import KERNELS, LIBRARY, needs

from ptxcache.binary.kinds import Kind, arch_of, kind_of
from ptxcache.binary.ptx import needs_linking
from ptxcache.binary.symbols import kernels_of

pytestmark = needs("nvcc")


@pytest.mark.parametrize("kind", [Kind.PTX, Kind.CUBIN])
def test_kind_target_and_kernels(kind):
    code = nvcc(LIBRARY, "-arch=sm_90a", output=kind)
    assert (kind_of(code), arch_of(code, kind)) == (kind, "sm_90a")
    assert kernels_of(code, kind) == {"_Z6negatePf": "negate(float*)"}


def test_ptx_that_calls_another_module():
    assert needs_linking(nvcc(KERNELS, "-rdc=true"))
