"""The faults. Each is a coroutine that does its harm, holds it for a while, and heals it.

Lanes run side by side: two for the shards, one for etcd, one for the clients and one for moves.
Each has its own dice, so a seed fixes what is tried, though which node has which role also depends
on timing.

Only a kill destroys anything. A node that is stopped with a shard's last copy saves it.
"""

import asyncio
import contextlib
import random
import signal
import time
from collections import Counter
from collections.abc import Awaitable, Iterator, Sequence

from cluster import FAILURE_TIMEOUT, Cluster
from network import Host, Network
from processes import Process

# In failure-timeouts: too short for a failover, just about enough, and long enough.
HOLDS = {"short": (0.2, 0.8), "borderline": (0.8, 1.5), "long": (1.5, 5)}
SECOND_FAULT_CHANCE = 0.5
RECOVERY_CHANCE = 0.7  # that a lane lets its shard get a standby again before the next fault
RECOVERY_SECONDS = 2
SHARD_LANES = 2


def hosts(processes: Sequence[Process]) -> list[Host]:
    return [process.host for process in processes]


def names(some: Sequence[Host]) -> str:
    return " ".join(host.name for host in some)


@contextlib.contextmanager
def taken(*processes: Process) -> Iterator[None]:
    for process in processes:
        process.is_taken = True
    yield
    for process in processes:
        process.is_taken = False


class Faults:
    def __init__(self, cluster: Cluster, network: Network, clients: list[Host], seed: int) -> None:
        self.cluster = cluster
        self.network = network
        self.clients = clients
        self.counts: Counter[str] = Counter()
        self.aimed: Counter[str] = Counter()  # how many of those came at each kind of moment
        self.storm = asyncio.Event()  # clear while a move is given the peace to finish
        self.storm.set()
        self.end = 0.0  # of this round
        self.lanes: list[Lane] = [
            *(ShardLane(self, f"{seed} shards {first}", first) for first in range(SHARD_LANES)),
            EtcdLane(self, f"{seed} etcd"),
            ClientLane(self, f"{seed} clients"),
        ]

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.end

    async def run(self, seconds: float) -> None:
        """All is healed and restarted when it returns."""
        self.end = time.monotonic() + seconds

        async def drive(lane: Lane) -> None:
            while not self.is_over:
                await lane.episode()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(lane.rest(), self.end - time.monotonic())

        await asyncio.gather(*map(drive, self.lanes))


class Lane:
    """Its faults give whether they came about, since a victim may be busy or indispensable."""

    def __init__(self, faults: Faults, seed: str) -> None:
        self.faults = faults
        self.cluster = faults.cluster
        self.dice = random.Random(seed)

    async def episode(self) -> None:
        raise NotImplementedError

    async def rest(self) -> None:
        await asyncio.sleep(self.dice.uniform(1, 4))

    def count(self, kind: str, detail: str) -> None:
        self.faults.counts[kind] += 1
        self.faults.aimed["during a move"] += self.cluster.charter.is_moving
        self.faults.aimed["during an attempt at a move"] += self.cluster.charter.is_attempting
        self.cluster.timeline.note("fault", f"{kind}: {detail}")

    def draw_hold(self) -> float:
        length = self.dice.choices(list(HOLDS), (1, 1, 3))[0]
        return self.dice.uniform(*HOLDS[length]) * FAILURE_TIMEOUT

    async def freeze(self, kind: str, victims: Sequence[Process], seconds: float) -> bool:
        if any(victim.is_taken for victim in victims):
            return False
        self.count(kind, f"{names(hosts(victims))} for {seconds:.2f} s")
        with taken(*victims):
            for victim in victims:
                victim.freeze()
            await asyncio.sleep(seconds)
            for victim in victims:
                victim.thaw()
        return True

    async def cut(
        self, kind: str, ones: Sequence[Host], others: Sequence[Host], seconds: float
    ) -> bool:
        outward = {(one, other) for one in ones for other in others if one != other}
        inward = {(other, one) for one, other in outward}
        if not outward:
            return False
        arrow = self.dice.choice(("->", "<-", "<->", "<->"))
        async with self.faults.network.cut(
            {"->": outward, "<-": inward}.get(arrow, outward | inward)
        ):
            ways = "both ways" if arrow == "<->" else "one way"
            self.count(
                f"{kind}, {ways}", f"{names(ones)} {arrow} {names(others)} for {seconds:.2f} s"
            )
            await asyncio.sleep(seconds)
        return True

    async def restart(self, process: Process) -> None:
        """Often at once, so that it is back, empty, before its death has been noticed."""
        await asyncio.sleep(self.dice.choice((0, self.draw_hold())))
        await process.start()


