"""Shared tiers at scale. The server is at 127.0.0.1."""

import functools
import http.server
import os
import threading
import time

import workloads
from common import last_line, run_python, seconds

import ptxcache
from ptxcache.base.keys import digest
from ptxcache.store.bundle import write_bundle
from ptxcache.store.entry import Entry

_MISS = """
import time, ptxcache
started = time.perf_counter()
try:
    ptxcache.compile_source("__global__ void absent() {}", arch=90)
except ptxcache.CacheMissError:
    print(time.perf_counter() - started)
"""
_PROGRAM = "import ptxcache, workloads\nfor n in range(200): ptxcache.build(workloads.plain(n), arch=90)"


def big_bundle(scratch):
    """Seconds for a frozen miss on a bundle of 1 GB: 2,000 entries of 500 kB."""
    model = ptxcache.compile_source(workloads.plain(1)[0], arch=90, cache=False)._entry
    entries = (Entry(model.record | {"key": digest(b"%d" % n)}, os.urandom(500_000)) for n in range(2000))
    write_bundle(str(scratch / "bundle.zip"), entries, None)
    variables = {"PTXCACHE_DIR": scratch / "cache", "PTXCACHE_SHARED": scratch / "bundle.zip", "PTXCACHE_FROZEN": 1}
    return {"seconds": last_line("-c", _MISS, **variables)}


def latency(scratch):
    """200 kernels from a server that takes 30 ms for each request."""
    run_python("-c", _PROGRAM, PTXCACHE_DIR=scratch / "source", PTXCACHE_RECORD=scratch / "calls.jsonl")
    run_python("-m", "ptxcache", "push", scratch / "tier", PTXCACHE_DIR=scratch / "source")

    class Slow(http.server.SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_):
            time.sleep(0.03)

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), functools.partial(Slow, directory=scratch / "tier")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        shared = {"PTXCACHE_SHARED": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        results = {
            case: seconds(run_python, "-c", _PROGRAM, PTXCACHE_DIR=scratch / case, PTXCACHE_AHEAD=on, **shared)
            for case, on in (("off", 0), ("on", 1))
        }
        assert len(ptxcache.Cache(scratch / "on").entries()) == ptxcache.Cache(scratch / "on").stats().hits == 200
        warm = ["-m", "ptxcache", "warm", scratch / "calls.jsonl"]
        results["warm"] = seconds(run_python, *warm, PTXCACHE_DIR=scratch / "b", PTXCACHE_FROZEN=1, **shared)
        server.shutdown()
    return results
