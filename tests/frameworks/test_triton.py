"""Triton under `ptxcache run`. Stock Triton with an empty cache is the judge."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, cli_json, entry_files, environment, execute, write

pytest.importorskip("triton")

APP = """
    import hashlib, triton, triton.language as tl
    from triton.backends.compiler import GPUTarget
    import config

    @triton.jit
    def helper(x):
        return x + config.Nested.OFFSET

    @triton.jit
    def fill(pointer):
        tl.store(pointer, helper(config.VALUE))

    def compiled(kernel=fill):
        result = triton.compile(triton.compiler.ASTSource(kernel, {"pointer": "*i32"}), GPUTarget("cuda", 90, 32))
        stores = [line.strip() for line in result.asm["ttir"].splitlines() if "constant" in line]
        return stores, len(result.asm["cubin"]) > 0

    if __name__ == "__main__":
        print(compiled())
    """
CONFIG = """
    import os, triton.language as tl
    RANK = os.getpid()
    VALUE = tl.constexpr(int(os.environ.get("VALUE", 100)))
    class Nested:
        OFFSET = tl.constexpr(1000)
    """
pods = itertools.count()


@pytest.fixture(autouse=True)
def project():
    write("app.py", APP), write("config.py", CONFIG), os.mkdir("tier")


def new_pod():
    home = Path(f"pod{next(pods)}").absolute()
    return {"TRITON_HOME": home, "PTXCACHE_DIR": home / "cache", "PTXCACHE_SHARED": "tier", "PTXCACHE_PUSH": "tier"}


def check(counts, pod=None, program="app.py", **variables):
    stock = execute([sys.executable, program], **new_pod() | variables).stdout
    done = cli("run", "--stats", program, **(pod or new_pod()) | variables)
    assert done.stdout == stock != "" and f"ptxcache: {counts}" in done.stderr, done.stderr
    return done


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.mark.in_ci
def test_a_new_pod_compiles_nothing_and_a_changed_constant_compiles_again():
    check("0 hits, 1 miss")
    check("1 hit, 0 misses", PTXCACHE_FROZEN=1)
    check("0 hits, 1 miss", VALUE=200)
    edit("config.py", "1000", "2000")
    check("0 hits, 1 miss")
    assert cli_json("list", "--from", "tier")[0]["name"] == "fill"


def test_a_changed_constant_is_noticed_in_a_warm_home_too():
    pod = new_pod()
    check("0 hits, 1 miss", pod)
    check("no compile", pod)
    check("0 hits, 1 miss", pod, VALUE=200)
    check("1 hit, 0 misses", pod)


ROUTES = {
    "an array": ("import numpy; TABLE = numpy.array([VALUE])", "int(config.TABLE[0])"),
    "an item": ("class Table:\n  def __getitem__(self, key): return VALUE\nTABLE = Table()", "config.TABLE[0]"),
    "a property": ("class Table:\n  first = property(lambda self: VALUE)\nTABLE = Table()", "config.TABLE.first"),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_value_that_a_function_reads(route):
    if not hasattr(sys.modules["triton"], "constexpr_function"):
        pytest.skip("needs a newer Triton")
    pytest.importorskip("numpy")
    definition, expression = ROUTES[route]
    write("config.py", f"import os\nVALUE = int(os.environ['SIZE'])\n{definition}")
    edit("app.py", "helper(config.VALUE)", "value()")
    edit(
        "app.py",
        "@triton.jit\ndef fill",
        f"@triton.constexpr_function\ndef value():\n    return {expression}\n@triton.jit\ndef fill",
    )
    check("0 hits, 1 miss", SIZE=100)
    check("1 hit, 0 misses", SIZE=100)
    check("0 hits, 1 miss", SIZE=200)


def test_a_tuner_whose_configurations_json_cannot_hold_only_measures():
    code = """
        import app, triton, triton.language as tl
        for value in (tl.float16, (16, 32)):
            configs = [triton.Config({"X": value})]
            triton.autotune(configs, key=[], do_bench=print)(app.fill).check_disk_cache((1,), configs, lambda: print("measured"))
        """
    assert cli("run", write("tuner.py", code), **new_pod()).stdout.split() == ["measured"] * 2


def test_another_gpu_and_another_package_miss():
    check("0 hits, 1 miss")
    write("more/thing-1.0.dist-info/RECORD", "")
    check("0 hits, 1 miss", PYTHONPATH=os.pathsep.join([os.path.abspath("more"), *sys.path[1:]]))
    code = """
        import ptxcache.adapters.jits.machine as machine, app
        machine.gpus_and_driver = lambda: (("Another GPU",), "1.0")
        print(app.compiled())
        """
    check("0 hits, 1 miss", program=write("other.py", code))


def test_a_damaged_or_unsigned_entry_is_compiled_again():
    pytest.importorskip("cryptography")
    check("0 hits, 1 miss")
    trusted = cli_json("keygen", "key")["public_key"]
    assert "not signed" in check("0 hits, 1 miss", PTXCACHE_TRUSTED_KEYS=trusted, PTXCACHE_PUSH=None).stderr
    for path in entry_files("tier"):
        path.write_bytes(path.read_bytes()[:-1])
    assert "although the cache is frozen" in check("0 hits, 1 miss", PTXCACHE_FROZEN=1).stderr


@pytest.mark.in_ci
def test_four_ranks_compile_once():
    ranks = 'for rank in 0 1 2 3; do TRITON_HOME=rank$rank "$0" app.py >said$rank & done; wait'
    done = cli("run", "--stats", "sh", "-c", ranks, sys.executable)
    (said,) = {Path(f"said{rank}").read_text() for rank in range(4)}
    assert "1100" in said and "3 hits, 1 miss," in done.stderr


def test_a_failed_compile_whose_error_is_kept_holds_up_no_other_rank():
    code = """
        import app, triton, triton.language as tl
        @triton.jit
        def wrong(pointer):
            tl.static_assert(False)
        try:
            app.compiled(wrong)
        except triton.CompilationError as error:
            kept = error
            print("failed", flush=True)
        try: input()
        except EOFError: pass
        """
    command = [sys.executable, "-m", "ptxcache", "run", write("failing.py", code)]
    pod = new_pod()
    with subprocess.Popen(command, env=environment(**pod), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline()
        second = execute(command, seconds=60, **pod)
    assert second.stdout == "failed\n" and "waiting" not in second.stderr


def test_install_and_a_programs_own_manager():
    code = """
        import ptxcache, app
        print(ptxcache.install("triton"), app.compiled()[1], len(ptxcache.Cache().entries()))
        """
    own = {"TRITON_CACHE_MANAGER": "triton.runtime.cache:FileCacheManager"}
    assert execute([sys.executable, write("main.py", code)], **new_pod() | own).stdout == "False True 0\n"
    assert execute([sys.executable, "main.py"], **new_pod()).stdout == "True True 1\n"


@pytest.mark.gpu("torch")
def test_tuning_results_and_launchers_travel():
    code = """
        import torch, triton, triton.language as tl
        @triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128, 256)], key=["n"])
        @triton.jit
        def double(x, y, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(y + at, 2 * tl.load(x + at))
        x, y = torch.arange(1024.0, device="cuda"), torch.empty(1024, device="cuda")
        double[lambda meta: (1024 // meta["BLOCK"],)](x, y, 1024)
        print(y.sum().item(), double.best_config)
        """
    cold = cli("run", "--with", "triton", write("tuned.py", code), **new_pod())
    warm = cli("run", "--with", "triton", "--stats", "tuned.py", **new_pod(), PTXCACHE_FROZEN=1)
    assert cold.stdout == warm.stdout and cold.stdout.startswith("1047552.0")
    assert " 0 misses" in warm.stderr and "triton-tuner" in warm.stderr
