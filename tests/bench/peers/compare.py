"""Runs paramd and its peers in turns, and prints their median steps."""

import argparse
import contextlib
import os
import pathlib
import select
import signal
import statistics
import subprocess
import sys
import time

import chart
from workloads import WORKLOADS

HERE = pathlib.Path(__file__).parent

# Each of paramd's transports: the peers whose best it is held against, and the speed-ups wanted.
RACES = {
    "paramd TCP": (
        ("TensorFlow", "PyTorch TCP"),
        {"sparse": 6, "ctr": 8, "tiny": 12, "dense": 1.4, "layers": 1.5},
    ),
    "paramd shm": (
        ("TensorFlow", "PyTorch TCP", "PyTorch shm"),
        {"sparse": 9, "ctr": 10, "tiny": 25, "dense": 1.5, "layers": 2},
    ),
}
PATIENCE_SECONDS = 300
MANNERS = ["16-bit", "one-call", "prefetch"]


class Runner:
    """A process group that is stopped between its turns, since PyTorch's would spin."""

    def __init__(self, *command, **environment):
        self.command = [str(word) for word in command]
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"} | environment,
        )
        self.times = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def fail(self):
        sys.exit(f"failed: {' '.join(self.command)}")

    def read_line(self, seconds=0):
        deadline = time.monotonic() + seconds + PATIENCE_SECONDS
        while not select.select([self.process.stdout], [], [], 1)[0]:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.fail()
        return self.process.stdout.readline() or self.fail()

    def wait_until_ready(self):
        while self.read_line() != b"ready\n":
            pass
        os.killpg(self.process.pid, signal.SIGSTOP)

    def take_turn(self, seconds):
        os.killpg(self.process.pid, signal.SIGCONT)
        self.process.stdin.write(f"{seconds}\n".encode())
        self.times.append(float(self.read_line(seconds)))
        os.killpg(self.process.pid, signal.SIGSTOP)

    def finish(self):
        """A runner checks its weights at the end, and fails if they are wrong."""
        os.killpg(self.process.pid, signal.SIGCONT)
        self.process.stdin.close()
        if self.process.wait(PATIENCE_SECONDS) != 0:
            self.fail()


def race(settings_by_system, arguments):
    """Each system's times by round, at the best of its settings."""
    runners = [runner for settings in settings_by_system.values() for runner in settings]
    with contextlib.ExitStack() as stack:
        for runner in runners:
            stack.enter_context(runner)
        for runner in runners:
            runner.wait_until_ready()
        for _ in range(arguments.rounds):
            for runner in runners:
                runner.take_turn(arguments.seconds)
        for runner in runners:
            runner.finish()
    return {
        system: min((runner.times for runner in settings), key=statistics.median)
        for system, settings in settings_by_system.items()
    }


def contenders(name, arguments):
    def pytorch(transport):
        command = sys.executable, HERE / "run_pytorch.py", name, transport
        return [Runner(*command), Runner(*command, OMP_NUM_THREADS="1")]

    def paramd(manner, transport="tcp"):
        command = sys.executable, HERE / "run_paramd.py", name, manner
        return [Runner(*command, PARAMD_TRANSPORT=transport)]

    return {
        "TensorFlow": [Runner(arguments.other_python, HERE / "run_tensorflow.py", name)],
        "paramd TCP": paramd("plain"),
        "PyTorch TCP": pytorch("tcp"),
        "paramd shm": paramd("plain", "shm"),
        "PyTorch shm": pytorch("shm"),
    } | {manner: paramd(manner) for manner in MANNERS}


def verdict(speed_up, target):
    return f"{speed_up:5.2f}x, target {target}x: {'met' if speed_up >= target else 'MISSED'}"


def compare_workloads(names, arguments):
    systems = [*RACES, "TensorFlow", "PyTorch TCP", "PyTorch shm", *MANNERS]
    print(f"{'ms a step':<10}", *(f"{system:>12}" for system in systems))
    times, speed_ups = {}, {}
    for name in names:
        rounds = race(contenders(name, arguments), arguments)
        times[name] = {system: statistics.median(rounds[system]) for system in systems}
        print(f"{name:<10}", *(f"{ms:12.3f}" for ms in times[name].values()))
        for own, (peers, targets) in RACES.items():
            peer = min(peers, key=times[name].get)
            speed_ups[name, own] = times[name][peer] / times[name][own]
            ratios = [theirs / ours for theirs, ours in zip(rounds[peer], rounds[own], strict=True)]
            print(
                f"  {own} over {peer}: {verdict(speed_ups[name, own], targets[name])}",
                f"({min(ratios):.2f} to {max(ratios):.2f} by round)",
                flush=True,
            )
        narrow = times[name]["paramd TCP"] / times[name]["16-bit"]
        print(f"  bfloat16 over float32 on TCP: {verdict(narrow, 1)}", flush=True)
    arguments.chart.write_text(chart.draw(times, speed_ups))
    print(f"paramd's weights match the reference. The chart is {arguments.chart}")


def compare_kernels(arguments):
    ours = Runner(arguments.bench, "--kernel", "adam")
    theirs = Runner(sys.executable, HERE / "run_kernel.py")
    own, peer = map(statistics.median, race({0: [ours], 1: [theirs]}, arguments).values())
    print(f"adam: {own:.3f} ms; PyTorch's fused Adam: {peer:.3f} ms; {verdict(peer / own, 1)}")


def main():
    parser = argparse.ArgumentParser(prog="./run bench --peers", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(WORKLOADS)} and kernels")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=1.0, help="of one turn")
    for given_by_run in "--other-python", "--bench", "--chart":
        parser.add_argument(given_by_run, type=pathlib.Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    parts = arguments.parts or [*WORKLOADS, "kernels"]
    if unknown := set(parts) - {*WORKLOADS, "kernels"}:
        parser.error(f"there is no part {unknown.pop()!r}")
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    if names := [part for part in parts if part in WORKLOADS]:
        compare_workloads(names, arguments)
    if "kernels" in parts:
        compare_kernels(arguments)


if __name__ == "__main__":
    main()
