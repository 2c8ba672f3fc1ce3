"""Builds a model's verifier with Spin, and runs searches with it."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import pytest

needs_spin = pytest.mark.skipif(
    not (shutil.which("spin") and shutil.which("gcc")),
    reason="needs spin, and the gcc that spin preprocesses with",
)


def names_under(model: Path, heading: str) -> dict[str, int]:
    """The constants in the model's paragraph that starts so. A new one is thus tested too."""
    paragraph = model.read_text().split(f"/* {heading}")[1].split("\n\n")[0]
    found = re.findall(r"^#define (\w+) +(\d+)", paragraph, re.MULTILINE)
    return {name: int(number) for name, number in found}


def verdict(output: str) -> str | None:
    """The assertion that failed, or None if every state was visited and none did."""
    if violated := re.search(r"assertion violated +!\((\w+)\)", output):
        return violated[1]
    assert "errors: 0" in output, output
    assert not re.search("too small|not completed|MEMLIM|out of memory", output), output
    return None


class Verifier:
    """By default it takes the model's settings at each search, so one build serves them all."""

    def __init__(
        self,
        model: Path,
        directory: Path,
        define: str = "-DFROM_ENVIRONMENT",
        optimization: str = "-O1",
        memory_mib: int = 1024,
    ) -> None:
        self.directory = directory
        shutil.copy(model, directory)  # a trail is written beside the model
        self.run("spin", define, "-a", model.name)
        # Every step touches shared state, so partial order reduction would only cost time.
        flags = ["-w", optimization, "-DSAFETY", "-DNOREDUCE", "-DNOFAIR", f"-DMEMLIM={memory_mib}"]
        self.run("gcc", *flags, "-o", "pan", "pan.c")

    def run(self, *command: str, env: Mapping[str, str] | None = None) -> str:
        done = subprocess.run(
            command, cwd=self.directory, env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def search(self, depth: int = 10_000, hash_bits: int = 22, **settings: int) -> str | None:
        env = {name.upper(): str(value) for name, value in settings.items()}
        # -E: a run may end anywhere, once it has used up its bounds.
        output = self.run("./pan", "-E", "-n", f"-w{hash_bits}", f"-m{depth}", env=env)
        print(output)
        return verdict(output)
