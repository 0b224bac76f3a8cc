"""The entry point of the `ptxcache` command.

pip's isolated build hides site-packages from every Python that it starts, and a build may start `ptxcache nvcc`.
So this file is also installed beside the command, where Python always looks first.
"""

import os
import sys


def main() -> int:
    try:
        from ptxcache.cli import main as run
    except Exception:
        if sys.flags.ignore_environment:
            raise
        os.execv(sys.executable, [sys.executable, "-E", "-P", "-m", "ptxcache", *sys.argv[1:]])
    return run()
