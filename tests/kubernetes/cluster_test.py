"""The chart under a real control plane. `./run kubernetes` gives it its namespaces."""

import collections
import contextlib
import json
import secrets
import tempfile
from pathlib import Path

import pytest

from control_plane import ApiError, ControlPlane
from daemons import SOURCE, output_of
from kubelet import Kubelet
from managed import Etcd
from pod_network import GATEWAY, PodNetwork
from release import NAME, Release, Worker
from waiting import eventually

HOSTS = 5


@pytest.fixture(scope="module")
def kubelet(image):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        api = ControlPlane(folder / "control", stack)
        kubelet = Kubelet(api, PodNetwork(api, folder, stack), image, folder)
        stack.callback(kubelet.close)
        for host in range(HOSTS):
            kubelet.add_host(f"host{host}")
        for volume in range(20):
            kubelet.add_volume(f"volume{volume}")
        yield kubelet


@pytest.fixture
def release(kubelet, tmp_path):
    release = Release(kubelet, f"test{secrets.token_hex(2)}", tmp_path)
    yield release
    kubelet.before_stop = lambda pod: None
    for log in sorted(kubelet.folder.glob(f"{release.namespace}.*.log")):
        print(
            f"-- {log.name}",
            *log.read_text().splitlines()[-(5 if "etcd" in log.name else 60) :],
            sep="\n",
        )
    release.kubectl("delete", "statefulsets,jobs", "--all")
    release.kubectl("delete", "pods", "--all", "--force")
    assert kubelet.faults == []


@contextlib.contextmanager
def noting_stops(release):
    """Gives each node's pod that is told to stop, with `paramctl nodes` from just before."""
    stops = []

    def note(pod):
        if pod.spec.get("subdomain") == NAME:
            stops.append((pod, release.nodes()))

    release.kubelet.before_stop = note
    yield stops
    eventually(lambda: not any(pod.is_alive() for pod, _ in stops))
    release.kubelet.before_stop = lambda pod: None
    assert [(pod.exit_status, pod.restarts) for pod, _ in stops] == [(0, 0)] * len(stops)


def roll(release, pods, **changes):
    with noting_stops(release) as stops:
        release.apply(**changes)
    assert [listing["settled"] for _, listing in stops] == [True] * pods


def resize(release, change, shards, standbys, removed):
    with noting_stops(release) as stops:
        change()
        eventually(lambda: len(stops) >= removed)
    assert len(stops) == removed
    for pod, listing in stops:
        own = [node for node in listing["nodes"] if node["address"].startswith(f"{pod.name}.")]
        assert [(node["role"], node["draining"]) for node in own] == [("spare", True)]
    listing = release.nodes()
    assert (len(listing["shards"]), listing["standbys"], listing["settled"]) == (
        shards,
        standbys,
        True,
    )
    release.paramctl("verify", "after-resize")


def lose_a_host(release):
    """Its pod vanishes, and is later deleted as that of a dead host is."""
    before = release.nodes()["shards"][0]
    pod = release.pod(before["primary"])
    release.kubelet.network.unplug(pod.address)
    eventually(lambda: release.nodes()["shards"][0]["term"] > before["term"])
    release.kubectl("delete", "pod", pod.name, "--force")
    eventually(lambda: release.pod(pod.name) is not pod)
    release.kubectl("rollout", "status", f"statefulset/{NAME}")
    release.paramctl("scale")


def rotate(release, suffix, files):
    logs = {pod.log: pod.log.read_text().count("reloaded") for pod in release.live_pods()}
    release.kubectl("patch", "secret", f"{NAME}-{suffix}", "-p", json.dumps({"stringData": files}))
    eventually(lambda: all(log.read_text().count("reloaded") > n for log, n in logs.items()))
    release.fetch_credentials()


def rotate_everything(release, folder):
    """By the steps in docs/operations.md."""
    folder.mkdir()
    names = f"DNS:{release.host}", f"DNS:*.{release.host}"
    output_of(SOURCE / "tests/support/make_credentials.sh", folder, *names)
    ca, certificate, key = ((folder / n).read_text() for n in ("ca.crt", "shard.crt", "shard.key"))
    rotate(release, "tls", {"ca.crt": release.secret("tls")["ca.crt"] + ca})
    rotate(release, "tls", {"tls.crt": certificate, "tls.key": key})
    rotate(release, "tls", {"ca.crt": ca})
    old, new = release.secret("tokens")["admin"].strip(), secrets.token_hex()
    for tokens in f"{old}\n{new}", f"{new}\n{old}", new:
        rotate(release, "tokens", {"admin": tokens})


