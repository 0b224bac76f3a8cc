import sys

import pytest
from support import REPOSITORY, cli, execute, in_two_places

import ptxcache

pytest.importorskip("tvm_tirx")


def exported(arguments):
    return f"print(len(export('.', build({arguments})).read_text()))"


@pytest.mark.in_ci
def test_a_kernel():
    cold, warm = in_two_places("tirx_complex", exported("double, None"))
    assert (cold[:2], warm[:2]) == ((0, 1), (1, 0)) and cold[2] == warm[2]


def test_a_users_pass_and_a_change_to_it():
    for formulas in ("FOUR_PRODUCTS", "THREE_PRODUCTS"):
        assert [run[:2] for run in in_two_places("tirx_complex", exported(f"formulas={formulas}"))] == [(0, 1), (1, 0)]
    assert len({entry.key for entry in ptxcache.Cache().entries()}) == 2


def test_a_built_module_is_warmed_with_no_gpu():
    code = "print(ptxcache.warm(build(), arch=['sm_80', 'sm_90']).built, ptxcache.warm(build()).cached)"
    assert [run[2] for run in in_two_places("tirx_complex", code)] == ["2 1", "0 1"]
    assert in_two_places("tirx_complex", exported("arch='sm_80'"), PTXCACHE_FROZEN=1)[0][:2] == (1, 0)


@pytest.mark.gpu("torch")
def test_on_the_gpu_directly_and_through_tvm_ffi():
    command = [sys.executable, REPOSITORY / "examples/frameworks/tirx_complex.py", "--gpu"]
    home = cli("cuda-home", "home").stdout.strip()
    for frozen in (0, 1):
        assert execute(command, CUDA_HOME=home, PTXCACHE_FROZEN=frozen).stdout.count("matches PyTorch") == 2
