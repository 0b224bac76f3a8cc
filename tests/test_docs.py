"""The commands in the recipes, and the links between the pages."""

import os
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path
from string import Template

import pytest
from support import NO_NVCC, REPOSITORY, bare_python, cli, cli_json, execute

import ptxcache
from ptxcache.cli.parser import make_parser

RECIPES = re.findall(r"```\w+\n(.*?)```", (REPOSITORY / "docs/recipes.md").read_text(), re.DOTALL)


def follow(recipe, variables, interpreter=sys.executable):
    """Run a recipe's own commands, with the variables that it sets. Returns their output."""
    output, variables = "", dict(variables)
    for line in recipe.splitlines():
        line = re.sub(r"^(- run:|RUN|CMD|srun) ", "", line.strip())
        line = re.sub(r"^(PTXCACHE_\w+): ", r"export \1=", line)
        if line.startswith(("export ", "ENV ", "ptxcache ", "python ")):
            program, *words = shlex.split(Template(line).substitute(variables))
            if program in ("export", "ENV"):
                variables |= dict(word.split("=", 1) for word in words)
            else:
                prefix = [interpreter, "-m", "ptxcache"] if program == "ptxcache" else [sys.executable]
                output += execute([*prefix, *words], cwd="project", **variables).stdout
    return output


@pytest.fixture(autouse=True)
def project():
    shutil.copytree(REPOSITORY / "examples/complex", "project")


def test_github_actions():
    assert "4 built" in follow(RECIPES[0], {})
    assert "4 cached" in follow(RECIPES[0], {}) and "Wrote" in follow(RECIPES[0], {})


def test_docker(tmp_path):
    first, second = RECIPES[1].split("\n\n")
    follow(first, {})
    bare = bare_python("bare")["interpreter"]
    output = follow(second, {"PTXCACHE_DIR": tmp_path / "second-stage", **NO_NVCC}, bare)
    assert "0 missing" in output and "from the cache" in output


def test_slurm(tmp_path):
    def node(name):
        (tmp_path / name).mkdir()
        return {"HOME": tmp_path, "TMPDIR": tmp_path / name, "SLURM_ARRAY_TASK_ID": name, "SLURM_ARRAY_TASK_COUNT": 4}

    for index in "1234":
        follow(RECIPES[2], node(index))
    output = follow(RECIPES[3], node("gpu-node"))
    assert "0 missing" in output and "from the cache" in output


def test_every_link_has_its_page_and_heading():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for file, heading in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_text()
            anchors = [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)
            ]
            assert not heading or heading in anchors, f"{page.name}: {file}#{heading}"


def test_every_command_and_option_is_in_the_reference():
    reference = (REPOSITORY / "docs/command.md").read_text()
    for name, parser in make_parser()._subparsers._group_actions[0].choices.items():
        assert f"`{name}" in reference
        for action in parser._actions[1:]:
            assert not action.option_strings or any(flag in reference for flag in action.option_strings), action


def test_the_readmes_example_runs_as_pasted():
    example = re.search(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)[1]
    said = [execute([sys.executable, "-c", example]).stdout.splitlines()[0] for _ in range(2)]
    assert said == ["['scale'] compiled", "['scale'] from the cache"]


def test_the_shipped_example_builds_its_wheel_with_no_gpu():
    pytest.importorskip("hatchling")
    shutil.rmtree("project")
    shutil.copytree(REPOSITORY / "examples/shipped", "project")
    commands = re.search(r"```sh\n(.*?)```", Path("project/README.md").read_text(), re.DOTALL)[1]
    follow(commands.replace("pip wheel", "pip wheel --no-build-isolation --no-index"), {})
    with zipfile.ZipFile(next(Path("project/dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert len(cli_json("list", "--from", "site/smooth/kernels.zip")) == 4


@pytest.mark.gpu("cupy")
def test_the_shipped_example_compiles_nothing_on_the_gpu():
    shutil.copytree(REPOSITORY / "examples/shipped", "shipped")
    cli("warm", "kernels.jsonl", "--arch", ptxcache.runtime.device.detect_arch(), cwd="shipped", PTXCACHE_DIR="ci")
    cli("export", "smooth/kernels.zip", cwd="shipped", PTXCACHE_DIR="ci")
    shutil.move("shipped/smooth", "smooth")
    done = cli("run", "--stats", "-m", "smooth")
    assert done.stdout == "[1. 3. 3. 2.]\n" * 2 and "1 hit, 0 misses" in done.stderr


def test_a_fleet(tmp_path):
    (tmp_path / "team-kernels").mkdir()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    said = [follow(RECIPES[4], {"HOME": tmp_path, "PTXCACHE_DIR": tmp_path / name, "PATH": path}) for name in "ab"]
    assert "compiled and linked" in said[0] and "from the cache" in said[1]
