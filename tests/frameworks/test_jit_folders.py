"""JAX, Warp and Inductor on the CPU: a new pod gets what the last one made."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support import cli, execute, write

PROGRAMS = {
    "jax": """
        import jax, jax.numpy as jnp, settings
        print(jax.jit(jax.grad(lambda x: jnp.sin(x * settings.SCALE).sum()))(jnp.arange(3.0)))
        """,
    "warp": """
        import warp as wp, settings
        wp.config.quiet = True
        SCALE = wp.constant(settings.SCALE)
        @wp.kernel
        def scale(x: wp.array(dtype=float)):
            x[wp.tid()] *= SCALE
        x = wp.array([1.0, 2.0], dtype=float, device="cpu")
        wp.launch(scale, 2, [x], device="cpu")
        print(x.numpy())
        """,
    "inductor": """
        import torch, settings
        print(torch.compile(lambda x: x.sin() * settings.SCALE)(torch.arange(3.0)))
        """,
}


def in_a_new_pod(*command, **variables):
    pod = Path("pod").absolute()
    shutil.rmtree(pod, ignore_errors=True)
    (pod / "tmp").mkdir(parents=True)
    places = {"HOME": pod, "XDG_CACHE_HOME": None, "TMPDIR": pod / "tmp", "PTXCACHE_DIR": None, "JAX_PLATFORMS": "cpu"}
    return execute([sys.executable, *command], PTXCACHE_SHARED="tier", PTXCACHE_PUSH="tier", **places | variables)


def under_run(name, **variables):
    """The last line that the program prints, and how many files were put back and made."""
    done = in_a_new_pod("-m", "ptxcache", "run", "--stats", "app.py", **variables)
    counts = re.search(rf"{name}: (\d+) files put back, (\d+) made", done.stderr)
    assert counts, done.stderr
    return done.stdout.splitlines()[-1], int(counts[1]), int(counts[2])


@pytest.fixture(autouse=True)
def project():
    os.mkdir("tier"), write("settings.py", "SCALE = 2.0")


@pytest.mark.in_ci
@pytest.mark.parametrize("name", ["jax", "warp"])
def test_a_new_pod_makes_nothing_until_the_code_changes(name):
    pytest.importorskip(name)
    stock = in_a_new_pod(write("app.py", PROGRAMS[name])).stdout.splitlines()[-1]
    result, put_back, made = under_run(name)
    assert (result, put_back) == (stock, 0) and under_run(name, PTXCACHE_FROZEN=1) == (stock, made, 0)
    write("settings.py", "SCALE = 3.0")
    assert under_run(name)[:2] == (in_a_new_pod("app.py").stdout.splitlines()[-1], 0)


def test_inductor():
    pytest.importorskip("torch")
    write("app.py", PROGRAMS["inductor"])
    result, _, made = under_run("inductor")
    assert result == "tensor([0.0000, 1.6829, 1.8186])" and under_run("inductor") == (result, made, 0)


def test_the_programs_own_jax_folder_wins_even_late():
    pytest.importorskip("jax")
    code = """
        import jax
        jax.numpy.arange(3)
        assert jax.config.jax_compilation_cache_dir is None
        jax.config.update("jax_compilation_cache_dir", "own")
        assert jax.config.jax_persistent_cache_min_compile_time_secs == 1
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.numpy.arange(5.0) + 1
        """
    cli("run", write("app.py", code), JAX_PLATFORMS="cpu")
    assert os.listdir("own") and not list(Path(os.environ["PTXCACHE_DIR"]).glob("*/tmp/*"))


def test_the_work_of_a_terminated_pool_is_all_stored():
    pytest.importorskip("jax")
    code = """
        import jax, multiprocessing
        def work(size):
            return float(jax.jit(jax.numpy.sum)(jax.numpy.ones(size)))
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(2) as pool:
                print(pool.map(work, range(1, 5), 1))
        """
    write("app.py", code)
    result, _, made = under_run("jax")
    assert result == "[1.0, 2.0, 3.0, 4.0]" and under_run("jax") == (result, made, 0)
