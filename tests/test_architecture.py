"""The order of the layers, and what a hit may load. docs/architecture.md describes both."""

import ast
import functools
import graphlib
import sys

from support import REPOSITORY, python

PACKAGE = REPOSITORY / "src/ptxcache"
LAYERS = ["cli", "warming", "adapters", "catching", "api", "runtime", "jobs", "toolchain", "watching", "request"]
LAYERS += ["binary", "cache", "store", "errors", "base"]
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


@functools.cache
def imports_of(name, with_types=True):
    """Each module that `name` imports, from inside functions too. Ours come without the package's name."""
    tree = ast.parse(MODULES[name].read_text())
    for node in () if with_types else ast.walk(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node.body = []
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += (module_named(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = ["ptxcache", *name.split(".")[: -node.level]] if node.level else []
            parts = start + (node.module.split(".") if node.module else [])
            found += (module_named(parts, alias.name) for alias in node.names)
    return found


def module_named(parts, member=""):
    """One of MODULES, or another package's module with a slash in front."""
    if parts[0] != "ptxcache":
        return "/" + ".".join(parts)
    inside = parts[1:]
    choices = [[*inside, member], [*inside, member, "__init__"], inside, [*inside, "__init__"]]
    return next(".".join(choice) for choice in choices if ".".join(choice) in MODULES)


def test_only_four_modules_lie_outside_the_layers():
    assert {name for name in MODULES if "." not in name} == {"__init__", "__main__", "pycuda", "errors"}


def test_imports_point_down():
    for name in MODULES:
        layer = name.partition(".")[0]
        for other in imports_of(name) if layer in LAYERS else ():
            # What lies in `startup/` is no part of the package: it runs at the start of the user's program.
            if not other.startswith("/") and (name, other) != ("adapters.startup.ptxcache_startup", "__init__"):
                assert other.partition(".")[0] in LAYERS[LAYERS.index(layer) :], f"{name} imports {other}"


def test_the_cache_knows_no_compiler():
    for name in MODULES:
        if name.startswith(("cache.", "store.")):
            layers = {other.partition(".")[0] for other in imports_of(name) if not other.startswith("/")}
            assert layers <= {"cache", "store", "errors", "base"}, name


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
    ours = {name.removeprefix("ptxcache.") for name in loaded if name.startswith("ptxcache.")} - set(LAYERS)
    allowed = {
        "api": "arguments cache functions link_arguments",
        "runtime": "artifact context device module",
        "cache": "ahead counters finding job lookup policy",
        "jobs": "build compile entries link planned validity",
        "toolchain": "cxx discovery driver nvcc nvrtc registry tools",
        "store": "disk entry journal side_files",
        "watching": "check",
        "request": "arch choice compile link options search",
        "binary": "kinds ptx",
        "base": "config files fingerprints forks keys log miss programs text version",
    }
    assert ours == {f"{layer}.{name}" for layer, names in allowed.items() for name in names.split()}
