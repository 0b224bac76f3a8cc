"""Plain nvcc, as the judge of what a source means."""

import re
import tempfile
from pathlib import Path

from support import execute, tool

from ptxcache.binary.elf import Cubin
from ptxcache.toolchain.nvcc.link import nvvm_folder


def nvcc(source, *options, output="ptx", status=0):
    """What nvcc makes of a source, or of a list of sources that it links."""
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for index, text in enumerate(source if isinstance(source, list) else [source]):
            files.append(Path(folder, f"kernel{index or ''}.cu"))
            files[-1].write_bytes(text if isinstance(text, bytes) else text.encode())
        command = [tool("nvcc").path, *options, *([] if any("arch" in o for o in options) else ["-arch=sm_90"])]
        if "-dlto" in options:
            # Objects first, as a build system would. A toolkit made of wheels has libnvvm in another place.
            for index, file in enumerate(files):
                execute([*command, "-dc", file, "-o", f"{file}.o"])
                files[index] = f"{file}.o"
            command += ["-Xnvlink", f"-nvvmpath={nvvm_folder(tool('nvlink'), folder)}"]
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


def same_release():
    """Only then can NVRTC's machine code be expected to be nvcc's, byte for byte."""
    return tool("nvrtc").release == tool("nvcc").release