class ShardLane(Lane):
    """It takes every other shard from `first` on, with those that are being added."""

    def __init__(self, faults: Faults, seed: str, first: int = 0) -> None:
        super().__init__(faults, seed)
        self.first = self.shard = first

    async def episode(self) -> None:
        shards = self.cluster.charter.all_shards[self.first :: SHARD_LANES]
        self.shard = self.dice.choice(shards or [0])
        entry = await self.cluster.entry(self.shard)
        copies = [entry.primary, *entry.standbys]
        victim = self.dice.choices(
            (
                entry.primary,
                self.dice.choice(copies[1:] or copies),
                self.dice.choice(self.cluster.nodes),
            ),
            (6, 3, 1),
        )[0]
        if self.dice.random() < SECOND_FAULT_CHANCE:
            await asyncio.gather(self.strike(victim, copies), self.follow_up(victim, copies))
        else:
            await self.strike(victim, copies)

    async def rest(self) -> None:
        await asyncio.sleep(0.1)
        end = time.monotonic() + (RECOVERY_SECONDS if self.dice.random() < RECOVERY_CHANCE else 0)
        while time.monotonic() < end and await self.lacks_standby():
            await asyncio.sleep(0.1)
        await self.faults.storm.wait()

    async def lacks_standby(self) -> bool:
        entry = await self.cluster.entry(self.shard)
        return self.shard in self.cluster.charter.all_shards and not entry.standbys

    async def follow_up(self, first: Process, copies: list[Process]) -> None:
        """A second fault, while the shard is dealing with the first."""
        cluster = self.cluster
        moment = self.dice.choice(("overlapping", "in mid-failover", "in mid-fill"))
        if moment == "overlapping":
            await asyncio.sleep(self.dice.uniform(0, 1.5 * FAILURE_TIMEOUT))
            victim = self.dice.choice([copy for copy in copies if copy is not first] or copies)
        elif moment == "in mid-failover":
            pattern = rf"taking over shard {self.shard} |primary of shard {self.shard}, in term"
            if not (found := await cluster.timeline.next_line(pattern, 3 * FAILURE_TIMEOUT)):
                return
            victim = cluster.node_named(found[0])
        else:
            pattern = r"filling a standby at (\S+)"
            if not (found := await cluster.timeline.next_line(pattern, 5 * FAILURE_TIMEOUT)):
                return
            copies = [cluster.node_named(found[0]), cluster.node_at(found[1][1])]
            victim = self.dice.choice(copies)
        if await self.strike(victim, copies):
            self.faults.aimed[moment] += 1

    async def strike(self, node: Process, copies: list[Process]) -> bool:
        seconds = self.draw_hold()
        members, clients = hosts(self.cluster.members), self.faults.clients
        nodes = hosts(self.cluster.nodes)
        partner = self.dice.choice([copy for copy in copies if copy is not node] or copies).host
        length = "shorter" if seconds < FAILURE_TIMEOUT else "longer"

        def cut(name: str, others: Sequence[Host]):
            return lambda: self.cut(f"cut {name}", [node.host], others, seconds)

        weights = {
            lambda: self.kill(node): 6,
            lambda: self.terminate(node): 2,
            lambda: self.freeze(f"freeze node, {length} than the timeout", [node], seconds): 4,
            cut("node-node", [partner]): 2,
            cut("node-all nodes", nodes): 1,
            cut("node-etcd", self.dice.sample(members, self.dice.choice((1, 3, 3)))): 1,
            cut("node-all but clients", nodes + members): 2,
            cut("node-everything", nodes + members + clients): 1,
            lambda: self.strand(node): 2,
            self.switch_over: 2,
        }
        return await self.dice.choices(list(weights), list(weights.values()))[0]()

    async def kill(self, node: Process, meanwhile: Awaitable[object] | None = None) -> bool:
        """It lies frozen until `meanwhile` is done."""
        if node.is_taken:
            return False
        with taken(node):
            node.freeze()  # so that the answer stays true
            node.is_ending = True
            if meanwhile:
                await meanwhile
            if not await self.cluster.can_lose(node):
                self.cluster.timeline.note("harness", f"froze {node.host.name}, but spared it")
                node.is_ending = False
                node.thaw()
                return False
            self.count("kill -9 node", node.host.name)
            await node.kill()
            await self.restart(node)
        return True

    async def terminate(self, node: Process) -> bool:
        if node.is_taken or not node.has_spoken:
            return False
        with taken(node):
            self.count("SIGTERM node", node.host.name)
            await node.terminate()
            await self.restart(node)
        return True

    async def stop_all(self, hurry_after: float | None = None) -> bool:
        """The whole cluster stops, and then resumes from its saves."""

        async def stop(node: Process) -> None:
            while node.is_taken or not node.has_spoken:
                await asyncio.sleep(0.01)
            node.is_taken = True
            ending = asyncio.ensure_future(node.terminate())
            if not (await asyncio.wait([ending], timeout=hurry_after))[0]:
                node.hurry()
            await ending

        nodes = self.dice.sample(self.cluster.nodes, len(self.cluster.nodes))
        self.count("SIGTERM whole cluster", "twice" if hurry_after else "once")
        await asyncio.gather(*map(stop, nodes))
        for node in nodes:
            await node.start()
            node.is_taken = False
        return True

    async def strand(self, node: Process) -> bool:
        """Cuts it off with no push in flight, so that only its lease keeps it from answering pulls.

        A push that cannot be acknowledged would hold them back too, and hide a faulty lease.
        """
        seconds = self.dice.uniform(3, 5) * FAILURE_TIMEOUT
        others = hosts(self.cluster.nodes + self.cluster.members)
        self.cluster.idle.add(node)
        async with self.faults.network.cut((client, node.host) for client in self.faults.clients):
            await asyncio.sleep(0.05)
            await self.cut("cut idle node-everything", [node.host], others, seconds)
        self.cluster.idle.discard(node)
        return True

    async def switch_over(self) -> bool:
        """Other faults may well make it fail."""
        self.cluster.timeline.note("harness", f"asking for a switchover of shard {self.shard}")
        status, output = await self.cluster.paramctl("switchover", self.shard, seconds=1)
        if status:
            self.cluster.timeline.note("harness", " ".join(output.split()))
        else:
            self.count("switchover", f"shard {self.shard}")
        return not status


