"""One contender on one workload, in this process: `contenders.py NAME WORKLOAD COUNT FOLDER [FIRST [threads]]`.

A contender sets up its context and returns (build, launch). The clock runs around `build`, from
source text to a loaded function. Every function is then launched and its result checked.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import workloads

BLOCK = (workloads.THREADS, 1, 1)
imports = {}


class TimedImport:
    def __enter__(self):
        self.started = time.perf_counter()

    def __exit__(self, *_):
        imports["ms"] = (time.perf_counter() - self.started) * 1000


def pycuda_launch():
    import pycuda.autoinit  # noqa: F401
    from pycuda import driver

    def launch(function, x):
        function(driver.InOut(x), block=BLOCK)
        return x

    return launch


def ptxcache(folder, threaded):
    launch = pycuda_launch()
    with TimedImport():
        import ptxcache

    def build(sources, n):
        module = ptxcache.build(sources, lto=False)
        return (lambda: module.get_function("k")) if threaded else module.get_function("k")

    return build, launch


def ptxcache_nvrtc(folder, threaded):
    os.environ["PTXCACHE_BACKEND"] = "nvrtc"
    return ptxcache(folder, threaded)


def ptxcache_calls(folder, threaded):
    launch = pycuda_launch()
    with TimedImport():
        import ptxcache

    def build(sources, n):
        module = ptxcache.link_modules([ptxcache.compile_to_ptx(source) for source in sources])
        return ptxcache.get_function_from_module(module, "k")

    return build, launch


def floor(folder, threaded):
    launch = pycuda_launch()
    from pycuda import driver

    def build(sources, n):
        try:
            with open(f"{folder}/{n}.cubin", "rb") as file:
                return driver.module_from_buffer(file.read()).get_function("k")
        except FileNotFoundError:
            import ptxcache

            with open(f"{folder}/{n}.cubin", "wb") as file:
                file.write(ptxcache.build(sources, lto=False).image)
            return build(sources, n)

    return build, launch


def pycuda(folder, threaded):
    launch = pycuda_launch()
    from pycuda import driver

    with TimedImport():
        from pycuda import compiler
    arch = "sm_{}{}".format(*driver.Context.get_device().compute_capability())

    def build(sources, n):
        if threaded:  # other threads have no context, so they compile and this one loads
            image = compiler.compile(sources[0], no_extern_c=True, arch=arch)
            return lambda: driver.module_from_buffer(image).get_function("k")
        if len(sources) == 1:
            return compiler.SourceModule(sources[0], no_extern_c=True).get_function("k")
        module = compiler.DynamicModule(no_extern_c=True)
        for source in sources:
            module.add_source(source, ["-rdc=true"])
        return module.link().get_function("k")

    return build, launch


def cupy(folder, threaded):
    with TimedImport():
        import cupy
    cupy.cuda.runtime.free(0)

    def build(sources, n):
        (source,) = sources
        function = cupy.RawModule(code=source, options=("-std=c++17",)).get_function("k")
        return (lambda: function) if threaded else function

    def launch(function, x):
        on_device = cupy.asarray(x)
        function((1,), BLOCK, (on_device,))
        return on_device.get()

    return build, launch


def cuda_core(folder, threaded):
    with TimedImport():
        from cuda import core
        from cuda.core.utils import FileStreamProgramCache
    device = core.Device()
    device.set_current()
    cache, arch = FileStreamProgramCache(folder), f"sm_{device.arch}"

    def build(sources, n):
        linked = len(sources) > 1
        options = core.ProgramOptions(arch=arch, relocatable_device_code=linked or None)
        codes = [core.Program(s, "c++", options).compile("ptx" if linked else "cubin", cache=cache) for s in sources]
        code = core.Linker(*codes, options=core.LinkerOptions(arch=arch)).link("cubin") if linked else codes[0]
        return code.get_kernel("k")

    def launch(function, x):
        import cupy

        on_device = cupy.asarray(x)
        core.launch(device.default_stream, core.LaunchConfig(grid=1, block=BLOCK), function, on_device.data.ptr)
        device.sync()
        return on_device.get()

    return build, launch


def main(name, workload, count, folder, first=1, threaded=False):
    os.environ.update(
        PTXCACHE_DIR=folder, CUPY_CACHE_DIR=folder, XDG_CACHE_HOME=folder, CUDA_CACHE_PATH=f"{folder}/driver"
    )
    build, launch = globals()[name](folder, bool(threaded))
    sources = {n: getattr(workloads, workload)(n) for n in range(int(first), int(first) + int(count))}
    functions, times = [], []
    for n in [None] if threaded else sources:
        started = time.perf_counter()
        if threaded:
            with ThreadPoolExecutor(len(sources)) as threads:
                functions = [load() for load in threads.map(build, sources.values(), sources)]
        else:
            functions.append(build(sources[n], n))
        times.append((time.perf_counter() - started) * 1000)
    for n, function in zip(sources, functions, strict=True):
        result = launch(function, np.ones(workloads.THREADS, np.float32))
        np.testing.assert_allclose(result[0], workloads.expected(workload, n), rtol=1e-6)
    del functions, function
    print(json.dumps({"times": times, "import": imports.get("ms")}))


if __name__ == "__main__":
    main(*sys.argv[1:])
