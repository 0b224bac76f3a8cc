"""The Python that our own processes run."""

import os
import sys

from ..errors import ToolchainError


def interpreter() -> str:
    """A Python like this one. In a bundled or embedding application, `sys.executable` is the application."""
    executable = sys.executable or ""
    is_python = os.path.basename(executable).lower().startswith(("python", "pypy", "platform-python"))
    name = "python{}.{}".format(*sys.version_info)
    choices = [executable] if is_python and not getattr(sys, "frozen", False) else []
    choices += [os.path.join(prefix, "bin", name) for prefix in (sys.exec_prefix, sys.base_exec_prefix)]
    found = next((path for path in choices if os.access(path, os.X_OK)), None)
    if found is None or not os.path.isfile(__file__):
        raise ToolchainError(
            f"ptxcache compiles in a Python subprocess, but this application ({executable or 'no sys.executable'}) "
            f"has no {name} to run, or no ptxcache source files. Warm the cache elsewhere, and ship a bundle"
        )
    return found
