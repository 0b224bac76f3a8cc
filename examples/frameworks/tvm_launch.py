"""Runs the library that `tvm_relax.py FILE` exported, and checks it against numpy."""

import sys

import numpy as np
import tvm
from tvm.runtime.vm import VirtualMachine

import ptxcache

ptxcache.install("tvm")
x, bias = np.random.default_rng(0).standard_normal((2, 1024), dtype=np.float32)
machine = VirtualMachine(tvm.runtime.load_module(sys.argv[1]), tvm.cuda())
result = machine["main"](tvm.runtime.tensor(x, tvm.cuda()), tvm.runtime.tensor(bias, tvm.cuda()))
np.testing.assert_array_equal(result.numpy(), np.maximum(x + bias, 0))
print("matches numpy")
