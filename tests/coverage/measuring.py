"""Notes which lines of ptxcache run, in every process of a test run. coverage.py makes the report.

Starting coverage.py takes a fifth of a second, the tests start thousands of Pythons, and many of those end by exec or
SIGKILL. Tracing slows every other module too. So ptxcache is compiled once, with `_line_ran[N] = 1` before each of its
statements. All processes import that code, and their `_line_ran` is one shared file.

    measuring.py begin | report     with PTXCACHE_TEST_COVERAGE naming a folder
    measuring.py SCRIPT ARGS...     runs one of ptxcache's scripts, whose Pythons start without `site`
"""

import builtins
import marshal
import mmap
import os
import sys
from importlib.machinery import SourceFileLoader

FOLDER = os.environ.get("PTXCACHE_TEST_COVERAGE")
LINES_PER_FILE = 1024
SCRIPTS = ("/workers/boot.py", "/catching/start.py")


def _files():
    with open(f"{FOLDER}/files") as listing:
        return listing.read().splitlines()


def _with_script_measured(command):
    places = [index for index, word in enumerate(command) if str(word).endswith(SCRIPTS)]
    if places and __file__ not in command:
        command.insert(places[0], __file__)
    return command


def _on_audit_event(event, arguments):
    if event == "subprocess.Popen":  # the list is the one that is about to be run
        _with_script_measured(arguments[1])


def start():
    numbers = {path: number for number, path in enumerate(_files())}
    with open(f"{FOLDER}/marks", "r+b") as file:
        builtins._line_ran = mmap.mmap(file.fileno(), 0)
    builtins._with_script_measured = _with_script_measured
    get_plain_code = SourceFileLoader.get_code

    def get_code(loader, name):
        if loader.path not in numbers:
            return get_plain_code(loader, name)
        with open(f"{FOLDER}/{numbers[loader.path]}.code", "rb") as file:
            return marshal.loads(file.read())

    SourceFileLoader.get_code = get_code
    sys.addaudithook(_on_audit_event)


def _code_that_marks(path, offset):
    import ast
    import itertools

    def mark(node):
        statement = ast.parse(f"_line_ran[{offset + node.lineno}] = 1").body[0]
        for part in ast.walk(statement):
            ast.copy_location(part, node)
        return statement

    def must_come_first(statement):
        is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")

    def marked(block):
        first = list(itertools.takewhile(must_come_first, block))
        result = [*first, *map(mark, first)]
        for statement in block[len(first) :]:
            result += [*map(mark, getattr(statement, "decorator_list", ())), mark(statement), statement]
        return result

    with open(path, "rb") as file:
        tree = ast.parse(file.read())
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.FunctionDef) and node.name == "launcher_command":  # C code runs what it returns
            last = node.body[-1]
            last.value = ast.Call(ast.Name("_with_script_measured", ast.Load()), [last.value], [])
        for field in ("body", "orelse", "finalbody"):
            if isinstance(getattr(node, field, None), list):
                setattr(node, field, marked(getattr(node, field)))
        if isinstance(node, (ast.ExceptHandler, ast.match_case)):
            node.body.insert(0, mark(getattr(node, "pattern", node)))
    return compile(ast.fix_missing_locations(tree), path, "exec")


def begin():
    from pathlib import Path

    files = sorted(map(str, Path("src").absolute().rglob("*.py")))
    for number, path in enumerate(files):
        Path(FOLDER, f"{number}.code").write_bytes(marshal.dumps(_code_that_marks(path, number * LINES_PER_FILE)))
    Path(FOLDER, "files").write_text("\n".join(files))
    Path(FOLDER, "marks").write_bytes(bytes(len(files) * LINES_PER_FILE))
    os.chmod(f"{FOLDER}/marks", 0o666)  # some tests change their user


def report():
    import coverage

    with open(f"{FOLDER}/marks", "rb") as file:
        marked = {path: file.read(LINES_PER_FILE) for path in _files()}
    measured = coverage.Coverage(data_file=None)
    measured.get_data().add_lines({path: [n for n, mark in enumerate(row) if mark] for path, row in marked.items()})
    measured.report(show_missing=True)


def run_script():
    del sys.argv[0]
    if FOLDER:
        start()
    code = SourceFileLoader("__main__", sys.argv[0]).get_code("__main__")
    exec(code, {"__name__": "__main__", "__file__": sys.argv[0]})


if __name__ == "__main__":
    {"begin": begin, "report": report}.get(sys.argv[1], run_script)()
