"""Builds of paramd, and installations that take each part from one build or another."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from daemons import output_of

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 600  # only a guard against hangs


def release_versions() -> list[str]:
    lines = (HERE / "releases").read_text().splitlines()
    return [line.split()[0] for line in lines if line and not line.startswith("#")]


@dataclass(frozen=True)
class Build:
    source: Path
    directory: Path

    @property
    def daemon(self) -> Path:
        return self.directory / "paramd"

    @property
    def paramctl(self) -> Path:
        return self.directory / ".libs/paramctl"  # libtool's wrapper would choose the library

    @property
    def library(self) -> Path:
        return self.directory / ".libs/libparamd.so.0"

    @property
    def package(self) -> Path:
        return self.source / "client/python/paramd"

    @property
    def header(self) -> Path:
        return self.source / "client/include/paramd.h"

    @property
    def proto(self) -> Path:
        return self.source / "proto/paramd.proto"


def build_release(version: str, *targets: str) -> Build:
    script = HERE / "build_release.sh"
    tree = output_of(script, version, f"PYTHON={sys.executable}", *targets, timeout=None)
    return Build(Path(tree.strip()), Path(tree.strip()))


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target.resolve(strict=True))


class Installation:
    """A directory of links to the parts. `clients` gives paramctl and the Python package."""

    def __init__(
        self, root: Path, witness: Path, *, clients: Build, library: Build, daemon: Build
    ) -> None:
        self.root = root
        self.daemon = root / "paramd"
        self.paramctl = root / "paramctl"
        self.library = root / "libparamd.so.0"
        self.python_path = root / "python"
        package = self.python_path / "paramd"
        self.extension = package / "_native.abi3.so"
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(clients.package, package, copy_function=os.symlink, ignore=caches)
        for folder in root, package / "_bin":
            link(folder / self.daemon.name, daemon.daemon)
            link(folder / self.paramctl.name, clients.paramctl)
            link(folder / self.library.name, library.library)

        self._expected = {
            path.resolve()
            for path in (daemon.daemon, clients.paramctl, library.library, self.extension)
        }
        self._witnessed = root / "witnessed"
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": str(root),
            "PYTHONPATH": str(self.python_path),
            "LD_PRELOAD": str(witness),
            "COMPAT_WITNESS": str(self._witnessed),
        }

    def run(self, *command: object, **environment: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [str(word) for word in command],
            cwd=self.root,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )

    def output_of(self, *command: object, **environment: str) -> str:
        done = self.run(*command, **environment)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def assert_ran(self, *parts: Path) -> None:
        """That these parts were really loaded, and no part of any other build was."""
        paths = {Path(line) for line in self._witnessed.read_text().splitlines()}
        stems = {"paramd", "paramctl", "libparamd", "_native"}
        loaded = {path for path in paths if path.name.partition(".")[0] in stems}
        strays, unused = loaded - self._expected, {part.resolve() for part in parts} - loaded
        assert not strays, f"parts of another build were loaded: {strays}"
        assert not unused, f"these were never loaded: {unused}"


def assert_only_grew(released: set[str], today: set[str], example: str) -> None:
    """Each set holds facts about one surface. `example` shows that they were read properly."""
    assert example in released, sorted(released)
    lost = sorted(released - today)
    if lost:
        raise AssertionError("\n    ".join(["true of the release, but not today:", *lost]))
