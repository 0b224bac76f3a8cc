"""Triton, torch.compile and JAX in a new pod: the same paths, no files, and a tier on nginx. Needs a GPU and nginx."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from common import HERE, seconds

RUN = [sys.executable, "-m", "ptxcache", "run", "--stats"]
SECONDS_BEFORE_THE_KILL = 10


@contextmanager
def nginx(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    temps = " ".join(f"{kind}_temp_path {folder}/n;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; {'user root;' * (os.geteuid() == 0)} events {{}}"
        f"http {{ access_log off; {temps} server {{ listen 127.0.0.1:{port}; root {folder}/tier;"
        "dav_methods PUT; create_full_put_path on; client_max_body_size 0; } }"
    )
    with subprocess.Popen(["nginx", "-e", folder / "log", "-c", folder / "nginx.conf"]) as server:
        yield {"PTXCACHE_SHARED": f"http://127.0.0.1:{port}/t", "PTXCACHE_PUSH": f"http://127.0.0.1:{port}/t"}
        server.kill()


class Pod:
    def __init__(self, scratch, work):
        self.home = scratch / "home"
        self.program = [sys.executable, HERE / "programs/jit_work.py", work]

    def wipe(self):
        shutil.rmtree(self.home, ignore_errors=True)
        (self.home / "tmp").mkdir(parents=True)
        return self

    def start(self, prefix=(), ranks=1, **variables):
        """The program's report, and the time to it from the start of the process. With SERVE, it is then killed."""
        places = {"HOME": self.home, "TMPDIR": self.home / "tmp", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PTXCACHE_", "XDG_"))}
        environment |= {name: str(value) for name, value in (places | variables).items()}
        several = ["sh", "-c", f'for rank in $(seq {ranks}); do "$@" & done; wait', "sh"] if ranks > 1 else []
        started = time.perf_counter()
        with open(self.home.with_name("stderr"), "w+") as log:
            command = [*prefix, *several, *self.program]
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, process_group=0) as pod:
                lines = (line for line in pod.stdout if line.startswith(b'{"seconds"'))
                reports = [json.loads(line) for _, line in zip(range(ranks), lines, strict=False)]
                whole = time.perf_counter() - started
                if "SERVE" in variables:
                    time.sleep(SECONDS_BEFORE_THE_KILL)
                    os.killpg(pod.pid, signal.SIGKILL)
            log.seek(0)
            said = log.read()
        if len(reports) < ranks:
            raise RuntimeError(said[-2000:])
        print(
            self.program[-1], reports[0], whole, said[said.find("ptxcache:") :][-1500:] * bool(prefix), file=sys.stderr
        )
        return reports[0] | {"whole": whole, "triton": sum(report["triton"] for report in reports)}


def _race(scratch, work, warm_runs=3, **producer):
    def median_run(start):
        return sorted((start() for _ in range(warm_runs)), key=lambda run: run["seconds"])[warm_runs // 2]

    pod = Pod(scratch, work)
    with nginx(scratch) as tier:
        results = {"stock cold": pod.wipe().start(), "stock warm": median_run(pod.start)}
        results["cold"] = pod.wipe().start(RUN, **tier, **producer)
        results["new pod"] = median_run(lambda: pod.wipe().start(RUN, **tier))
    return results


def torch_compile(scratch):
    """The producer is killed ten seconds after its result."""
    return _race(scratch, "llama", 1, SERVE=600)


def max_autotune(scratch):
    return _race(scratch, "max-autotune", 1)


def triton_matmul(scratch):
    return _race(scratch, "matmul", 1)


def jax_gradient(scratch):
    return _race(scratch, "jax", 1)


def eight_ranks(scratch):
    """`triton` is the number of compiles that Triton's own listener reports, for twelve kernels."""
    return Pod(scratch, "matmul").wipe().start(RUN, ranks=8)


def mixed(scratch):
    pod = Pod(scratch, "llama+matmul+jax+cupy+ops")
    results = {"stock cold": pod.wipe().start(SAVE_MEGA_CACHE=scratch / "mega")}
    subprocess.run(["tar", "-C", pod.home, "-cf", scratch / "home.tar", "."], check=True)
    unpacking = seconds(subprocess.run, ["tar", "-C", pod.wipe().home, "-xf", scratch / "home.tar"], check=True)
    results["tar"] = pod.start()
    results["tar"]["whole"] += unpacking
    results["Mega-Cache"] = pod.wipe().start(LOAD_MEGA_CACHE=scratch / "mega")
    with nginx(scratch) as tier:
        results["cold"] = pod.wipe().start(RUN, **tier)
        results["new pod"] = pod.wipe().start(RUN, **tier)
    return results
