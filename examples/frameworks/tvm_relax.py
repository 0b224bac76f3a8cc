"""A Relax model, fused by a dataflow pattern, whose kernels are warmed on a machine with no GPU."""

import sys

import tvm
from tvm import relax
from tvm.relax.dpl import is_op, wildcard
from tvm.script import relax as R

import ptxcache

ptxcache.install("tvm")


@tvm.script.ir_module
class Model:
    @R.function
    def main(x: R.Tensor((1024,), "float32"), bias: R.Tensor((1024,), "float32")):
        with R.dataflow():
            y = R.nn.relu(R.add(x, bias))
            R.output(y)
        return y


def build(arch="sm_90"):
    target = tvm.target.Target(
        {"kind": "cuda", "arch": arch, "max_threads_per_block": 1024, "max_shared_memory_per_block": 49152}, host="llvm"
    )
    add_relu = is_op("relax.nn.relu")(is_op("relax.add")(wildcard(), wildcard()))
    fused = relax.transform.FuseOpsByPattern([("add_relu", add_relu)])(Model)
    with target:
        return tvm.compile(fused, target, relax_pipeline=relax.get_default_pipeline(target))


if __name__ == "__main__":
    built = build()
    print(ptxcache.warm(built, arch="sm_90"))
    if sys.argv[1:]:
        built.export_library(sys.argv[1])  # for tvm_launch.py
