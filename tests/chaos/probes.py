"""A stock gRPC client that ignores the map, and goes on using primaries that have been replaced.

No cut reaches it, and it does not wait for one answer before it asks again. So a primary that wakes
up, is cut off from its cluster, or has given a variable to another shard, has requests that began
after its successor took pushes. It may refuse them, but whatever it answers is checked like any
worker's history.
"""

import asyncio
import functools
import itertools
import time
from array import array
from collections.abc import Callable
from typing import Any

from cluster import Cluster
from history import Pull, Push, Recorder
from processes import Process
from stock import grpc, pack, pb, rows
from workers import STOP_ROW, counter, counts

PAUSE_SECONDS = 0.1
TIMEOUT_SECONDS = 3  # longer than a freeze
TARGETS = 2  # the latest nodes to have served a variable


def marks_needed(seconds: float) -> int:
    """Each push has its own row. Else one that failed, but counted, could hide a lost one."""
    return int((seconds + 60) / PAUSE_SECONDS * (TARGETS + 1))


class Prober:
    def __init__(
        self, cluster: Cluster, recorder: Recorder, tallies: list[str], marks: list[str], size: int
    ) -> None:
        self.to_replaced = 0  # pulls sent to a node after another had served that variable
        self._cluster = cluster
        self._recorder = recorder
        self._tallies = tallies
        self._marks = marks
        self._free_rows = {name: iter(range(size)) for name in marks}
        self._servers: dict[str, list[Process]] = {name: [] for name in tallies + marks}
        self._in_flight = 0

    async def run(self, stopping: asyncio.Event) -> None:
        for turn in itertools.count():
            if stopping.is_set():
                break
            for tally in self._tallies:
                self.to_replaced += len(self._servers[tally][1:])
                for node in self._targets(tally, turn):
                    self._pull(node, tally)
            for marks in self._marks:
                for node in self._targets(marks, turn) - self._cluster.idle:
                    self._push(node, marks)
            await asyncio.sleep(PAUSE_SECONDS)
        while self._in_flight:
            await asyncio.sleep(PAUSE_SECONDS)

    def _targets(self, variable: str, turn: int) -> set[Process]:
        """The primaries take turns too, which finds where it has gone. So do shards being added."""
        shards = self._cluster.charter.all_shards
        primary = self._cluster.last_entry(shards[turn % len(shards)]).primary
        return {*self._servers[variable], primary}

    def _pull(self, node: Process, tally: str) -> None:
        def record(client: str, began: float, reply: bytes | None) -> None:
            if reply is not None:
                values = counts(tally, array("f", pb.PullReply.FromString(reply).payload))
                self._recorder.add(Pull(client, began, time.monotonic(), values))

        item = pb.PullItem(rows=rows(range(STOP_ROW), tally))
        self._send(node, tally, "Pull", pb.PullRequest(items=[item]), record)

    def _push(self, node: Process, marks: str) -> None:
        row = next(self._free_rows[marks], None)
        if row is None:
            return

        def record(client: str, began: float, reply: bytes | None) -> None:
            acknowledged = None if reply is None else time.monotonic()
            self._recorder.add(Push(client, began, acknowledged, [counter(marks, row)]))

        item = pb.PushItem(rows=rows([row], marks))
        self._send(node, marks, "Push", pb.PushRequest(items=[item], payload=pack(-1)), record)

    def _send(
        self, node: Process, variable: str, method: str, request: Any, record: Callable[..., None]
    ) -> None:
        def finish(call: grpc.Future) -> None:
            record(f"probe of {node.host.name}", began, None if call.exception() else call.result())
            if not call.exception():
                servers = dict.fromkeys([node, *self._servers[variable]])
                self._servers[variable] = list(servers)[:TARGETS]
            self._in_flight -= 1

        self._in_flight += 1
        began = time.monotonic()
        send = self._cluster.channels[node].unary_unary(f"/paramd.Paramd/{method}")
        send.future(request.SerializeToString(), TIMEOUT_SECONDS).add_done_callback(
            functools.partial(asyncio.get_running_loop().call_soon_threadsafe, finish)
        )
