"""PyCUDA's module classes, with cached compiles and links."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ...api.cache import lookup_for
from ...api.functions import link
from ...api.link_arguments import link_extras
from ...base.config import settings
from ...binary.kinds import Kind
from ...errors import LinkError, ToolchainError
from ...jobs.link import LinkJob
from ...request.arch import number, parse_arch
from ...request.choice import Choice
from ...request.link import LinkInput, LinkRequest, find_library, fit_target
from ...runtime.context import pycuda_driver
from ...runtime.device import detect_arch
from ...runtime.module import kernels_of_module
from ...toolchain.driver import is_newer_than_driver
from ..patches import expect_failure
from .compiler import cache_for, code_in, compile_with_defaults, default_flags, drop_in_choice, warn_at_caller

_LINK_OPTIONS = {"MAX_REGISTERS": "-maxrregcount={}", "OPTIMIZATION_LEVEL": "-O{}"}


def _warn_if_too_new(arch: str | None) -> None:
    driver = pycuda_driver()
    try:
        too_new = arch and divmod(number(parse_arch(arch)), 10) > driver.Context.get_device().compute_capability()
    except (driver.Error, TypeError, ValueError):
        return
    if too_new:
        warn_at_caller("trying to compile for a compute capability higher than selected GPU")


def _bind(holder: Any, module: Any, kernels: dict[str, str] | None) -> None:
    holder.module = module
    holder.ptxcache_kernels = kernels  # so that get_function_from_module knows their C++ names
    for method in ("get_global", "get_texref", "get_surfref"):
        if hasattr(module, method):
            setattr(holder, method, getattr(module, method))


class _CudaModule:
    module: Any

    def get_function(self, name: str) -> Any:
        return self.module.get_function(name)


class SourceModule(_CudaModule):
    """One source, compiled and loaded into the current context."""

    def __init__(
        self,
        source: str,
        nvcc: str = "nvcc",
        options: Iterable[str] | None = None,
        keep: bool = False,
        no_extern_c: bool = False,
        arch: str | None = None,
        code: str | None = None,
        cache_dir: Any = None,
        include_dirs: Iterable[str] | None = None,
    ) -> None:
        _warn_if_too_new(arch)
        entry = compile_with_defaults(
            source, nvcc, options, keep, no_extern_c, arch, code, cache_dir, include_dirs, Kind.CUBIN
        )
        _bind(self, pycuda_driver().module_from_buffer(entry.data), entry.record["kernels"])


class _Linker:
    """Takes what `pycuda.driver.Linker` takes, and links through the cache where it can."""

    def __init__(
        self, handler: Callable[[bool, str, str], None] | None, options: Any, verbose: bool, cache_dir: Any
    ) -> None:
        self._handler = handler
        self._options = list(options or ())
        self._verbose = verbose
        self._cache_dir = cache_dir
        self._inputs: list[tuple[bytes, Any, str]] = []
        self.libraries: list[str] = []
        self.kernels: dict[str, str] | None = None

    def add_data(self, data: Any, input_type: Any, name: str = "unknown") -> None:
        self._inputs.append((data.encode() if isinstance(data, str) else bytes(data), input_type, name))

    def add_file(self, filename: str, input_type: Any) -> None:
        self.add_data(Path(filename).read_bytes(), input_type, os.path.basename(filename))

    def link_module(self) -> Any:
        driver = pycuda_driver()
        if any(str(option) not in _LINK_OPTIONS for option, _ in self._options):
            return self._link_in_driver(driver)
        options = [_LINK_OPTIONS[str(option)].format(value) for option, value in self._options]
        if self._verbose:
            options.append("-Xptxas=-v")
        now = settings()
        try:
            if not self._inputs:
                raise ValueError("there is nothing to link")
            extras = link_extras(options, self.libraries)
            cache = cache_for(self._cache_dir, now)
            linked = link([data for data, _, _ in self._inputs], extras, None, drop_in_choice(now), cache, now)
        except ToolchainError:
            return self._link_in_driver(driver)
        except (LinkError, ValueError) as error:
            expect_failure()
            if self._handler is not None:
                self._handler(False, "", str(error))  # noqa: FBT003
            raise driver.LogicError(str(error)) from error
        if self._handler is not None:
            self._handler(True, linked.log, "")  # noqa: FBT003
        self.kernels = kernels_of_module(linked)
        return driver.module_from_buffer(linked.image)

    def _assembled(self, ptx: bytes, name: str) -> bytes:
        now = settings()
        inputs = [LinkInput.of(ptx, name)]
        arch = fit_target(detect_arch(), inputs, chosen=False)
        request = LinkRequest(inputs, (), (), arch, drop_in_choice(now), relocatable=True)
        return lookup_for(cache_for(self._cache_dir, now), now).fetch(LinkJob(request))[0].data

    def _link_in_driver(self, driver: Any) -> Any:
        linker = driver.Linker(self._handler, self._options or None, self._verbose)
        for data, input_type, name in self._inputs:
            if is_newer_than_driver(data):  # the driver would refuse this PTX, but it takes the machine code
                data, input_type = self._assembled(data, name), driver.jit_input_type.CUBIN
            linker.add_data(data, input_type, name)
        for name in self.libraries:
            linker.add_file(_toolkit_library(name), driver.jit_input_type.LIBRARY)
        return linker.link_module()


def _toolkit_library(name: str) -> str:
    from ...toolchain.discovery import installed_linkers

    folders = [f"{os.environ.get('CUDA_ROOT', '/usr/local/cuda')}/lib64"]
    folders += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    path = find_library(name, folders)
    if path is None:
        path = find_library(name, [folder for tool in installed_linkers(Choice.AUTO) for folder in tool.library_dirs])
    if path is None:
        raise OSError(f'CUDA SDK library file "lib{name}.a" not found')
    return path


class DynamicModule(_CudaModule):
    """Several sources, PTX files and libraries, linked into one module."""

    def __init__(
        self,
        nvcc: str = "nvcc",
        link_options: Any = None,
        keep: bool = False,
        no_extern_c: bool = False,
        arch: str | None = None,
        code: str | None = None,
        cache_dir: Any = None,
        include_dirs: Iterable[str] | None = None,
        message_handler: Callable[[bool, str, str], None] | None = None,
        log_verbose: bool = False,
        cuda_libdir: str | None = None,
    ) -> None:
        pycuda_driver().Context.get_device()  # with no context, fail here as PyCUDA does
        _warn_if_too_new(arch)
        self.linker: Any = _Linker(message_handler, link_options, log_verbose, cache_dir)
        self.nvcc = nvcc
        self.keep = keep
        self.no_extern_c = no_extern_c
        self.arch = arch
        self.code = code
        self.cache_dir = cache_dir
        self.include_dirs = include_dirs or []
        self.cuda_libdir = cuda_libdir
        self.libdir: str | None = None
        self.libptn: str | None = None
        self.module = None

    def add_source(
        self, source: str, nvcc_options: Iterable[str] | None = None, name: str = "kernel.ptx"
    ) -> DynamicModule:
        shared = self.keep, self.no_extern_c, self.arch, self.code, self.cache_dir, self.include_dirs
        ptx = code_in(compile_with_defaults(source, self.nvcc, nvcc_options, *shared, Kind.PTX))
        return self.add_data(ptx, pycuda_driver().jit_input_type.PTX, name)

    def add_data(self, data: Any, input_type: Any, name: str = "unknown") -> DynamicModule:
        self.linker.add_data(data, input_type, name)
        return self

    def add_file(self, filename: str, input_type: Any) -> DynamicModule:
        self.linker.add_file(filename, input_type)
        return self

    def add_stdlib(self, libname: str) -> DynamicModule:
        self.libdir = self.libdir or self.cuda_libdir
        self.libptn = "%s.lib" if os.name == "nt" else "lib%s.a"
        if self.libdir is None and libname == "cudadevrt" and isinstance(self.linker, _Linker):
            self.linker.libraries.append(libname)  # by name, so that a warm link needs no toolkit
            return self
        path = _toolkit_library(libname) if self.libdir is None else os.path.join(self.libdir, self.libptn % libname)
        if not os.path.isfile(path):
            raise OSError(f'CUDA SDK library file "{path}" not found')
        return self.add_file(path, pycuda_driver().jit_input_type.LIBRARY)

    def link(self) -> DynamicModule:
        _bind(self, self.linker.link_module(), getattr(self.linker, "kernels", None))
        self.linker = None
        return self


class DynamicSourceModule(DynamicModule):
    """One source, linked with the device runtime so that its kernels can launch kernels."""

    def __init__(
        self,
        source: str,
        nvcc: str = "nvcc",
        options: Iterable[str] | None = None,
        keep: bool = False,
        no_extern_c: bool = False,
        arch: str | None = None,
        code: str | None = None,
        cache_dir: Any = None,
        include_dirs: Iterable[str] | None = None,
        cuda_libdir: str | None = None,
    ) -> None:
        super().__init__(nvcc, None, keep, no_extern_c, arch, code, cache_dir, include_dirs, cuda_libdir=cuda_libdir)
        self.add_source(source, [*(default_flags() if options is None else options), "-rdc=true"])
        self.add_stdlib("cudadevrt").link()
