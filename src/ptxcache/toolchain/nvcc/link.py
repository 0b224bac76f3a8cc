"""Linking with ptxas and nvlink."""

from __future__ import annotations

import glob
import os

from ...base.files import write_scratch
from ...base.programs import EXE
from ...binary.kinds import Kind
from ...request.link import LinkRequest
from ...request.option_routing import split_link_options
from ..commands import read_output, run_or_fail
from ..linking import link_in_two_steps, link_named, mixes_ltoir
from ..tools import Tool


def nvvm_folder(tool: Tool, folder: str) -> str:
    """nvlink wants nvvm/lib64/libnvvm.so, which a toolkit made of wheels has under another name."""
    nvvm = tool.fields["nvvm"]
    elsewhere = sorted(glob.glob(f"{glob.escape(nvvm)}/../lib*/libnvvm.so*"))
    if os.path.exists(f"{nvvm}/lib64/libnvvm.so") or not elsewhere:
        return nvvm
    if not os.path.exists(f"{folder}/nvvm"):
        os.makedirs(f"{folder}/nvvm/lib64")
        os.symlink(elsewhere[-1], f"{folder}/nvvm/lib64/libnvvm.so")
        os.symlink(f"{nvvm}/libdevice", f"{folder}/nvvm/libdevice")
    return f"{folder}/nvvm"


def _beside(tool: Tool, program: str) -> str:
    return os.path.join(os.path.dirname(tool.path), program + EXE)


def _command(request: LinkRequest, tool: Tool, folder: str) -> list[str]:
    by_tool = split_link_options(request.options)
    has_ltoir = request.inputs[0].kind == Kind.LTOIR
    if request.relocatable and not has_ltoir:
        return [_beside(tool, "ptxas"), "-c", *by_tool.ptxas]
    command = [tool.path, *by_tool.linker]
    if by_tool.ptxas:
        command.append(f"-Xptxas={' '.join(by_tool.ptxas)}")
    if "-g" in by_tool.ptxas:
        command.append("-g")
    if has_ltoir:
        command += ["-dlto", f"-nvvmpath={nvvm_folder(tool, folder)}"]
        # The square root's precision is fixed in the LTO-IR already, and nvlink refuses to be told it again.
        command += [f"-Xnvvm={word}" for word in by_tool.lto if not word.startswith("-prec-sqrt")]
        command += [word for word in by_tool.ptxas if word.startswith("-maxrregcount=")][-1:]
        if request.relocatable:
            command += ["-force-partial-lto", "-emit-ptx"]
    return command


def link_with_nvlink(request: LinkRequest, tool: Tool, folder: str) -> tuple[bytes, str]:
    def link_once(request: LinkRequest, files: list[str]) -> tuple[bytes, str]:
        for item, file in zip(request.inputs, files, strict=True):
            write_scratch(f"{folder}/{file}", item.data)
        log = run_or_fail([*_command(request, tool, folder), f"-arch={request.arch}", *files, "-o", "result"], folder)
        return read_output(f"{folder}/result", log), log

    # Given LTO-IR beside other inputs, nvlink drops all its code and reports success.
    return link_in_two_steps(request, link_once) if mixes_ltoir(request) else link_named(request, link_once)
