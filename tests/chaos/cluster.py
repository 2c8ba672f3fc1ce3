"""The nodes and etcd's members, and what the harness can find out about them."""

import asyncio
import base64
import contextlib
import http.client
import json
import random
import re
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from daemons import PARAMCTL, PARAMD
from history import Office, Recorder
from network import Network, unsent_bytes
from processes import PATIENCE, Failure, Process, Timeline
from stock import CHANNEL_OPTIONS, grpc, pb

FIRST_SHARDS, MOST_SHARDS, MOST_STANDBYS = 3, 4, 2
NODES = FIRST_SHARDS * (1 + MOST_STANDBYS) + 1
FAILURE_TIMEOUT = 0.3
NODE_PORT, ETCD_PORT, PEER_PORT = 7470, 2379, 2380
ANSWER_SECONDS = 0.3  # for a question whose answer only steers the faults
STORAGE = Path("/run/storage")  # in the harness's own tmpfs, since a busy disk would stall etcd
DATA_DIR = STORAGE / "nodes"
EAGER = [(f"grpc.{which}_reconnect_backoff_ms", 100) for which in ("initial", "max")]


class Entry(NamedTuple):
    """A shard's entry in etcd."""

    primary: Process
    standbys: list[Process]


class Charter(NamedTuple):
    """What etcd says of the whole cluster."""

    version: int = 0
    epoch: int = 1
    shards: int = FIRST_SHARDS  # that serve
    wanted: int = FIRST_SHARDS
    is_attempting: bool = False

    @property
    def is_moving(self) -> bool:
        return self.wanted != self.shards

    @property
    def all_shards(self) -> range:
        """With those that are being added."""
        return range(max(self.shards, self.wanted))


