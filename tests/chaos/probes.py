"""A stock gRPC client that ignores the map, and goes on using primaries that have been replaced.

No cut reaches it, and it does not wait for one answer before it asks again. So a primary that wakes
up, or is cut off from its cluster, has requests that began after its successor took pushes. It may
refuse them, but whatever it answers is checked like any worker's history.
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
TARGETS = 2  # a shard's latest primaries


def marks_needed(seconds: float) -> int:
    """Each push has its own row. Else one that failed, but counted, could hide a lost one."""
    return int((seconds + 60) / PAUSE_SECONDS * TARGETS)


class Prober:
    def __init__(
        self, cluster: Cluster, recorder: Recorder, tallies: list[str], marks: list[str], size: int
    ) -> None:
        self.to_replaced = 0  # pulls sent to a node after its successor had announced itself
        self._cluster = cluster
        self._recorder = recorder
        self._tallies = tallies
        self._marks = marks
        self._free_rows = [iter(range(size)) for _ in marks]
        self._in_flight = 0

    async def run(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            for shard, primaries in enumerate(self._cluster.primaries):
                for node in itertools.islice(dict.fromkeys(reversed(primaries)), TARGETS):
                    self.to_replaced += node is not primaries[-1]
                    self._pull(node, shard)
                    if node not in self._cluster.idle:
                        self._push(node, shard)
            await asyncio.sleep(PAUSE_SECONDS)
        while self._in_flight:
            await asyncio.sleep(PAUSE_SECONDS)

    def _pull(self, node: Process, shard: int) -> None:
        tally = self._tallies[shard]

        def record(client: str, began: float, reply: bytes | None) -> None:
            if reply is not None:
                values = counts(tally, array("f", pb.PullReply.FromString(reply).payload))
                self._recorder.add(Pull(client, began, time.monotonic(), values))

        item = pb.PullItem(rows=rows(range(STOP_ROW), tally))
        self._send(node, "Pull", pb.PullRequest(items=[item]), record)

    def _push(self, node: Process, shard: int) -> None:
        marks, row = self._marks[shard], next(self._free_rows[shard], None)
        if row is None:
            return

        def record(client: str, began: float, reply: bytes | None) -> None:
            acknowledged = None if reply is None else time.monotonic()
            self._recorder.add(Push(client, began, acknowledged, [counter(marks, row)]))

        item = pb.PushItem(rows=rows([row], marks))
        self._send(node, "Push", pb.PushRequest(items=[item], payload=pack(-1)), record)

    def _send(self, node: Process, method: str, request: Any, record: Callable[..., None]) -> None:
        def finish(call: grpc.Future) -> None:
            record(f"probe of {node.host.name}", began, None if call.exception() else call.result())
            self._in_flight -= 1

        self._in_flight += 1
        began = time.monotonic()
        send = self._cluster.channels[node].unary_unary(f"/paramd.Paramd/{method}")
        send.future(request.SerializeToString(), TIMEOUT_SECONDS).add_done_callback(
            functools.partial(asyncio.get_running_loop().call_soon_threadsafe, finish)
        )
