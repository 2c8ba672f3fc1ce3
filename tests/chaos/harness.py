"""One run, as the first process of the namespaces that chaos.py has made.

It goes in rounds. Each has faults and moves, and then a calm in which the cluster must finish its
move and settle, every worker must get on, and the standbys must equal their primaries. The next has
another number of standbys.
"""

import asyncio
import itertools
import math
import os
import random
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checker
import history
import paramd
import probes
import twin
import workers
from cluster import DATA_DIR, FAILURE_TIMEOUT, FIRST_SHARDS, MOST_SHARDS, MOST_STANDBYS, Cluster
from daemons import BUILD
from faults import Faults
from history import Pull, Push, Recorder
from moves import COPYING, MoveLane
from network import Network
from processes import PATIENCE, Failure, Process, Timeline

ROUND_SECONDS = 30
SHOWN_VIOLATIONS = 5  # of each kind
WORKERS = [*workers.NAMES, twin.NAME]
ATTEMPTS = "attempts at a move that came to copying"
LOGGED = {
    "failovers": "taking over shard",
    "planned handovers": "handed shard",
    "standbys that came in sync": "is in sync",
    ATTEMPTS: COPYING,
    **twin.LOGGED,
}


class Run:
    def __init__(self, seconds: float, seed: int, folder: Path, tasks: asyncio.TaskGroup) -> None:
        self.seconds = seconds
        self.folder = folder
        self.tasks = tasks
        self.seen: Counter[str] = Counter()
        self.recorder = Recorder(folder, "harness")
        self.timeline = Timeline(folder / "timeline.log")
        self.timeline.watchers.append(self.count_line)
        network = Network()
        self.cluster = Cluster(network, self.timeline, tasks, self.recorder, random.Random(seed))
        self.clients = [network.add_host(f"client{number}") for number in range(workers.HOSTS)]
        self.faults = Faults(self.cluster, network, self.clients, seed)
        self.moves = MoveLane(self.faults, f"{seed} moves")
        self.faults.lanes.append(self.moves)
        for host in network.hosts:
            self.timeline.note("harness", f"{host.name} is {host.ip}")

    def count_line(self, _: str, line: str) -> None:
        self.seen.update(name for name, text in LOGGED.items() if text in line)

    def events(self) -> list[history.Event]:
        return list(history.read(self.folder.glob("*.history")))

    def create_variables(self) -> tuple[list[str], list[str]]:
        """Gives the names of the tallies and of the marks, which begin with one on each shard."""
        with paramd.connect(self.cluster.address, timeout=PATIENCE) as ps:

            def on_each_shard(stem: str, rows: int) -> list[str]:
                return [
                    workers.create_on_shard(ps, f"{stem}{shard}", rows, shard)
                    for shard in range(FIRST_SHARDS)
                ]

            workers.create_shared(ps)
            return (
                on_each_shard("tally", workers.STOP_ROW + 1),
                on_each_shard("marks", probes.marks_needed(self.seconds)),
            )

    def pull_finally(self) -> Pull:
        pushes = (event for event in self.events() if isinstance(event, Push))
        with paramd.connect(self.cluster.address, timeout=PATIENCE) as ps:
            return workers.pull_finally(ps, {name for push in pushes for name in push.counters})

    async def await_progress(self) -> None:
        def size(name: str) -> int:
            path = self.folder / f"{name}.history"
            return path.stat().st_size if path.exists() else 0

        before = {name: size(name) for name in WORKERS}
        deadline = time.monotonic() + PATIENCE
        while stuck := [name for name in before if size(name) == before[name]]:
            if time.monotonic() > deadline:
                raise Failure(f"{', '.join(stuck)} got nothing done in {PATIENCE} s without faults")
            await asyncio.sleep(0.05)

    async def compare(self) -> None:
        if not self.cluster.standbys:
            return
        await self.cluster.compare()
        self.seen["comparisons of standbys"] += 1

    async def go_through_faults(self) -> None:
        rounds = max(MOST_STANDBYS, math.ceil(self.seconds / ROUND_SECONDS))
        first = self.cluster.standbys
        standbys = itertools.cycle([first % MOST_STANDBYS + 1, first] * 2 + [0, first])
        began = time.monotonic()
        for number in range(1, rounds + 1):
            if number > 1:
                await self.cluster.scale(next(standbys))
            share = self.seconds / rounds
            await self.faults.run(max(began + number * share - time.monotonic(), share / 2))
            healed = time.monotonic()
            self.timeline.note("harness", "all faults are healed")
            await self.cluster.settle()
            await self.await_progress()
            calm = time.monotonic()
            await self.compare()
            print(
                f"{calm - began:5.0f} s: {self.faults.counts.total()} faults"
                f" and {self.cluster.charter.epoch - 1} moves so far;"
                f" with standbys={self.cluster.standbys},"
                f" it settled at shards={self.cluster.charter.shards} in {calm - healed:.1f} s"
            )

    async def run(self) -> None:
        cluster = self.cluster
        offsets = "their clocks days apart" if cluster.has_offsets else "no time namespaces"
        print(
            f"1 to {MOST_SHARDS} shards on {len(cluster.nodes)} nodes with {offsets},"
            f" {len(WORKERS)} workers, failure-timeout {FAILURE_TIMEOUT} s"
        )
        await cluster.start()
        await cluster.settle()
        tallies, marks = await asyncio.to_thread(self.create_variables)
        hosts = []
        for number, host in enumerate(self.clients):
            arguments = (number, cluster.address, self.folder, *tallies)
            command = (sys.executable, "-Bu", workers.__file__, *arguments)
            hosts.append(Process(host, command, self.timeline, self.tasks))
        command = (sys.executable, "-Bu", twin.__file__, cluster.address, self.folder, DATA_DIR)
        hosts.append(Process(self.clients[-1], command, self.timeline, self.tasks))
        for host in hosts:
            await host.start()
        await self.await_progress()
        stopping = asyncio.Event()
        size = probes.marks_needed(self.seconds)
        prober = probes.Prober(cluster, self.recorder, tallies, marks, size)
        probing = self.tasks.create_task(prober.run(stopping))

        await self.go_through_faults()
        if cluster.charter.epoch == 1:  # in a short run, the faults may have undone every attempt
            await cluster.scale(cluster.standbys, shards=FIRST_SHARDS - 1)
            await cluster.settle()
            await self.await_progress()

        stopping.set()
        await asyncio.gather(probing, *(host.close_input() for host in hosts))
        self.seen["probes of replaced primaries and former owners"] = prober.to_replaced
        self.recorder.add(await asyncio.to_thread(self.pull_finally))
        await self.compare()
        await asyncio.gather(*(process.kill() for process in cluster.nodes + cluster.members))

    def report(self, is_whole: bool) -> list[str]:
        """Prints what was done, and gives the history's violations."""
        events = self.events()
        pushes = [one for one in events if isinstance(one, Push) and one.acknowledged is not None]
        longest = max((one.acknowledged - one.began for one in pushes), default=0)
        switches = self.cluster.charter.epoch - 1
        pulls = sum(isinstance(one, Pull) for one in events)
        for name, count in (
            ("faults", self.faults.counts.total()),
            *((f"  {kind}", count) for kind, count in sorted(self.faults.counts.items())),
            *((f"of them {moment}", count) for moment, count in sorted(self.faults.aimed.items())),
            ("moves that switched", switches),
            *((f"  {kind}", count) for kind, count in sorted(self.cluster.resizes.items())),
            ("moves that were cancelled", self.moves.cancels),
            ("attempts at a move that were undone", max(self.seen.pop(ATTEMPTS, 0) - switches, 0)),
            *sorted(self.seen.items()),
            ("acknowledged pushes checked", len(pushes)),
            ("pulls checked", pulls),
            ("ms for the longest push, with the faults that it waited out", round(1000 * longest)),
        ):
            print(f"{count:8} {name}")
        shown: Counter[str] = Counter()
        lines = []
        for kind, detail in checker.check(events, is_whole):
            shown[kind] += 1
            if shown[kind] <= SHOWN_VIOLATIONS:
                lines.append(f"{kind}: {detail}")
        more = ((kind, count - SHOWN_VIOLATIONS) for kind, count in shown.items())
        return lines + [f"{kind}: {count} more" for kind, count in more if count > 0]


async def main(seconds: float, seed: int) -> int:
    folder = Path(tempfile.mkdtemp(prefix=f"chaos-{seed}-", dir=BUILD))
    print(f"seed {seed}, with logs in {folder}")
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    run = Run(seconds, seed, folder, asyncio.TaskGroup())
    problems = []
    try:
        async with run.tasks:
            await run.run()
    except* Failure as failures:
        problems += map(str, failures.exceptions)
    except* Exception as errors:
        problems += ("".join(traceback.format_exception(error)) for error in errors.exceptions)
    if problems:
        run.timeline.note("harness", f"failed: {problems[0]}")
        run.cluster.note_etcd()
    problems += run.report(is_whole=not problems)
    if not problems:
        shutil.rmtree(folder)
        print("passed")
        return 0
    print(*(f"FAILED: {problem}" for problem in problems), sep="\n")
    print(f"The timeline and the histories are in {folder}")
    return 1


if __name__ == "__main__":
    # The kernel ends all else in the namespace. Python would wait for threads that may be stuck.
    os._exit(
        asyncio.new_event_loop().run_until_complete(main(float(sys.argv[1]), int(sys.argv[2])))
    )
