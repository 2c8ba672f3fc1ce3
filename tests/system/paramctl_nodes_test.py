"""paramctl's commands for a managed cluster, against real nodes and a real etcd."""

import contextlib
import json
import signal
import subprocess

import pytest

from daemons import PARAMCTL, free_address, run
from managed import Etcd, Managed, frozen
from waiting import PATIENCE, eventually

COMMANDS = [
    ("nodes",),
    ("scale", "--standbys=1"),
    ("switchover", 0),
    ("drain", "127.0.0.1:1"),
    ("compare",),
    ("recover", 0),
    ("rebuild",),
]


@pytest.fixture
def settled(cleanup):
    """settled(nodes, shards, standbys, *flags) gives a cluster with the variable w, of ones."""

    def start_cluster(count, shards, standbys, *flags):
        etcd = cleanup.enter_context(Etcd())
        size = f"--shards={shards}", f"--standbys={standbys}"
        cluster = cleanup.enter_context(Managed(etcd, count, *size, *flags))
        cluster.ctl("scale")
        eventually(lambda: len(cluster.nodes()["nodes"]) == count)
        cluster.ctl("create", "w", "--shape=64x4", "--init=1", "--layout=spread")
        return cluster

    return start_cluster


def report(cluster, *words):
    return json.loads(cluster.try_ctl("--json", *words).stdout)


def refusal(cluster, *words):
    done = cluster.try_ctl(*words)
    assert done.returncode == 1, done.stdout
    return done.stderr


