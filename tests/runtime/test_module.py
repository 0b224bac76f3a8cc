"""What a Module does with no GPU."""

import copy

import pytest
from judge import nvcc
from support import LIBRARY, needs

import ptxcache

pytestmark = needs("nvcc")


def test_a_plain_cubin_is_opened_saved_and_copied():
    image = nvcc(LIBRARY, output="cubin")
    module = ptxcache.load_module(image)
    module.save("saved")
    for again in (ptxcache.load_module("saved"), copy.deepcopy(module)):
        assert (again.image, again.arch, again.kernels) == (image, "sm_90", ["negate"])
    assert "negate" in repr(module) or "sm_90" in repr(module)
    with pytest.raises(ptxcache.KernelNotFoundError, match="negate"):
        module.get_function("negat")
