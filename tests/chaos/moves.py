"""The lane that changes the number of shards, and aims a fault at some moment of each move.

A new primary or a fill undoes an attempt, so under the other lanes alone few moves would end. Each
move is therefore left to them for a while, and then the shards' lanes pause until it is over. By
then it must finish with no further command.
"""

import asyncio
import time

from cluster import FAILURE_TIMEOUT, most_shards
from faults import Faults, ShardLane, hosts
from processes import PATIENCE, Failure, Process
from stock import grpc, pb

COPYING = ", to go from "  # in the planner's log
SWITCHED = "switched to "
STORM_SECONDS = (0, 1, 2, 4)
SLOW_RATES = ("1M", "3M")  # at which a copy takes about a second
COMMAND_SECONDS = 5
POLL_SECONDS = 0.1
PARKED_SECONDS = 0.1  # with no answer, after which a request is taken to be at the barrier
STOP_CHANCE = 0.12  # that an aimed fault is a stop of the whole cluster


class MoveLane(ShardLane):
    def __init__(self, faults: Faults, seed: str) -> None:
        super().__init__(faults, seed)
        self.cancels = 0

    async def rest(self) -> None:
        await asyncio.sleep(self.dice.uniform(0, 1.5))

    async def episode(self) -> None:
        aims = {
            self.leave_alone: 2,
            self.aim_at_copying: 3,
            self.aim_near_switch: 3,
            self.aim_at_barrier: 3,
            self.aim_after_switch: 2,
            self.change_mind: 3,
        }
        aim = self.dice.choices(list(aims), list(aims.values()))[0]
        is_slow = aim == self.aim_at_copying or (
            aim in (self.leave_alone, self.change_mind) and self.dice.random() < 0.5
        )
        peace = asyncio.get_running_loop().call_later(
            self.dice.choice(STORM_SECONDS), self.faults.storm.clear
        )
        copying = asyncio.ensure_future(self.cluster.timeline.next_line(COPYING, PATIENCE))
        rate = self.dice.choice(SLOW_RATES) if is_slow else "none"
        moving = asyncio.ensure_future(self.move(rate))
        await asyncio.wait([copying, moving], return_when=asyncio.FIRST_COMPLETED)
        if not copying.cancel() and (found := copying.result()):
            await aim(self.cluster.node_named(found[0]))
        await moving
        await self.await_end()  # of a move that the aim has asked for
        peace.cancel()
        self.faults.storm.set()

    async def command(self, *words: str) -> int:
        """Other faults may well make it fail."""
        self.cluster.timeline.note("harness", f"asking for scale {' '.join(words)}")
        status, output = await self.cluster.paramctl("scale", *words, seconds=COMMAND_SECONDS)
        self.cluster.timeline.note("harness", f"scale gave {status}: {' '.join(output.split())}")
        return status

    async def order(self, rate: str) -> None:
        """Paramctl is killed once etcd has the order, so nobody asks again."""
        before = self.cluster.charter
        sizes = range(1, most_shards(self.cluster.standbys) + 1)
        shards = self.dice.choice([n for n in sizes if n not in (before.shards, before.wanted)])
        asking = asyncio.ensure_future(self.command(f"--shards={shards}", f"--rate={rate}"))
        while not asking.done() and self.cluster.charter.wanted != shards:
            await asyncio.sleep(POLL_SECONDS)
            await self.cluster.look()
        if not asking.cancel():
            asking.result()

    async def await_end(self) -> None:
        """One that is left at the end of a round must finish in the calm."""
        deadline = time.monotonic() + PATIENCE
        while not self.faults.is_over:
            if await self.cluster.look() and not self.cluster.charter.is_moving:
                return
            if time.monotonic() > deadline:
                _, output = await self.cluster.paramctl("--json", "nodes", seconds=5)
                raise Failure(f"a move has not ended in {PATIENCE} s: {output}")
            await asyncio.sleep(POLL_SECONDS)

    async def move(self, rate: str) -> None:
        await self.order(rate)
        await self.await_end()

    def draw_victim(self) -> tuple[Process, list[Process]]:
        """Mostly a primary: the planner, a source or a target. With it come its shard's copies."""
        self.shard = self.dice.choice([0, *self.cluster.charter.all_shards])
        entry = self.cluster.last_entry(self.shard)
        copies = [entry.primary, *entry.standbys]
        return self.dice.choice([entry.primary] * 3 + copies), copies

    async def hit(self, moment: str, victim: Process, copies: list[Process]) -> None:
        self.cluster.timeline.note("harness", f"aiming {moment}")
        stops = self.dice.random() < STOP_CHANCE
        if await (self.stop_all() if stops else self.strike(victim, copies)):
            self.faults.aimed[f"aimed {moment}"] += 1

    # Each aim begins when the planner has begun to copy.

    async def leave_alone(self, _: Process) -> None:
        pass

    async def aim_at_copying(self, _: Process) -> None:
        await asyncio.sleep(self.dice.uniform(0, 0.5))
        await self.hit("at the copying", *self.draw_victim())

    async def aim_near_switch(self, _: Process) -> None:
        """With no limit on the rate, the switch comes within some tens of milliseconds."""
        await self.cluster.timeline.next_line(SWITCHED, self.dice.uniform(0.02, 0.15))
        await self.hit("near the switch", *self.draw_victim())

    async def is_at_barrier(self, node: Process) -> bool:
        """Whether it says that it is a primary, and yet keeps a pull waiting."""
        pull = await self.cluster.ask(node, "Pull", pb.PullRequest(), PARKED_SECONDS)
        own = await self.cluster.ask(node, "Nodes", pb.NodesRequest(only_own=True))
        return pull == grpc.StatusCode.DEADLINE_EXCEEDED and not isinstance(own, grpc.StatusCode)

    async def aim_at_barrier(self, planner: Process) -> None:
        """With etcd stalled just before the switch, the shards stay prepared and in doubt."""
        seconds = self.dice.uniform(0.6, 2)
        members = self.cluster.members
        outage = asyncio.ensure_future(
            self.freeze("freeze all of etcd", members, seconds)
            if self.dice.random() < 0.6
            else self.cut("cut planner-etcd", [planner.host], hosts(members), seconds)
        )
        while not outage.done():
            await asyncio.sleep(0.05)
            if await self.is_at_barrier(planner) and not outage.done():
                await self.hit_in_outage(outage)
                break
        await outage

    async def hit_in_outage(self, outage: asyncio.Future[bool]) -> None:
        """Only etcd can say that a kill is safe, so its victim lies frozen until then."""
        victim, copies = self.draw_victim()
        moment, chance = "at a switch that waited for etcd", self.dice.random()
        if chance < 0.3:
            self.faults.aimed[f"aimed {moment}"] += await self.kill(victim, outage)
        elif chance < 0.4:
            self.faults.aimed[f"aimed {moment}"] += await self.stop_all(hurry_after=0.1)
        else:
            await self.hit(moment, victim, copies)

    async def aim_after_switch(self, _: Process) -> None:
        """The victim is cut off from etcd, so it stays prepared when the others switch."""
        victim, copies = self.draw_victim()
        seconds = self.dice.uniform(2, 5) * FAILURE_TIMEOUT
        members = hosts(self.cluster.members)
        deafness = asyncio.ensure_future(self.cut("cut node-etcd", [victim.host], members, seconds))
        if await self.cluster.timeline.next_line(SWITCHED, seconds):
            await self.hit("just after the switch", victim, copies)
        await deafness

    async def change_mind(self, _: Process) -> None:
        """Cancels it, which may come too late, or asks for another number of shards."""
        await asyncio.sleep(self.dice.choice((0, self.dice.uniform(0, 0.5))))
        if self.dice.random() < 0.25:
            await self.order("none")
        else:
            self.cancels += await self.command("--cancel") == 0