@contextlib.contextmanager
def started(cluster, *words):
    command = [PARAMCTL, "--server", cluster.address, f"--timeout={PATIENCE}", *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def roles(cluster):
    return {node["address"]: node["role"] for node in cluster.nodes()["nodes"]}


def checks(cluster):
    return {finding["check"] for finding in report(cluster, "doctor", "--quick")["findings"]}


def test_a_static_cluster_is_told_apart(start):
    daemon = start()
    for words in COMMANDS:
        done = run(PARAMCTL, "--server", daemon.address, f"--timeout={PATIENCE}", *words)
        assert done.returncode == 1 and "this cluster is static" in done.stderr, words
    status = json.loads(daemon.paramctl("--json", "status"))
    assert "nodes" not in status and "replication" not in status["shards"][0]
    assert "STANDBYS" not in daemon.paramctl("status")


@pytest.mark.parametrize(
    "words",
    [
        ("nodes", "--server=127.0.0.1:1,nonsense"),
        ("nodes", "--server=,"),
        ("scale", "--standbys=-1"),
        ("scale", "--shards=0"),
        ("scale", "--shards=2", "--rate=fast"),
        ("scale", "--rate=1M"),
        ("scale", "--cancel", "--shards=2"),
        ("switchover", "first"),
        ("recover", 2**32),
        ("drain",),
    ],
)
def test_a_wrong_command_line_is_refused(words):
    assert run(PARAMCTL, f"--server={free_address()}", *words).returncode == 2


def test_a_failover_shows_everywhere(settled):
    cluster = settled(2, 1, 1, "--zone=east")
    first, second = cluster.one("primary"), cluster.one("standby")
    assert [(node["address"], node["zone"]) for node in cluster.nodes()["nodes"]] == [
        (first.address, "east"),
        (second.address, "east"),
    ]
    first.kill()
    assert not cluster.nodes()["settled"] and roles(cluster)[first.address] == "down"
    assert cluster.one("primary") is second
    assert "0 of its 1 standbys, and there is no spare" in cluster.ctl("nodes")
    assert "could not be compared" in refusal(cluster, "compare")
    assert "no standby in sync" in refusal(cluster, "switchover", 0)
    assert "only copy" in refusal(cluster, "drain", second.address)
    assert {"node_down", "no_standby"} <= checks(cluster)
    for words in [("nodes",), ("status",), ("doctor", "--quick"), ("top", "--count=1")]:
        last_line = cluster.try_ctl("--json", *words).stdout.splitlines()[-1]
        shard = json.loads(last_line)["shards"][0]["replication"]
        assert (shard["standbys"], shard["wanted_standbys"], shard["failovers"]) == (0, 1, 1)
        assert shard["seconds_without_standby"] > 0
        text = cluster.try_ctl(*words).stdout
        assert "FAILOVERS" in text and " 0/1 " in text
    cluster.ctl("drain", first.address)
    assert roles(cluster) == {second.address: "primary"}


def test_switchover_drain_and_compare(settled):
    cluster = settled(3, 1, 1)
    first, second, third = (
        cluster.one("primary"),
        cluster.one("standby"),
        cluster.one("spare", None),
    )
    cluster.ctl("create", "racy", "--shape=4", "--locking=hogwild")
    assert report(cluster, "switchover", 0)["primary"] == second.address
    assert roles(cluster)[first.address] == "standby"
    assert "the shards are 0 to 0" in refusal(cluster, "switchover", 1)
    assert "has no node" in refusal(cluster, "drain", free_address())
    assert "is not lost" in refusal(cluster, "recover", 0)

    cluster.ctl("drain", second.address)
    assert roles(cluster)[second.address] == "spare" and "drained" in cluster.ctl("nodes")
    cluster.settle()
    assert {cluster.one("primary"), cluster.one("standby")} == {first, third}
    assert "skipped 1 lock_free or hogwild variable" in cluster.ctl("compare")
    found = report(cluster, "compare")
    assert found["equal"] and found["shards"][0]["variables"] == 1


def test_scale_says_that_it_waits_for_nodes_and_can_be_interrupted(settled):
    cluster = settled(1, 1, 0)
    assert "2 shards need 2 and the cluster has 1" in refusal(cluster, "scale", "--shards=2")
    assert "at most 3 standbys" in refusal(cluster, "scale", "--standbys=4")
    with started(cluster, "scale", "--standbys=1") as scale:
        assert any("waits for 1 more" in line for line in scale.stderr)
        scale.terminate()
        assert "goes on with the change" in scale.stderr.read()
        assert scale.wait() == -signal.SIGTERM
    added = cluster.add()
    cluster.ctl("scale", "--shards=1", "--standbys=1")
    assert roles(cluster)[added.address] == "standby"
    cluster.ctl("scale", "--standbys=0")
    assert roles(cluster)[added.address] == "spare"


def test_a_dry_run_foretells_a_move_and_a_small_spare_stops_it(settled):
    cluster = settled(2, 1, 0)
    cluster.ctl("create", "big", "--shape=65536x256", "--init=1")
    small = cluster.add("--memory-limit=16M")
    eventually(lambda: roles(cluster).get(small.address) == "spare")
    assert not report(cluster, "scale", "--shards=2", "--dry-run")["fits"]
    for flags in [("--dry-run",), ()]:
        assert f"node {small.address}, which may get" in refusal(
            cluster, "scale", "--shards=2", *flags
        )
    cluster.ctl("drain", small.address)
    plan = report(cluster, "scale", "--shards=2", "--rate=1M", "--dry-run")
    assert plan["fits"] and plan["least_seconds"] == pytest.approx(32, rel=0.05)
    assert [(flow["source"], flow["target"], flow["partitions"]) for flow in plan["flows"]] == [
        (0, 1, 512)
    ]
    assert cluster.nodes()["settled"] and cluster.nodes()["wanted_shards"] == 1

    with started(cluster, "top", "--json", "--interval=0.05") as top:
        for count in (1, 2, 1):
            cluster.ctl("scale", f"--shards={count}")
            assert any(len(json.loads(line)["shards"]) == count for line in top.stdout)
            used = [shard["memory_bytes"] for shard in report(cluster, "status")["shards"]]
            key = "bytes_after" if count == 2 else "bytes_before"
            assert used == pytest.approx([shard[key] for shard in plan["shards"][:count]], rel=0.1)


def test_a_move_outlives_its_command_and_can_be_cancelled_or_hurried(settled):
    cluster = settled(2, 1, 0)
    cluster.ctl("create", "big", "--shape=16384x256", "--init=1")
    assert "no move to cancel" in refusal(cluster, "scale", "--cancel")
    with started(cluster, "scale", "--shards=2", "--rate=1K") as scale:
        assert any(line.startswith("copying") for line in scale.stderr)
        scale.send_signal(signal.SIGINT)
        assert "scale --cancel" in scale.stderr.read()
    found = cluster.nodes()
    assert (found["settled"], found["wanted_shards"], found["move"]["rate"]) == (False, 2, 1024)
    assert "moving from 1 shard to 2: copying" in cluster.ctl("nodes")
    assert "move_stuck" not in checks(cluster)

    with started(cluster, "scale", "--shards=2") as scale:
        assert any(line.startswith("copying") for line in scale.stderr)
        cluster.ctl("scale", "--cancel")
        assert "has been cancelled" in scale.stderr.read() and scale.wait() == 1
    assert sorted(roles(cluster).values()) == ["primary", "spare"]

    with started(cluster, "scale", "--shards=2", "--rate=1K") as scale:
        eventually(lambda: cluster.nodes()["move"])
        cluster.ctl("scale", "--shards=2", "--rate=none")
        assert scale.wait() == 0
    assert list(roles(cluster).values()) == ["primary", "primary"]


def test_a_lost_shard_is_explained_and_recovered(settled, tmp_path):
    cluster = settled(2, 1, 0, f"--data-dir={tmp_path}")
    lost, spare = cluster.one("primary"), cluster.one("spare", None)
    eventually(lambda: cluster.try_ctl("save", "ones").returncode == 0)
    cluster.ctl("create", "unsaved", "--shape=4")
    with frozen(lost):
        assert "shard 0 is DOWN" in cluster.ctl("nodes")
        lost.kill()
    findings = report(cluster, "doctor", "--quick")["findings"]
    assert [finding["check"] for finding in findings] == ["no_primary", "node_down"]
    assert "paramctl recover 0" in findings[0]["remedy"]
    assert "paramctl recover 0" in refusal(cluster, "drain", lost.address)
    assert report(cluster, "recover", 0)["primary"] == spare.address
    assert [variable["name"] for variable in report(cluster, "ls")["variables"]] == ["w"]
    assert "state_lost" in checks(cluster)


def test_rebuild_mends_a_wiped_etcd(settled):
    cluster = settled(2, 1, 1)
    standby = cluster.one("standby")
    cluster.etcd.wipe()
    eventually(lambda: "wiped or restored" in cluster.ctl("nodes"))
    assert "etcd_down" in checks(cluster)
    cluster.ctl("rebuild")
    assert not any(node["etcd_problem"] for node in cluster.nodes()["nodes"])
    assert report(cluster, "switchover", 0)["primary"] == standby.address
