"""An edit whose client or shard dies midway is made on all shards or on none."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from daemons import PARAMCTL, Cluster, run
from stock import Code, call, connect, fails_with, pb
from waiting import eventually

# In the order in which a client sends them. Shard 0's APPLY decides.
STEPS = [("PREPARE", 0), ("PREPARE", 1), ("APPLY", 0), ("APPLY", 1)]
DECIDED = 3
BEFORE = {"w": 512}
EDITS = {
    "GROW": ({"rows": 600}, {"w": 600}),
    "RENAME": ({"new_name": "v"}, {"v": 512}),
    "COPY": ({"new_name": "v", "progress": pb.Progress()}, {"v": 512, "w": 512}),
}
LONG_MS = 600_000


def ctl(cluster, *words):
    return json.loads(cluster.shards[0].paramctl("--json", *words))


def start(cleanup, tmp_path, *flags):
    cluster = cleanup.enter_context(Cluster(2, "--threads=2", f"--data-dir={tmp_path}", *flags))
    ctl(cluster, "create", "w", "--shape=512x1", "--layout=spread", "--init=constant:3")
    return cluster


@pytest.fixture
def cluster(cleanup, tmp_path):
    return start(cleanup, tmp_path)


def edit(daemon, phase, kind="GROW", hold_ms=LONG_MS, metadata=(), **fields):
    fields = {"edit": 7, "variable": "w", "count": 1, **EDITS[kind][0], **fields}
    return call(
        connect(daemon), "Edit", metadata, phase=phase, kind=kind, hold_ms=hold_ms, **fields
    )


def lead(cluster, kind, count, **fields):
    for phase, shard in STEPS[:count]:
        assert edit(cluster.shards[shard], phase, kind, **fields).state == pb.EditReply.DONE


def let_lease_end(cluster, count, **fields):
    for daemon in cluster.shards[: min(count, 2)]:
        edit(daemon, "CONFIRM", hold_ms=0, **fields)


def sizes_on(daemon, metadata=()):
    """None while it has an edit."""
    variables = call(connect(daemon), "List", metadata).variables
    has_unseen = call(connect(daemon), "Status", metadata).variables != len(variables)
    if has_unseen or any(each.altering or each.held for each in variables):
        return None
    return {each.definition.name: each.definition.shape[0] for each in variables}


def weights_of(cluster, name):
    with tempfile.TemporaryDirectory() as directory:
        ctl(cluster, "get", name, f"{directory}/w.npy")
        return np.load(f"{directory}/w.npy").tolist()


def assert_settles_as(cluster, sizes):
    eventually(lambda: all(sizes_on(daemon) is not None for daemon in cluster.shards))
    assert [sizes_on(daemon) for daemon in cluster.shards] == [sizes, sizes]
    for name, rows in sizes.items():
        assert weights_of(cluster, name) == [[3]] * rows


@pytest.mark.parametrize("kind", EDITS)
@pytest.mark.parametrize("count", range(1, len(STEPS) + 1))
def test_the_shards_settle_what_a_client_has_left(cluster, kind, count):
    lead(cluster, kind, count)
    let_lease_end(cluster, count)
    assert_settles_as(cluster, EDITS[kind][1] if count >= DECIDED else BEFORE)


@pytest.mark.parametrize("kind", EDITS)
@pytest.mark.parametrize("count", [DECIDED - 1, DECIDED])
def test_also_after_they_have_been_restarted(cluster, kind, count):
    lead(cluster, kind, count)
    for daemon in cluster.shards:
        daemon.stop()
    for daemon in cluster.shards:
        daemon.start()
        daemon.wait_until_listening()
    assert_settles_as(cluster, EDITS[kind][1] if count >= DECIDED else BEFORE)


def test_a_client_that_comes_back_hears_what_became_of_it(cluster):
    lead(cluster, "COPY", DECIDED - 1)
    let_lease_end(cluster, 2)
    assert_settles_as(cluster, BEFORE)
    with fails_with(Code.ABORTED, "given the edit up"):
        edit(cluster.shards[0], "APPLY")
    lead(cluster, "COPY", DECIDED, edit=8)
    let_lease_end(cluster, 2, edit=8)
    assert_settles_as(cluster, EDITS["COPY"][1])
    assert edit(cluster.shards[0], "APPLY", edit=8).state == pb.EditReply.DONE


def test_a_late_undoing_spares_an_edit_whose_client_has_come_back(cluster):
    lead(cluster, "GROW", DECIDED - 1)
    lease = edit(cluster.shards[1], "DECIDE").lease
    edit(cluster.shards[1], "CONFIRM")
    edit(cluster.shards[0], "APPLY")
    edit(cluster.shards[1], "CONFIRM", hold_ms=0)
    edit(cluster.shards[1], "END", lease=lease)
    edit(cluster.shards[0], "CONFIRM", hold_ms=0)
    assert_settles_as(cluster, EDITS["GROW"][1])


@pytest.mark.parametrize(
    "words",
    [
        ["save", "c"],
        ["create", "v", "--shape=512x1", "--layout=spread", "--init=constant:3"],
        ["set", "v", "--step=5"],
        ["grow", "v", "513"],
        ["drop", "v"],
        ["drop", "w"],
    ],
)
def test_nothing_comes_between_the_shards(cluster, words):
    lead(cluster, "RENAME", DECIDED)
    done = run(PARAMCTL, f"--server={cluster.address}", "--timeout=0.4", *words)
    assert done.returncode != 0
    let_lease_end(cluster, 2)
    assert_settles_as(cluster, {"v": 512})
    assert ctl(cluster, "checkpoints")["checkpoints"] == []


@pytest.mark.parametrize(("what", "left"), [("j/v", {"j/x": 1}), ("--job=j", {})])
def test_a_drop_that_reaches_a_shard_before_a_renaming_leaves_no_part(cluster, what, left):
    def figures():
        status = call(connect(second), "Status")
        return status.request_errors, status.variables

    first, second = cluster.shards
    ctl(cluster, "create", "j/x", "--shape=1")
    before = figures()
    edit(first, "PREPARE", "RENAME", new_name="j/v")
    with ThreadPoolExecutor() as pool:
        drop = pool.submit(ctl, cluster, "drop", what)
        eventually(lambda: figures() != before)  # so it has answered the drop
        for daemon, phase in (
            (second, "PREPARE"),
            (first, "APPLY"),
            (second, "APPLY"),
            (first, "END"),
        ):
            edit(daemon, phase, "RENAME", new_name="j/v")
        drop.result()
    assert [sizes_on(daemon) for daemon in cluster.shards] == [left, left]


def test_a_copy_is_not_seen_until_it_is_made(cluster):
    lead(cluster, "COPY", DECIDED - 1)
    first = connect(cluster.shards[0])
    assert [each.definition.name for each in call(first, "List").variables] == ["w"]
    with fails_with(Code.NOT_FOUND, "no variable 'v' yet"):
        call(first, "Describe", variable="v")


def test_a_growth_keeps_its_memory_through_a_restart(cleanup, tmp_path):
    cluster = start(cleanup, tmp_path, "--memory-limit=128M")
    lead(cluster, "GROW", DECIDED, rows=40_000_000)
    second = cluster.shards[1]
    second.stop()
    second.start()
    second.wait_until_listening()
    assert call(connect(second), "Status").memory_bytes >= 80_000_000


def token_in(path, limits=""):
    token = f"a-token-of-{path.name}-0123456789"
    path.write_text(f"{token} {limits}\n")
    path.chmod(0o600)
    return [("authorization", f"Bearer {token}")]


def test_another_job_can_neither_end_it_nor_is_held_up(cleanup, tmp_path, monkeypatch):
    admins, workers = tmp_path / "admins", tmp_path / "workers"
    admin, worker = token_in(admins), token_in(workers, "jobs=a")
    monkeypatch.setenv("PARAMD_TOKEN_FILE", str(admins))
    flags = f"--admin-token-file={admins}", f"--worker-token-file={workers}"
    cluster = start(cleanup, tmp_path / "data", *flags)
    ctl(cluster, "create", "a/x", "--shape=1")
    lead(cluster, "RENAME", DECIDED, metadata=admin)
    for phase in "DECIDE", "APPLY", "END":
        with fails_with(Code.PERMISSION_DENIED, "not for the job of that edit"):
            edit(cluster.shards[1], phase, metadata=worker)
    ctl(cluster, "save", "c", "--job=a")


def test_clients_settle_it_for_shards_that_have_no_token(cleanup, tmp_path, monkeypatch):
    tokens = tmp_path / "tokens"
    metadata = token_in(tokens)
    monkeypatch.setenv("PARAMD_TOKEN_FILE", str(tokens))
    cluster = start(cleanup, tmp_path / "data", f"--worker-token-file={tokens}")
    with fails_with(Code.PERMISSION_DENIED, "renaming takes the admin role"):
        edit(cluster.shards[0], "PREPARE", "RENAME", metadata=metadata)
    lead(cluster, "GROW", DECIDED, metadata=metadata)
    let_lease_end(cluster, 2, metadata=metadata)
    assert weights_of(cluster, "w") == [[3]] * 600
    assert [sizes_on(daemon, metadata) for daemon in cluster.shards] == [{"w": 600}] * 2


def test_paramctl_makes_each_change(cluster):
    first = cluster.shards[0]
    assert first.paramctl("grow", "w", 600).strip() == "w has 600 rows"
    assert ctl(cluster, "rename", "w", "a/w")["first_name"] == "w"
    assert first.paramctl("copy", "a/w", "v").strip() == "copied a/w to v"
    ctl(cluster, "copy", "--job=a", "--into-job=b")
    ctl(cluster, "save", "c", "--job=a")
    ctl(cluster, "restore", "--job=a", "--into-job=c")
    ctl(cluster, "restore", "c", "--job=a", "--only=a/w", "--into=u")
    assert_settles_as(cluster, dict.fromkeys(["a/w", "b/w", "c/w", "u", "v"], 600))
    for words in ["grow", "v", "1e3"], ["copy", "v"], ["restore", "--into=x"]:
        assert run(PARAMCTL, f"--server={cluster.address}", *words).returncode == 2
