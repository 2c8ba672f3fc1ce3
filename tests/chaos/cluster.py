"""The nodes and etcd's members, and what the harness can find out about them."""

import asyncio
import base64
import http.client
import json
import random
import re
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

from daemons import PARAMCTL, PARAMD
from history import Office, Recorder
from network import Network, unsent_bytes
from processes import PATIENCE, Failure, Process, Timeline
from stock import CHANNEL_OPTIONS, grpc, pb

SHARDS, MOST_STANDBYS, SPARES = 2, 2, 1
FAILURE_TIMEOUT = 0.3
NODE_PORT, ETCD_PORT, PEER_PORT = 7470, 2379, 2380
ANSWER_SECONDS = 0.3  # for a question whose answer only steers the faults
STORAGE = Path("/run/storage")  # in the harness's own tmpfs, since a busy disk would stall etcd
EAGER = [(f"grpc.{which}_reconnect_backoff_ms", 100) for which in ("initial", "max")]


class Entry(NamedTuple):
    """A shard's entry in etcd."""

    primary: Process
    standbys: list[Process]


def address(node: Process) -> str:
    return f"{node.host.ip}:{NODE_PORT}"


def clock_offset(seconds: int) -> list[str]:
    return ["unshare", "--time", f"--monotonic={seconds}", f"--boottime={2 * seconds}"]


def can_offset_clocks() -> bool:
    """Older kernels move only the children of a process into its time namespace."""
    trial = subprocess.run([*clock_offset(10**8), "cat", "/proc/uptime"], capture_output=True)
    return trial.returncode == 0 and float(trial.stdout.split()[0]) > 2 * 10**8


def encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def ask_etcd(member: Process, path: str, request: dict[str, Any]) -> dict[str, Any]:
    """Through its JSON gateway. Empty if that member does not answer soon."""
    connection = http.client.HTTPConnection(member.host.ip, ETCD_PORT, timeout=ANSWER_SECONDS)
    try:
        connection.request("POST", f"/v3/{path}", json.dumps(request))
        return json.load(connection.getresponse())
    except (OSError, ValueError, http.client.HTTPException):
        return {}
    finally:
        connection.close()