class EtcdLane(Lane):
    async def episode(self) -> None:
        members = self.dice.sample(self.cluster.members, len(self.cluster.members))
        if self.dice.random() < 0.5:
            leader = await self.cluster.etcd_leader()
            members.sort(key=lambda member: member is not leader)
        count, what = self.dice.choice(((1, "etcd member"), (1, "etcd member"), (2, "etcd quorum")))
        victims, seconds = members[:count], self.dice.uniform(0.2, 1.5)
        how = self.dice.choice(("kill -9", "SIGTERM", "freeze", "cut"))
        if any(member.is_taken for member in members):
            return
        if how == "freeze":
            await self.freeze(f"freeze {what}", victims, seconds)
        elif how == "cut":  # from the others only, so that nodes ask one that cannot answer
            with taken(*victims):
                await self.cut(f"cut {what}", hosts(victims), hosts(members), seconds)
        else:
            self.count(f"{how} {what}", f"{names(hosts(victims))} for {seconds:.2f} s")
            with taken(*victims):
                endings = (
                    victim.terminate(-signal.SIGTERM) if how == "SIGTERM" else victim.kill()
                    for victim in victims
                )
                await asyncio.gather(*endings, asyncio.sleep(seconds))
                for victim in victims:
                    await victim.start()

    async def rest(self) -> None:
        await asyncio.sleep(self.dice.uniform(2, 6))  # no node is killed while etcd is unwell


class ClientLane(Lane):
    async def episode(self) -> None:
        client = self.dice.choice(self.faults.clients)
        primary = self.cluster.last_entry(
            self.dice.randrange(self.cluster.charter.shards)
        ).primary.host
        others = [host for host in hosts(self.cluster.nodes) if host != primary]
        kind, targets = self.dice.choice(
            (("cut client-primary", [primary]), ("cut client-all but a primary", others))
        )
        await self.cut(kind, [client], targets, self.draw_hold())
