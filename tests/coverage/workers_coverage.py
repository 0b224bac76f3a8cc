"""A plugin with which coverage.py measures ptxcache's workers too.

A worker starts without `site`, so coverage's own start-up hook never runs in it, and it ends by SIGKILL. So each
measured process starts its workers through this file, which saves the data before every answer.
"""

import os
import runpy
import subprocess
import sys


def coverage_init(registry, options):
    import coverage

    start = subprocess.Popen.__init__
    site_packages = os.path.dirname(os.path.dirname(coverage.__file__))

    def start_measured(self, command, *arguments, **keywords):
        if isinstance(command, list):
            places = [index for index, word in enumerate(command) if str(word).endswith("/workers/boot.py")]
            if places:
                command = [*command[: places[0]], __file__, site_packages, *command[places[0] :]]
        start(self, command, *arguments, **keywords)

    subprocess.Popen.__init__ = start_measured


def _run_worker():
    _, site_packages, *sys.argv = sys.argv
    sys.path += [site_packages, os.path.dirname(__file__)]
    import coverage

    measuring = coverage.process_startup()
    del sys.path[-2:]

    def save_before_answers(event, arguments):
        wire = sys.modules.get("ptxcache.base.wire") if event == "os.truncate" else None  # at the start of each job
        if wire is not None and wire.pack.__module__ == wire.__name__:
            pack = wire.pack
            wire.pack = lambda *message: measuring.save() or pack(*message)

    if measuring is not None:
        sys.addaudithook(save_before_answers)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _run_worker()