class Cluster:
    def __init__(
        self,
        network: Network,
        timeline: Timeline,
        tasks: asyncio.TaskGroup,
        offices: Recorder,
        dice: random.Random,
    ) -> None:
        self.timeline = timeline
        self.standbys = dice.randint(1, MOST_STANDBYS)
        self.has_offsets = can_offset_clocks()
        self.primaries: list[list[Process]] = [[] for _ in range(SHARDS)]  # of each term so far
        self.idle: set[Process] = set()  # nodes that must get no pushes for now
        self._offices = offices
        self._entries: dict[int, Entry] = {}

        hosts = [network.add_host(f"etcd{number}") for number in range(3)]
        peers = ",".join(f"{host.name}=http://{host.ip}:{PEER_PORT}" for host in hosts)
        urls = [f"http://{host.ip}:{ETCD_PORT}" for host in hosts]
        self.members = []
        for host, url in zip(hosts, urls, strict=True):
            peer = f"http://{host.ip}:{PEER_PORT}"
            command = [
                *("etcd", f"--name={host.name}", f"--data-dir={STORAGE / host.name}"),
                *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
                *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
                *(f"--initial-cluster={peers}", "--heartbeat-interval=50"),
                *("--election-timeout=300", "--pre-vote", "--logger=zap", "--log-level=error"),
            ]
            self.members.append(Process(host, command, timeline, tasks))

        self.nodes = []
        for number in range(SHARDS * (1 + MOST_STANDBYS) + SPARES):
            host = network.add_host(f"node{number}")
            offset = clock_offset(dice.randrange(30 * 86400))
            command = [
                *(offset if self.has_offsets else ()),
                *(PARAMD, f"--etcd={','.join(dice.sample(urls, len(urls)))}", "--insecure"),
                *(f"--listen={host.ip}:{NODE_PORT}", f"--zone={host.name}", "--threads=2"),
                *(f"--shards={SHARDS}", f"--standbys={self.standbys}"),
                *(f"--failure-timeout={FAILURE_TIMEOUT}s", f"--data-dir={STORAGE / 'nodes'}"),
            ]
            self.nodes.append(Process(host, command, timeline, tasks))
        self.address = ",".join(map(address, self.nodes))
        self.channels = {
            node: grpc.insecure_channel(address(node), CHANNEL_OPTIONS + EAGER)
            for node in self.nodes
        }
        timeline.watchers.append(self._note_office)

    async def start(self) -> None:
        (STORAGE / "nodes").mkdir(parents=True)
        for process in self.members + self.nodes:
            await process.start()

    def node_named(self, process_name: str) -> Process:
        return next(node for node in self.nodes if process_name.startswith(f"{node.host.name}."))

    def node_at(self, wanted: str) -> Process:
        return next(node for node in self.nodes if address(node) == wanted)

    def _note_office(self, source: str, line: str) -> None:
        if match := re.search(r"primary of shard (\d+), in term (\d+)", line):
            self._offices.add(office := Office(source, int(match[1]), int(match[2])))
            self.primaries[office.shard].append(self.node_named(source))

    async def _read_map(self, member: Process, *first: dict[str, Any]) -> dict[int, Entry] | None:
        keys = {"key": encode("paramd/shards/"), "range_end": encode("paramd/shards0")}
        request = {"success": [*first, {"request_range": keys}]}
        responses = (await asyncio.to_thread(ask_etcd, member, "kv/txn", request)).get("responses")
        if not responses:
            return None
        entries = {}
        for pair in responses[-1]["response_range"]["kvs"]:
            entry = json.loads(base64.b64decode(pair["value"]))
            primary, *standbys = (
                self.node_at(copy["address"]) for copy in (entry["primary"], *entry["standbys"])
            )
            entries[int(base64.b64decode(pair["key"]).split(b"/")[-1])] = Entry(primary, standbys)
        self._entries = entries
        return entries

    async def entry(self, shard: int) -> Entry:
        """The last one read, if etcd does not answer."""
        for member in self.members:
            if not member.is_taken:
                await self._read_map(member)
                break
        return self._entries.get(shard) or Entry(self.primaries[shard][-1], [])

    async def etcd_leader(self) -> Process | None:
        for member in self.members:
            status = await asyncio.to_thread(ask_etcd, member, "maintenance/status", {})
            if "leader" in status and status["leader"] == status["header"]["member_id"]:
                return member
        return None

    async def _has_copy(self, node: Process, shard: int) -> bool:
        """By its own word, since the entry may name an earlier process at its address."""
        ask = self.channels[node].unary_unary("/paramd.Paramd/Nodes")
        request = pb.NodesRequest(only_own=True).SerializeToString()
        try:
            own = pb.NodesReply.FromString(
                await asyncio.to_thread(ask, request, ANSWER_SECONDS)
            ).own
        except grpc.RpcError:
            return False
        is_in_sync = own.role in (pb.Node.PRIMARY, pb.Node.STANDBY)
        return is_in_sync and own.shard == shard and not node.is_ending

    async def can_lose(self, node: Process) -> bool:
        """Whether the shards have in-sync copies elsewhere. It is sure only of a frozen node.

        A swap of that node's which is still on its way could yet make it the only copy. So it must
        have nothing unsent, and a write must have got through each of etcd's members since.
        """
        if any(member.is_taken for member in self.members) or unsent_bytes(node.pid, ETCD_PORT):
            return False
        write = {"request_put": {"key": encode("chaos")}}
        if not all(await asyncio.gather(*(self._read_map(one, write) for one in self.members))):
            return False
        entries = await self._read_map(self.members[0], write)
        if not entries:
            return False
        for shard, entry in entries.items():
            copies = [entry.primary, *entry.standbys]
            if node in copies:
                others = (self._has_copy(copy, shard) for copy in copies if copy is not node)
                if not any(await asyncio.gather(*others)):
                    return False
        return True

    async def paramctl(self, *words: object, seconds: float = PATIENCE) -> tuple[int, str]:
        """Its exit status, and what it printed."""
        command = [PARAMCTL, f"--server={self.address}", f"--timeout={seconds}", *map(str, words)]
        try:
            done = await asyncio.to_thread(
                subprocess.run, command, capture_output=True, text=True, timeout=seconds + PATIENCE
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"paramctl {words} ran far past its timeout of {seconds} s") from None
        if done.returncode < 0:
            raise Failure(f"paramctl {words} died of signal {-done.returncode}")
        return done.returncode, (done.stderr + done.stdout if done.returncode else done.stdout)

    async def settle(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while True:
            status, output = await self.paramctl("--json", "nodes", seconds=5)
            report = {} if status else json.loads(output)
            if report.get("settled") and all(node["role"] != "down" for node in report["nodes"]):
                return
            if time.monotonic() > deadline:
                raise Failure(f"the cluster has not settled in {PATIENCE} s: {output}")
            await asyncio.sleep(0.1)

    async def compare(self) -> None:
        """A busy machine can bring a failover at any time, which only interrupts a comparison."""
        deadline = time.monotonic() + PATIENCE
        while True:
            await self.settle()
            status, output = await self.paramctl("--json", "compare")
            self.timeline.note("harness", f"compare gave {status}: {' '.join(output.split())}")
            if status == 0:
                return
            if "found a difference" in output or time.monotonic() > deadline:
                raise Failure(f"paramctl compare failed: {output}")

    async def scale(self, standbys: int) -> None:
        self.standbys = standbys
        status, output = await self.paramctl("scale", f"--standbys={standbys}")
        if status:
            raise Failure(f"paramctl scale failed: {output}")
