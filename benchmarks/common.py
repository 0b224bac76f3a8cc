"""Running measurements in fresh processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent


def run_python(*arguments, cwd=None, **variables):
    """What a fresh interpreter prints. EXTRA_PATH goes first on its PYTHONPATH."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PTXCACHE_")}
    environment |= {name: str(value) for name, value in variables.items()}
    path = [environment.pop("EXTRA_PATH", None), str(HERE), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.strip()[-1500:])
    return done.stdout.strip()


def last_line(*arguments, **keywords):
    """What a fresh interpreter prints last, as JSON."""
    return json.loads(run_python(*arguments, **keywords).splitlines()[-1])


def seconds(action, *arguments, **keywords):
    started = time.perf_counter()
    action(*arguments, **keywords)
    return time.perf_counter() - started
