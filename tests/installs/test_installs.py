"""Environments as users make them. `scripts/test-installs` runs these. Each starts anew, with today's releases."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import NO_NVCC, REPOSITORY, cli, cli_json, execute, python

HOME = REPOSITORY / ".venv-installs"
# The tests' own proxy variables are cleared, but installers need them.
NETWORK = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
# For each release of PyTorch with CUDA 12, the versions of NVRTC, the runtime and nvJitLink that it pins.
TORCH_PINS = {
    "2.6.0": ("12.4.127", "12.4.127", "12.4.127"),
    "2.7.1": ("12.6.77", "12.6.77", "12.6.85"),
    "2.8.0": ("12.8.93", "12.8.90", "12.8.93"),
    "2.9.1": ("12.8.93", "12.8.90", "12.8.93"),
}

pytestmark = pytest.mark.empty_cache


def installer(*command, **variables):
    return execute(command, UV_NATIVE_TLS=1, seconds=1500, **NETWORK, **variables)


def with_pip(name, *requirements):
    installer(sys.executable, "-m", "venv", "--clear", HOME / name)
    installer(HOME / name / "bin/pip", "install", "--no-compile", *requirements)
    return HOME / name / "bin/python"


def with_uv(name, *requirements):
    installer("uv", "venv", "--clear", "--python", sys.executable, HOME / name)
    installer("uv", "pip", "install", "--python", HOME / name, "--reinstall-package", "ptxcache", *requirements)
    return HOME / name / "bin/python"


def check_main_job(interpreter, **variables):
    """Compiles and links, cold and then warm. Returns the tools that did it."""
    command = [interpreter, REPOSITORY / "examples/complex/app.py"]
    assert "from the cache" not in execute(command, **variables).stdout
    assert "from the cache" in execute(command, **variables).stdout
    return " ".join(entry["toolchain"] for entry in cli_json("list"))


def check_adapters(interpreter, *names, **variables):
    findings = cli_json("doctor", interpreter=interpreter, status=None, **variables)
    assert not [finding for finding in findings if finding["status"] == "problem"]
    statuses = {finding["what"]: finding["status"] for finding in findings}
    assert [statuses[f"{name} adapter"] for name in names] == ["ok"] * len(names), findings


def run_tests(interpreter, *arguments):
    path = f"{interpreter.parent}:{os.environ['PATH']}"
    done = execute([interpreter, "-m", "pytest", *arguments], cwd=REPOSITORY, seconds=1500, PATH=path)
    assert " passed" in done.stdout


@pytest.mark.parametrize(
    "requirements",
    [
        ("cupy-cuda12x", "nvidia-cuda-nvrtc-cu12", "nvidia-cuda-runtime-cu12"),
        ("cupy-cuda13x", "cuda-toolkit[nvrtc,cudart]==13.*"),
    ],
    ids=["cuda12", "cuda13"],
)
def test_plain_beside_cupy(requirements):
    interpreter = with_pip(requirements[0], REPOSITORY, "pytest", *requirements)
    check_adapters(interpreter, "cupy")
    check_main_job(interpreter)
    run_tests(interpreter, "tests/adapters/test_cupy.py", "-k", "log_are_cupys or changed or callbacks or memory")


@pytest.mark.parametrize("activated", [True, False])
def test_conda_with_no_system_gcc(activated):
    micromamba = shutil.which("micromamba") or pytest.skip("needs micromamba")
    prefix = HOME / "conda"
    packages = ["python=3.12", "pip", "cuda-nvcc", "cuda-nvrtc", "libnvjitlink", "cuda-version=13.*"]
    installer(
        micromamba, "install" if prefix.exists() else "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages
    )
    installer(prefix / "bin/python", "-m", "pip", "install", "--force-reinstall", REPOSITORY, "numpy")
    os.mkdir("bin")
    for program in ("sh", "bash", "rm", "uname", "dirname", "basename", "cat", "grep", "sed", "tr"):
        os.symlink(shutil.which(program), f"bin/{program}")
    variables = NO_NVCC | {"PATH": os.path.abspath("bin"), "CUDA_HOME": None}
    if activated:
        listed = execute([micromamba, "run", "-p", prefix, "/usr/bin/env", "-0"], **variables).stdout
        variables |= dict(pair.split("=", 1) for pair in listed.split("\0") if pair)
        assert "-ccbin" in variables["NVCC_PREPEND_FLAGS"]
    interpreter = prefix / "bin/python"
    assert {"nvcc", "nvlink"} <= set(check_main_job(interpreter, **variables).split())
    cli("clear")
    assert "NVRTC" in check_main_job(interpreter, **variables, PTXCACHE_BACKEND="nvrtc")
    check_adapters(interpreter, **variables)
    cli("cuda-home", "home", interpreter=interpreter, **variables)


def test_pip_install_user(tmp_path):
    interpreter = Path(sys.base_prefix, "bin/python3")
    user = {"PYTHONUSERBASE": tmp_path / "user"}
    flags = ["--user", "--no-compile", "--break-system-packages"]
    installer(interpreter, "-m", "pip", "install", *flags, f"{REPOSITORY}[cu13]", "cupy-cuda13x", **user)
    assert "NVRTC" in check_main_job(interpreter, PTXCACHE_BACKEND="nvrtc", **user)
    check_adapters(interpreter, "cupy", **user)


def test_uv_with_only_wheels():
    interpreter = with_uv("uv", f"{REPOSITORY}[cu13]", "cupy-cuda13x")
    assert "NVRTC" in check_main_job(interpreter, PTXCACHE_BACKEND="nvrtc", **NO_NVCC)
    check_adapters(interpreter, "cupy", **NO_NVCC)


@pytest.mark.parametrize("release", TORCH_PINS)
def test_the_cu12_extra_beside_torchs_pins(release):
    names = ("nvidia-cuda-nvrtc-cu12", "nvidia-cuda-runtime-cu12", "nvidia-nvjitlink-cu12")
    pins = [f"{name}=={version}" for name, version in zip(names, TORCH_PINS[release], strict=True)]
    interpreter = with_uv("pins", f"{REPOSITORY}[cu12]", "cupy-cuda12x", *pins)
    assert f"NVRTC {TORCH_PINS[release][0][:4]}" in check_main_job(interpreter, PTXCACHE_BACKEND="nvrtc", **NO_NVCC)
    check_adapters(interpreter, "cupy", **NO_NVCC)


@pytest.mark.parametrize("release", ["2.6.0", "2.9.1", "2.10.0"])
def test_older_torch(release):
    interpreter = with_uv("torch", f"{REPOSITORY}[cu12]", f"torch=={release}", "numpy", "setuptools", "pytest")
    done = python("print(ptxcache.install('torch')); import torch.utils.cpp_extension", interpreter)
    assert done.stdout == "True\n" and "ptxcache" not in done.stderr
    check_adapters(interpreter, "torch")
    if release != "2.6.0":
        run_tests(interpreter, "tests/frameworks/test_torch.py", "-k", "nvrtc_compiles")


@pytest.mark.parametrize(
    ("requirements", "adapters"),
    [
        (["torch", "tilelang", "kernel_tuner"], ["torch", "tilelang", "kernel_tuner"]),
        (["apache-tvm"], ["tvm"]),
        (["torch", "apache-tvm-tirx"], ["tirx"]),  # uv keeps the newest release of what comes first
    ],
    ids=["torch-tilelang-kernel_tuner", "tvm", "tirx"],
)
def test_the_newest_frameworks(requirements, adapters):
    interpreter = with_uv(adapters[0], *requirements, f"{REPOSITORY}[cu13]", "pytest", "ninja", "setuptools")
    check_adapters(interpreter, *adapters)
    check_main_job(interpreter)
    run_tests(interpreter, "-m", "in_ci", *(f"tests/frameworks/test_{name}.py" for name in adapters))


@pytest.mark.parametrize("triton", ["triton", "triton==3.4.*"])
def test_the_newest_jits_and_the_oldest_triton(triton):
    others = ["jax", "warp-lang"] if triton == "triton" else []
    interpreter = with_pip("jits", f"{REPOSITORY}[signing]", "pytest", "setuptools", triton, *others)
    run_tests(interpreter, "tests/frameworks/test_triton.py", "tests/frameworks/test_jit_folders.py")
