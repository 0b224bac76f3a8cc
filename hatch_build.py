"""Puts the C libraries into the wheel, so that a machine with no C compiler has them. Without one here, it has none."""

import hashlib
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hooks(BuildHookInterface):
    folder = None

    def initialize(self, version, build_data):
        compiler = shlex.split(os.environ.get("CC", "cc"))
        if version == "editable" or sys.platform != "linux" or not shutil.which(compiler[0]):
            return
        recipe = runpy.run_path(str(Path(self.root, "src/ptxcache/base/hook_build.py")))
        self.folder = tempfile.TemporaryDirectory()
        files = {}
        for name in recipe["LIBRARIES"]:
            library = Path(self.folder.name, name)
            if subprocess.run(recipe["build_command"](compiler, name, str(library)), check=False).returncode:
                self.app.display_warning("ptxcache's hooks do not compile here, so they will be built at first use")
                return
            digest = hashlib.sha256(library.read_bytes()).hexdigest()[:32]
            file_name = f"{name}-{os.uname().machine}-{recipe['source_digest'](name)}-{digest}.so"
            files[str(library)] = f"ptxcache/hooks/built/{file_name}"
        build_data["force_include"].update(files)
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version, build_data, artifact_path):
        if self.folder is not None:
            self.folder.cleanup()
