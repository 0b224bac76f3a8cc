"""A replay builds a program's kernel files as they are now."""

import os
import re

import pytest
from support import cli, define, kernel, script, write

pytestmark = pytest.mark.any_compiler

LONG = "// The kernel of this test, with a line that tells.\n"


def record(source, folder="."):
    """`source` is an expression in `text`, the contents of k.cu, which is read before ptxcache is imported."""
    code = f"text = open('{folder}/k.cu', encoding='utf-8').read()\n" + script(
        f"for each in [{source}]: ptxcache.build(each)"
    )
    cli("run", "--record", "k.jsonl", write("app.py", code))


def production_hits():
    return cli("run", "app.py", PTXCACHE_DIR="ci", PTXCACHE_FROZEN=1, status=None).returncode == 0


@pytest.mark.parametrize("source", ["'// mine\\n' + text", "text.strip() + '// end'", "text, '#define A\\n' + text"])
def test_a_file_that_stands_whole_in_a_source(source):
    write("k.cu", (LONG + kernel(100)).replace("\n", "\r\n").encode())
    record(source)
    write("k.cu", LONG + kernel(200))
    assert "missing" in cli("warm", "k.jsonl", "--check", status=1).stdout
    cli("warm", "k.jsonl", PTXCACHE_DIR="ci")
    assert production_hits()


@pytest.mark.parametrize("source", ["text.replace('100', '7')", "text, text.replace('100', '7')"])
def test_a_template_that_has_changed_fails_until_it_is_recorded_again(source):
    write("k.cu", LONG + kernel(100))
    record(source)
    cli("warm", "k.jsonl", PTXCACHE_DIR="ci")
    write("k.cu", LONG + kernel("100 + 1"))
    for flags in ([], ["--check"]):
        done = cli("warm", "k.jsonl", *flags, PTXCACHE_DIR="ci", status=1)
        assert re.search(r"k.cu\W+it has changed.*record again", done.stdout + done.stderr)
    record(source)
    cli("warm", "k.jsonl", PTXCACHE_DIR="ci")
    assert production_hits()


def test_an_installed_package_is_replayed_from_its_checkout():
    write("env/site-packages/mine/k.cu", kernel(100))
    record("text", "env/site-packages/mine")
    for folder in ("src/mine", "env/site-packages/mine"):
        write(f"{folder}/k.cu", kernel(200))
    cli("warm", "k.jsonl", PTXCACHE_DIR="ci")
    assert production_hits()


def test_generated_files_and_headers_are_no_templates():
    code = """
        open("made.cu", "w").write("generated")
        open("made.cu").read(), open("inc/v.h").read()
        ptxcache.build("#include <v.h>\\n" + kernel("VALUE"), include_dirs="inc")
        """
    define("inc/v.h", 100)
    cli("run", "--record", "k.jsonl", write("app.py", script(code)))
    define("inc/v.h", 200), write("made.cu", "another")
    cli("warm", "k.jsonl", PTXCACHE_DIR="ci")
    assert production_hits()


def test_a_header_edit_within_one_recorded_process():
    code = """
        for value in (100, 200):
            open("inc/v.h", "w").write(f"#define VALUE {value}")
            ptxcache.build("#include <v.h>\\n" + kernel("VALUE"), include_dirs="inc")
        """
    os.mkdir("inc")
    cli("run", "--record", "k.jsonl", write("app.py", script(code)))
    os.remove("inc/v.h")
    assert "2 built" in cli("warm", "k.jsonl", PTXCACHE_DIR="ci").stdout and production_hits()
