"""The order of the rooms, and what a hit may load. docs/architecture.md describes both."""

import ast
import graphlib
import sys

from support import REPOSITORY, python

PACKAGE = REPOSITORY / "src/ptxcache"
ROOMS = ["cli", "warming", "integrations", "api", "runtime", "cache", "toolchain", "store", "watching", "request"]
ROOMS += ["binary", "errors", "base"]
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imports_of(name, with_types=True):
    """Each module that `name` imports, from inside functions too. Ours come without the package's name."""
    tree = ast.parse(MODULES[name].read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not with_types:
            node.body = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ("/" + alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield "/" + node.module
        elif isinstance(node, ast.ImportFrom):
            parts = name.split(".")[: -node.level] + ([node.module] if node.module else [])
            for alias in node.names:
                choices = [[*parts, alias.name], [*parts, alias.name, "__init__"], parts, [*parts, "__init__"]]
                yield next(".".join(choice) for choice in choices if ".".join(choice) in MODULES)


def test_only_four_modules_lie_outside_the_rooms():
    assert {name for name in MODULES if "." not in name} == {"__init__", "__main__", "pycuda", "errors"}


def test_imports_point_down():
    for name in MODULES:
        room = name.partition(".")[0]
        for other in imports_of(name) if room in ROOMS else ():
            if not other.startswith("/"):
                assert other.partition(".")[0] in ROOMS[ROOMS.index(room) :], f"{name} imports {other}"


def test_no_imports_go_in_a_circle():
    graph = {name: {other for other in imports_of(name, with_types=False) if other != name} for name in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(MODULES)


def test_no_private_module_of_pythons_is_imported():
    private = {"/" + name for name in sys.stdlib_module_names if name.startswith("_") and name != "__future__"}
    assert not [name for name in MODULES if private & set(imports_of(name))]


def test_a_hit_loads_only_these():
    code = """
        import sys
        ptxcache.build(kernel(1))
        print(*(set(sys.modules) - before))
        """
    python("ptxcache.build(kernel(1))")
    from support import execute, script

    command = [sys.executable, "-c", "import sys; before = set(sys.modules)\n" + script(code)]
    loaded = set(execute(command).stdout.split())
    assert not loaded & {"subprocess", "ctypes", "logging", "dataclasses", "pathlib", "shutil", "tempfile", "filelock"}
    ours = {name.removeprefix("ptxcache.") for name in loaded if name.startswith("ptxcache.")} - set(ROOMS)
    allowed = {
        "api": "arguments functions link_arguments",
        "runtime": "artifact context device module",
        "cache": "ahead build_job compile_job counters entries job link_job lookup public validity",
        "toolchain": "cxx discovery driver nvcc nvrtc registry tools",
        "store": "disk entry journal side_files",
        "watching": "check",
        "request": "arch choice compile keys link options search source",
        "binary": "kinds ptx",
        "base": "config files fingerprints forks log miss programs version",
    }
    assert ours == {f"{room}.{name}" for room, names in allowed.items() for name in names.split()}