def most_shards(standbys: int) -> int:
    """That leave a spare."""
    return min(MOST_SHARDS, (NODES - 1) // (1 + standbys))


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


def documents_of(response: dict[str, Any]) -> dict[str, Any]:
    """Those of a range, by the last part of their keys."""
    return {
        base64.b64decode(pair["key"]).decode().rpartition("/")[2]: json.loads(
            base64.b64decode(pair["value"])
        )
        for pair in response["response_range"].get("kvs", ())
    }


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
        self.charter = Charter()  # the latest that has been read
        self.resizes: Counter[str] = Counter()
        self.primaries: dict[int, Process] = {}  # the latest to announce itself for each shard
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
        for number in range(NODES):
            host = network.add_host(f"node{number}")
            offset = clock_offset(dice.randrange(30 * 86400))
            command = [
                *(offset if self.has_offsets else ()),
                *(PARAMD, f"--etcd={','.join(dice.sample(urls, len(urls)))}", "--insecure"),
                *(f"--listen={host.ip}:{NODE_PORT}", f"--zone={host.name}", "--threads=2"),
                *(f"--shards={FIRST_SHARDS}", f"--standbys={self.standbys}"),
                *(f"--failure-timeout={FAILURE_TIMEOUT}s", f"--data-dir={DATA_DIR}"),
            ]
            self.nodes.append(Process(host, command, timeline, tasks))
        self.address = ",".join(map(address, self.nodes))
        self.channels = {
            node: grpc.insecure_channel(address(node), CHANNEL_OPTIONS + EAGER)
            for node in self.nodes
        }
        timeline.watchers.append(self._note_office)

    async def start(self) -> None:
        DATA_DIR.mkdir(parents=True)
        for process in self.members + self.nodes:
            await process.start()

    def node_named(self, process_name: str) -> Process:
        return next(node for node in self.nodes if process_name.startswith(f"{node.host.name}."))

    def node_at(self, wanted: str) -> Process:
        return next(node for node in self.nodes if address(node) == wanted)

    def _note_office(self, source: str, line: str) -> None:
        if match := re.search(r"primary of shard (\d+), in term (\d+)", line):
            self._offices.add(office := Office(source, int(match[1]), int(match[2])))
            self.primaries[office.shard] = self.node_named(source)

    async def _read_map(self, member: Process, *first: dict[str, Any]) -> dict[int, Entry] | None:
        """The entries of the shards that hold something, or may come to with no new attempt."""
        charter_key = {"key": encode("paramd/cluster")}
        entry_keys = {"key": encode("paramd/shards/"), "range_end": encode("paramd/shards0")}
        reads = ({"request_range": keys} for keys in (charter_key, entry_keys))
        answer = await asyncio.to_thread(ask_etcd, member, "kv/txn", {"success": [*first, *reads]})
        if not answer.get("responses"):
            return None
        founding, documents = map(documents_of, answer["responses"][-2:])
        terms = founding["cluster"]
        fields = (terms[name] for name in ("version", "epoch", "shards", "wanted"))
        charter = Charter(*fields, is_attempting=int(terms["attempt"], 16) != 0)
        entries = {}
        for name, entry in documents.items():
            shard = int(name)
            is_current = shard in charter.all_shards and entry["life"] == terms["lives"][shard]
            if is_current and entry["primary"]["address"]:
                primary, *standbys = (
                    self.node_at(copy["address"]) for copy in (entry["primary"], *entry["standbys"])
                )
                entries[shard] = Entry(primary, standbys)
        if charter.version >= self.charter.version:
            if charter.epoch > self.charter.epoch:
                self.resizes[f"from {self.charter.shards} to {charter.shards}"] += 1
            self.charter, self._entries = charter, entries
        return {
            shard: entry
            for shard, entry in entries.items()
            if shard < charter.shards or charter.is_attempting
        }

    async def look(self) -> bool:
        """Reads the charter and the entries again, if etcd answers."""
        members = [member for member in self.members if not member.is_taken]
        return bool(members and await self._read_map(members[0]))

    def last_entry(self, shard: int) -> Entry:
        """It names some node even for a shard that has none yet, or has just been removed."""
        return self._entries.get(shard) or Entry(self.primaries.get(shard, self.nodes[-1]), [])

    async def entry(self, shard: int) -> Entry:
        await self.look()
        return self.last_entry(shard)

    def note_etcd(self) -> None:
        """Puts all that etcd has in the timeline, to explain a failure."""
        keys = {"key": encode("paramd/"), "range_end": encode("paramd0")}
        for member in self.members:
            if pairs := ask_etcd(member, "kv/range", keys).get("kvs"):
                for pair in pairs:
                    key, value = (base64.b64decode(pair[part]) for part in ("key", "value"))
                    self.timeline.note("harness", f"etcd has {key.decode()} = {value.decode()}")
                return

    async def etcd_leader(self) -> Process | None:
        for member in self.members:
            status = await asyncio.to_thread(ask_etcd, member, "maintenance/status", {})
            if "leader" in status and status["leader"] == status["header"]["member_id"]:
                return member
        return None

    async def ask(
        self, node: Process, method: str, request: Any, seconds: float = ANSWER_SECONDS
    ) -> Any:
        """The reply, or the status code of a failure."""
        send = self.channels[node].unary_unary(f"/paramd.Paramd/{method}")
        try:
            reply = await asyncio.to_thread(send, request.SerializeToString(), seconds)
        except grpc.RpcError as error:
            return error.code()
        return getattr(pb, f"{method}Reply").FromString(reply)

    async def _has_copy(self, node: Process, shard: int) -> bool:
        """By its own word, since the entry may name an earlier process at its address."""
        reply = await self.ask(node, "Nodes", pb.NodesRequest(only_own=True))
        if isinstance(reply, grpc.StatusCode):
            return False
        is_in_sync = reply.own.role in (pb.Node.PRIMARY, pb.Node.STANDBY)
        return is_in_sync and reply.own.shard == shard and not node.is_ending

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
        """Its exit status, and what it printed. It is killed if this is cancelled."""
        command = [PARAMCTL, f"--server={self.address}", f"--timeout={seconds}", *map(str, words)]
        child = await asyncio.create_subprocess_exec(
            *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        try:
            output, errors = await asyncio.wait_for(child.communicate(), seconds + PATIENCE)
        except TimeoutError:
            raise Failure(f"paramctl {words} ran far past its timeout of {seconds} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
        if child.returncode < 0:
            raise Failure(f"paramctl {words} died of signal {-child.returncode}")
        return child.returncode, (errors + output if child.returncode else output).decode()

    async def settle(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while True:
            status, output = await self.paramctl("--json", "nodes", seconds=5)
            report = {} if status else json.loads(output)
            is_up = all(node["role"] != "down" for node in report.get("nodes", ()))
            if report.get("settled") and is_up and await self.look() and not self.charter.is_moving:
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

    async def scale(self, standbys: int, shards: int | None = None) -> None:
        """It gives up shards if there would be too few nodes for them."""
        self.standbys = standbys
        shards = min(shards or self.charter.shards, most_shards(standbys))
        status, output = await self.paramctl(
            "scale", f"--standbys={standbys}", f"--shards={shards}"
        )
        if status:
            raise Failure(f"paramctl scale failed: {output}")
