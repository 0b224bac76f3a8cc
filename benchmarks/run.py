"""Runs the benchmarks: `python benchmarks/run.py [SECTION...] [--output benchmarks/results/NAME.json]`.

With no GPU, the sections that need one are left out. The peers need PyCUDA, CuPy, cuda.core and nvcc.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import ahead
import builds
import cpu
import frameworks
import gpu
import jits
import misses
import tiers

from ptxcache.toolchain.discovery import find_tool


def sections(*functions):
    return {function.__name__: function for function in functions}


SECTIONS = sections(cpu.lookups, cpu.relink, cpu.warming, cpu.scale, cpu.hit_profile)
SECTIONS |= sections(misses.beside_nvcc, misses.beside_nvrtc, misses.sweep, misses.launcher)
SECTIONS |= sections(tiers.big_bundle, tiers.latency, builds.hook_cost, builds.starts, ahead.ahead_hit)
SECTIONS |= sections(ahead.ahead_no_gpu, builds.run_start)
GPU_SECTIONS = sections(gpu.peers, gpu.edits, gpu.threads, gpu.gpuarray, gpu.footprint, gpu.kernels, frameworks.cupy)
GPU_SECTIONS |= sections(ahead.ahead)
if find_spec("tvm_tirx"):
    SECTIONS |= sections(cpu.tvm_ffi, frameworks.tirx)
if find_spec("tvm"):
    SECTIONS |= sections(frameworks.tvm)
if find_spec("tilelang"):
    GPU_SECTIONS |= sections(frameworks.tilelang)
if find_spec("flashinfer"):
    SECTIONS |= sections(builds.flashinfer_build)
    GPU_SECTIONS |= sections(builds.flashinfer)
if find_spec("sglang"):
    SECTIONS |= sections(builds.sglang)
if find_spec("deep_gemm"):
    SECTIONS |= sections(builds.deep_gemm)
if find_spec("torch"):
    GPU_SECTIONS |= sections(builds.load_inline, builds.torch_calls)
if find_spec("triton") and find_spec("jax") and find_spec("transformers"):
    GPU_SECTIONS |= sections(jits.torch_compile, jits.max_autotune, jits.triton_matmul, jits.jax_gradient)
    GPU_SECTIONS |= sections(jits.eight_ranks, jits.mixed)
if find_spec("cuda") and find_spec("cuda.compute"):
    GPU_SECTIONS |= sections(builds.cuda_compute)
if "EXTENSION" in os.environ:
    SECTIONS |= sections(builds.pip_install)
if find_spec("kernel_tuner"):
    GPU_SECTIONS |= sections(frameworks.kernel_tuner)


def gpu_name():
    script = "import pycuda.autoinit as a; print(a.device.name())"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False).stdout.strip()


def machine(device):
    tools = {name: tool.version for name in ("nvrtc", "nvcc") if (tool := find_tool(name))}
    names = (
        "pycuda",
        "cupy",
        "cuda-core",
        "tilelang",
        "kernel-tuner",
        "apache-tvm",
        "torch",
        "flashinfer",
        "sgl",
        "cuda-cccl",
        "jax",
        "triton",
    )
    packages = {d.name: d.version for d in metadata.distributions() if d.name.replace("_", "-").startswith(names)}
    return {"gpu": device, "cpus": os.cpu_count(), "python": platform.python_version(), **tools, **packages}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS | GPU_SECTIONS)}")
    parser.add_argument("--output", type=Path, help="write the results here, for benchmarks/report.py")
    options = parser.parse_args()
    device = gpu_name()
    available = SECTIONS | GPU_SECTIONS if device else SECTIONS
    if not device:
        print(f"No GPU or no PyCUDA, so these are left out: {', '.join(GPU_SECTIONS)}")
    if unknown := set(options.sections) - set(available):
        parser.error(f"cannot run {', '.join(unknown)}")
    results = {"machine": machine(device)}
    for name in options.sections or available:
        with tempfile.TemporaryDirectory() as scratch:
            raw = json.dumps(available[name](Path(scratch)))
        results[name] = json.loads(raw, parse_float=lambda text: float(f"{float(text):.4g}"))
        print(name, json.dumps(results[name]), flush=True)
        if options.output:
            options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
