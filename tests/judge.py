"""Plain nvcc, as the judge of what a source means."""

import re
import tempfile
from pathlib import Path

import pytest
from support import execute, tool

from ptxcache.binary.elf import Cubin
from ptxcache.toolchain.nvcc.link import nvvm_folder


def _linked_with_lto(objects, options, folder):
    """By nvlink itself, since nvcc neither finds a wheel's libnvvm nor hands the arithmetic options on."""
    words = " ".join(options)
    fast = "use_fast_math" in words
    arithmetic = {"ftz": fast, "prec-div": not fast, "fmad": True}
    arithmetic |= {name: value == "true" for name, value in re.findall(r"-(ftz|prec-div|fmad)=(\w+)", words)}
    nvlink = tool("nvlink")
    command = [nvlink.path, "-arch=sm_90", "-dlto", f"-nvvmpath={nvvm_folder(nvlink, folder)}", *objects]
    command += [f"-Xnvvm=-{name.replace('fmad', 'fma')}={int(value)}" for name, value in arithmetic.items()]
    command += [word for word in options if word.startswith("-Xptxas")]
    command += [word for word in re.findall(r"-maxrregcount=\d+", words)[-1:] if word != "-maxrregcount=0"]
    command += ["-Xptxas=--fmad=false"] * (not arithmetic["fmad"]) + ["-Xptxas=-lineinfo"] * ("-lineinfo" in options)
    execute([*command, *(f"-L{path}" for path in nvlink.library_dirs), "-lcudadevrt", "-o", f"{folder}/out"])
    return Path(folder, "out").read_bytes()


def nvcc(source, *options, output="ptx", status=0):
    """What nvcc makes of a source, or of a list of sources that it links."""
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for index, text in enumerate(source if isinstance(source, list) else [source]):
            files.append(Path(folder, f"kernel{index or ''}.cu"))
            files[-1].write_bytes(text if isinstance(text, bytes) else text.encode())
        command = [tool("nvcc").path, *options, *([] if any("arch" in o for o in options) else ["-arch=sm_90"])]
        if "-dlto" in options:
            # Objects first, as a build system would.
            for index, file in enumerate(files):
                execute([*command, "-dc", file, "-o", f"{file}.o"])
                files[index] = f"{file}.o"
            return _linked_with_lto(files, options, folder)
        command += ["-dlink", "-rdc=true", "-cudadevrt=none"] if isinstance(source, list) else []
        done = execute([*command, f"-{output}", *files, "-o", f"{folder}/out"], status=status)
        return None if done.returncode else Path(folder, "out").read_bytes()


def asking(preamble, *expressions):
    """A source whose PTX shows the value of each integer expression."""
    values = "".join(f"(long long)({expression}),\n" for expression in expressions)
    return f"{preamble}\n__device__ long long answers[] = {{\n{values} -1}};\n"


def answers_in(ptx):
    listed = re.search(rb"answers\[\d+\] = \{([^}]*)", ptx)[1]
    data = bytes(map(int, listed.split(b",")))
    return [int.from_bytes(data[at : at + 8], "little", signed=True) for at in range(0, len(data) - 8, 8)]


def machine_code(image, *kernels):
    cubin = Cubin(image)
    found = {name: cubin.section(f".text.{name}") for name in kernels or cubin.kernels()}
    assert found and all(found.values())
    return found


def require_same_release():
    """Only then can NVRTC's machine code be expected to be nvcc's, byte for byte."""
    if tool("nvrtc").release != tool("nvcc").release:
        pytest.skip(f"NVRTC {tool('nvrtc').version} and nvcc {tool('nvcc').version} make different machine code")


def whole_code(image):
    """All of a cubin that is loaded onto the GPU. nvcc puts a hash of its file's path into some names."""
    sections = Cubin(image).loaded_sections()
    return sorted((re.sub(r"_[0-9a-f]{8}(_\d+)?", "", name), data) for name, data in sections.items())
