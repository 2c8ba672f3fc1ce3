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
TARGETS = {"sparse": 6, "ctr": 6, "tiny": 10, "dense": 1.3, "layers": 1.5}
KERNELS = {"adam": "PyTorch's fused Adam", "rowwise_adagrad": "FBGEMM's backward pass"}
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

    def paramd(manner):
        return [Runner(sys.executable, HERE / "run_paramd.py", name, manner)]

    return {
        "TensorFlow": [Runner(arguments.other_python, HERE / "run_tensorflow.py", name)],
        "paramd": paramd("plain"),
        "PyTorch TCP": pytorch("tcp"),
        "PyTorch shm": pytorch("shm"),
    } | {manner: paramd(manner) for manner in MANNERS}


def verdict(speed_up, target):
    return f"{speed_up:5.2f}x, target {target}x: {'met' if speed_up >= target else 'MISSED'}"


def compare_workloads(names, arguments):
    systems = ["paramd", "TensorFlow", "PyTorch TCP", "PyTorch shm", *MANNERS]
    print(f"{'ms a step':<10}", *(f"{system:>12}" for system in systems), " speed-up (by round)")
    times, speed_ups = {}, {}
    for name in names:
        rounds = race(contenders(name, arguments), arguments)
        times[name] = {system: statistics.median(rounds[system]) for system in systems}
        peer = min("TensorFlow", "PyTorch TCP", key=times[name].get)
        speed_ups[name] = times[name][peer] / times[name]["paramd"]
        ratios = [
            theirs / ours for theirs, ours in zip(rounds[peer], rounds["paramd"], strict=True)
        ]
        print(
            f"{name:<10}",
            *(f"{ms:12.3f}" for ms in times[name].values()),
            f" {verdict(speed_ups[name], TARGETS[name])} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )
    arguments.chart.write_text(chart.draw(times, speed_ups))
    print(f"paramd's weights match the reference. The chart is {arguments.chart}")


def compare_kernels(arguments):
    for rule, peer in KERNELS.items():
        python = arguments.other_python if "FBGEMM" in peer else sys.executable
        ours = Runner(arguments.bench, "--kernel", rule)
        rounds = race(
            {"ours": [ours], peer: [Runner(python, HERE / "run_kernel.py", rule)]}, arguments
        )
        own, theirs = map(statistics.median, rounds.values())
        print(f"{rule}: {own:.3f} ms; {peer}: {theirs:.3f} ms; {verdict(theirs / own, 1)}")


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
