"""Times the five workloads on today's build, beside the newest release and that release again.

Each build runs its own `bench workloads`, with its own daemon and library. The three runs of a
round take turns of a quarter of a second, and are stopped in between, so that the machine's drift
hits all alike. A step that spans a stop is slow, but too few do to move a median.

A workload is slower if today's time exceeds the release's, in the median round, by more than the
release's two runs differed in any round. The exit status is then 1.
"""

import argparse
import contextlib
import math
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMPAT = Path(__file__).resolve().parents[1] / "compat"
WORKLOADS = ["sparse", "ctr", "tiny", "dense", "layers"]
MANNERS = ["pull, push", "in one call"]
TURN_SECONDS = 0.25
ROW = re.compile(r"(?m)^(\w+) +([\d.]+) +[\d.]+ +\d+ +([\d.]+) +[\d.]+ +\d+\n")

Medians = dict[tuple[str, str], float]  # microseconds a step, by workload and manner


class Bench(contextlib.ExitStack):
    """One run of a build's benchmark: a process group with its daemon, stopped between turns."""

    def __init__(self, build: Path, workloads: list[str]) -> None:
        super().__init__()
        self._build = build
        self._wanted = [(workload, manner) for workload in workloads for manner in MANNERS]
        self._output = Path(self.enter_context(tempfile.TemporaryDirectory())) / "output"
        # These could name another daemon, device or credentials.
        environment = {key: value for key, value in os.environ.items() if "PARAMD_" not in key}
        with self._output.open("wb") as output:
            process = subprocess.Popen(
                [build / "tests/bench/bench", "workloads"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                process_group=0,
            )
        self._process = self.enter_context(process)
        self.callback(self._signal, signal.SIGKILL)
        self._signal(signal.SIGSTOP)

    def take_turn(self) -> None:
        self._signal(signal.SIGCONT)
        time.sleep(TURN_SECONDS)
        self._signal(signal.SIGSTOP)

    def medians(self) -> Medians | None:
        """None until it has timed all that is wanted."""
        has_ended = self._process.poll() is not None
        output = self._output.read_text()
        found = {
            (workload, manner): float(median)
            for workload, *medians in ROW.findall(output)
            for manner, median in zip(MANNERS, medians, strict=True)
        }
        if all(key in found for key in self._wanted):
            return {key: found[key] for key in self._wanted}
        if has_ended:
            print(f"The benchmark in {self._build} ended early:\n{output}", file=sys.stderr)
            sys.exit(2)
        return None

    def _signal(self, number: int) -> None:
        if self._process.returncode is None:  # after that, its id may be another's
            os.killpg(self._process.pid, number)


def run_round(builds: list[Path], workloads: list[str], first: int) -> list[Medians]:
    with contextlib.ExitStack() as stack:
        benches = [stack.enter_context(Bench(build, workloads)) for build in builds]
        while not all(bench.medians() for bench in benches):
            for bench in benches[first:] + benches[:first]:
                bench.take_turn()
        return [bench.medians() or {} for bench in benches]


def report(rounds: list[list[Medians]]) -> bool:
    """Each round has the release, the release again and today's. Gives whether none is slower."""
    print(f"{'workload':10}{'step':13}{'release us':>11}{'today us':>11}{'ratio':>8}{'spread':>8}")
    passed = True
    for key in rounds[0][0]:
        once, again, today = ([medians[build][key] for medians in rounds] for build in range(3))
        release = [math.sqrt(a * b) for a, b in zip(once, again, strict=True)]
        ratio = statistics.median(t / r for t, r in zip(today, release, strict=True))
        spread = max(max(a / b, b / a) for a, b in zip(once, again, strict=True))
        passed &= ratio <= spread
        print(
            f"{key[0]:10}{key[1]:13}{statistics.median(release):11.1f}"
            f"{statistics.median(today):11.1f}{ratio:8.3f}{spread:8.3f}"
            + ("  SLOWER" if ratio > spread else "")
        )
    return passed


def build_newest_release() -> Path:
    version = re.findall(r"(?m)^[^#\s]\S*", (COMPAT / "releases").read_text())[-1]
    command = [COMPAT / "build_release.sh", version, "tests/bench/bench"]
    built = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if built.returncode:
        sys.exit(2)
    return Path(built.stdout.strip())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build-dir", type=Path, required=True, help="today's build")
    parser.add_argument("--rounds", type=int, default=6, help="of about 40 s each (default 6)")
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=WORKLOADS,
        default=WORKLOADS,
        help="judge only these. The benchmark keeps its order, and is stopped after the last",
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not (options.build_dir / "tests/bench/bench").exists():
        parser.error(f"{options.build_dir} lacks tests/bench/bench")
    for number in signal.SIGTERM, signal.SIGHUP:  # so that no stopped process is left behind
        signal.signal(number, lambda number, _: sys.exit(128 + number))

    release = build_newest_release()
    builds = [release, release, options.build_dir.resolve()]
    rounds = []
    for index in range(options.rounds):
        print(f"Round {index + 1} of {options.rounds}", file=sys.stderr)
        rounds.append(run_round(builds, options.workloads, first=index % len(builds)))
    return 0 if report(rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
