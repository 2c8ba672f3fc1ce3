"""Compiles the C parts of the wheel with the project's own build, for pip."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        scratch = Path(self._scratch.name)
        arguments = [f"PYTHON={sys.executable}"]
        if version != "editable":  # which builds in place
            arguments.append(f"PYTHON_PACKAGE={scratch / 'paramd'}")
            build_data["force_include"][str(scratch / "paramd")] = "paramd"
        build_data["tag"] = f"cp311-abi3-linux_{platform.machine()}"
        build_data["pure_python"] = False
        try:
            build = os.environ.get("PARAMD_BUILD_DIR") or self._configure(scratch / "build")
            jobs = len(os.sched_getaffinity(0))
            subprocess.run(["make", f"-j{jobs}", "python", *arguments], cwd=build, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"\nCannot compile paramd: {error}\n{self._advice()}")

    def finalize(self, *_: object) -> None:
        self._scratch.cleanup()

    def _configure(self, build: Path) -> Path:
        configure = Path(self.root, "configure")
        if not configure.exists():
            subprocess.run(["autoreconf", "--install"], cwd=self.root, check=True)
        build.mkdir()
        subprocess.run([configure, "--quiet"], cwd=build, check=True)
        return build

    def _advice(self) -> str:
        packages = subprocess.check_output([Path(self.root, "run"), "packages"], text=True)
        return f"On Debian or Ubuntu, it needs:\n\n    apt-get install {packages}"