def evict(release, name):
    path = f"/api/v1/namespaces/{release.namespace}/pods/{name}/eviction"
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    try:
        return release.api.call("POST", path, body)
    except ApiError as error:
        assert error.status == 429
        return None


def test_the_defaults_train_through_all_that_an_operator_does(release, tmp_path):
    release.apply()
    hosts = collections.Counter(node["zone"] for node in release.nodes()["nodes"])
    assert list(hosts.values()) == [1] * HOSTS
    with Worker(release) as worker:
        worker.carry_on("nothing")
        roll(release, 5, settings={"keep": 4})
        worker.carry_on("a rolling update")
        lose_a_host(release)
        worker.carry_on("the loss of a host")
        rotate_everything(release, tmp_path / "fresh")
        rotated = release.secret("tls"), release.secret("tokens")
        worker.carry_on("a rotation")

        resize(release, lambda: release.apply(shards=3), 3, 1, removed=0)
        resize(release, lambda: release.helm("rollback"), 2, 1, removed=2)
        resize(release, lambda: release.apply(shards=1, standbys=2, spares=0), 1, 2, removed=2)
        worker.carry_on("three resizes")
        assert (release.secret("tls"), release.secret("tokens")) == rotated

        eventually(lambda: evict(release, f"{NAME}-0"))
        assert not evict(release, f"{NAME}-1")
        eventually(lambda: evict(release, f"{NAME}-1"))
        release.kubectl("rollout", "status", f"statefulset/{NAME}")
        worker.carry_on("two evictions")

    for changes in {"clusterName": "x"}, {"etcd": {"members": 1}}, {"security": {"enabled": False}}:
        status, message = release.try_apply(**changes)
        assert status and "this release" in message
    release.helm("uninstall")
    eventually(lambda: not release.live_pods())
    release.apply()
    with Worker(release, worker.counts) as worker:
        worker.carry_on("a new installation")


def test_a_named_etcd_and_only_a_remote(release, cleanup):
    etcd = cleanup.enter_context(Etcd(f"--listen-client-urls=http://{GATEWAY}:2379"))
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = f"/api/v1/namespaces/{release.namespace}/persistentvolumeclaims"
    release.api.call("POST", claims, {"metadata": {"name": "remote"}, "spec": claim})
    release.apply(
        spares=0,
        etcd={"endpoints": [f"http://{GATEWAY}:2379"], "allowPlaintext": True},
        storage={"kind": "none"},
        remote={"path": "/remote"},
        extraVolumes=[{"name": "remote", "persistentVolumeClaim": {"claimName": "remote"}}],
        extraVolumeMounts=[{"name": "remote", "mountPath": "/remote"}],
    )
    status, message = release.try_apply(etcd={})
    assert status and "etcd is 'your own' in this release" in message
    with Worker(release) as worker:
        roll(release, 4, memory="3Gi")
        worker.carry_on("a rolling update with no spare")

        # With no etcd the hook cannot empty a pod, and so none may go.
        with noting_stops(release) as stops:
            etcd.kill()
            assert release.try_apply(shards=1, resizeTimeoutSeconds=5)[0]
            etcd.start()
        assert (stops, len(release.live_pods())) == ([], 4)
        resize(release, lambda: release.apply(shards=1), 1, 1, removed=2)
        worker.carry_on("a resize that failed, and one that did not")
    release.paramctl("save", "last")
    release.paramctl("doctor")

    # Nothing but the remote is left of the shard, and the cluster says so.
    pods = release.live_pods()
    release.kubectl("delete", "pods", "--all", "--force")
    eventually(lambda: all(release.pod(pod.name) is not pod for pod in pods))
    eventually(lambda: [node["role"] for node in release.nodes()["nodes"]] == ["spare"] * 2)
    release.paramctl("recover", 0)
    release.paramctl("restore", "--consistent")
    with Worker(release, worker.counts) as worker:
        worker.carry_on("a start from the remote")


def test_the_api_server_takes_the_other_choices(release):
    status, message = release.try_apply(
        "--dry-run=server",
        gpu={"enabled": True, "memory": "80Gi"},
        storage={"kind": "shared", "claim": "nfs"},
        security={"enabled": False},
    )
    assert (status, message) == (0, "")
