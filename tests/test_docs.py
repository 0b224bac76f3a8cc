"""The examples in the docs, and the links and names in the pages."""

import os
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path
from string import Template

import pytest
from support import NO_NVCC, REPOSITORY, bare_python, cli, cli_json, execute, write

import ptxcache
from ptxcache.cli.parser import make_parser

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def blocks(page, language=r"\w+"):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


RECIPES = blocks("docs/recipes.md")


def without_measures(text):
    """The words of an output, less the keys, times and sizes, which differ from run to run."""
    return re.sub(r"\b[0-9a-f]{12}\b|[\d.]+ (s|KiB)\b", "_", text).split()


def check_session(page):
    """Type a page's `console` commands into one shell, and compare the output with what the page shows."""
    lines = "".join(blocks(page, "console")).splitlines()
    commands = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    shown = [line for line in lines if not line.startswith("$ ")]
    done = execute(["bash", "-ec", "\n".join(["exec 2>&1", *commands])], PATH=PATH)
    assert without_measures(done.stdout) == without_measures("\n".join(shown))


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
    for page in (*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")):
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


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in REPOSITORY.glob("docs/*.md"))
    assert not [name for name in ptxcache.__all__ if not re.search(rf"`(ptxcache\.)?{name}\b", text)]


def test_the_readme_lists_every_page():
    table = (REPOSITORY / "README.md").read_text().partition("## Documentation")[2]
    assert not [page.name for page in REPOSITORY.glob("docs/*.md") if f"(docs/{page.name})" not in table]


def test_the_architectures_files_exist():
    package = REPOSITORY / "src/ptxcache"
    for name in re.findall(r"`([\w/]+(?:/|\.py|\.c))`", (REPOSITORY / "docs/architecture.md").read_text()):
        assert any((folder / name).exists() for folder in (REPOSITORY, package, package / "jobs")), name


@pytest.mark.skipif(not shutil.which("nvcc", path=PATH), reason="needs nvcc on PATH")
def test_the_readmes_example_runs_as_pasted():
    shutil.copytree("project", "examples/complex")
    check_session("README.md")


def test_the_tutorial():
    text = (REPOSITORY / "docs/tutorial.md").read_text()
    for name, contents in re.findall(r"Save this as `(.*?)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        write(name, contents)
    check_session("docs/tutorial.md")


def test_the_librarys_example():
    example = blocks("docs/api.md", "python")[0]
    said = [execute([sys.executable, "-c", example]).stdout.splitlines()[0] for _ in range(2)]
    assert said == ["['scale'] compiled", "['scale'] from the cache"]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas on PATH")
def test_the_example_of_cached(cache):
    (example,) = [block for block in blocks("docs/api.md", "python") if "ptxcache.cached(" in block]
    names = {}
    exec(example, names)
    write("k.ptx", ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }\n")
    first, again, other = (names["assemble"]("k.ptx", arch) for arch in ("sm_80", "sm_80", "sm_90"))
    assert first == again != other and ptxcache.load_module(first).kernels == ["k"]
    assert (cache.stats().hits, cache.stats().misses) == (1, 2)


def test_the_example_of_a_job_kind():
    (example,) = blocks("docs/architecture.md", "python")
    upgraded = f"import zlib; zlib.ZLIB_RUNTIME_VERSION = '99'\n{example}"
    said = [execute([sys.executable, "-c", code]).stdout.strip() for code in (example, example, upgraded)]
    assert said == ["False", "True", "False"]


def test_the_shipped_example_builds_its_wheel_with_no_gpu():
    pytest.importorskip("hatchling")
    shutil.rmtree("project")
    shutil.copytree(REPOSITORY / "examples/shipped", "project")
    commands = blocks("examples/shipped/README.md", "sh")[0]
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
    said = [follow(RECIPES[4], {"HOME": tmp_path, "PTXCACHE_DIR": tmp_path / name, "PATH": PATH}) for name in "ab"]
    assert "compiled and linked" in said[0] and "from the cache" in said[1]
