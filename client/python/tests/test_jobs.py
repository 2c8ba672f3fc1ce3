"""Jobs share a cluster: their own checkpoints, tokens and quotas, and no effect on each other."""

import contextlib
import json
import shutil
import threading
import time
import urllib.error

import numpy as np
import pytest

import paramd
from hosts import SGD, SHAPES, create, train, weights
from waiting import eventually

MIB = 1 << 20


class Job:
    """A client as one job uses it, for the functions of hosts.py."""

    def __init__(self, ps, name):
        self.ps, self.prefix, self.handles = ps, f"{name}/", {}
        create(self)

    def create(self, name, *args, **options):
        self.handles[name] = self.ps.create(self.prefix + name, *args, **options)

    def __getitem__(self, name):
        return self.handles[name]


def names(descriptions):
    return [each.name for each in descriptions]


@pytest.fixture
def hosts(start_hosts):
    return start_hosts(2)


@pytest.fixture
def connect(hosts):
    return lambda **options: hosts.enter_context(hosts.connect(**options))


def test_two_jobs_use_one_name_and_one_goes_back_alone(hosts, connect):
    admin, both, other = connect(), connect(), connect()
    ads, search, bystander = Job(both, "ads"), Job(both, "search"), Job(other, "search")
    train(ads, 1)
    train(search, 100)
    for job in "ads", "search/":
        admin.save("epoch", job=job)
    train(ads, 2)
    admin.create("ads/later", 1)
    admin.create("ads-2/kept", 1)
    with pytest.warns(paramd.CheckpointWarning, match="drops what it lacks: 'ads/later'$"):
        admin.restore("epoch", job="ads")
    assert weights(Job(admin, "ads")) == {1} and "ads-2/kept" in names(admin.list())

    hosts.stop(1)  # which loses neither the news nor who has missed it
    hosts.start(1)
    train(search, 100)
    train(bystander, 100)
    with pytest.raises(paramd.StateLostError, match="job 'ads' has been restored") as caught:
        train(ads, 4)
    assert caught.value.outcome == "not_applied"
    train(ads, 8)
    assert (weights(ads), weights(search)) == ({9}, {300})
    assert admin.checkpoints() == [] and names(admin.checkpoints(job="ads")) == ["epoch"]
    assert not hosts.checks()


def test_a_client_hears_of_each_job_that_it_uses_whoever_restored_last(connect):
    ps, other = connect(), connect()
    a, b = Job(ps, "a"), Job(ps, "b/inner")
    for job in "a", "b":
        ps.save("x", job=job)
    other.restore("x", job="b")
    ps.restore("x", job="a")
    train(a)
    futures = [b["whole"].pull_async() for _ in range(2)]
    for future in futures:  # each began before the first had failed
        with pytest.raises(paramd.StateLostError):
            future.result()
    train(b)


def test_other_jobs_train_through_a_restore_and_lose_no_push(connect):
    admin, busy = connect(), Job(connect(), "busy")
    admin.create("idle/w", (2000, 1000), optimizer=SGD)
    admin.save("x", job="idle")
    rounds = []

    def train_meanwhile(phase, *_):
        if phase == "loading":  # with the job closed on every shard
            train(busy)
            rounds.append(1)

    for weights_only in False, True:
        admin.restore("x", job="idle", weights_only=weights_only, progress=train_meanwhile)
    assert len(rounds) >= 2 and weights(busy) == {len(rounds)}


def test_restores_under_load_never_mix_a_job_and_never_touch_another(connect):
    admin, steady, restored = connect(), Job(connect(), "steady"), Job(connect(), "restored")
    admin.save("x", job="restored")
    stop, counts = threading.Event(), {}

    def keep_training(job):
        while not stop.is_set():
            try:
                train(job)
                counts[job] = counts.get(job, 0) + 1
            except paramd.StateLostError:
                counts["lost", job] = True

    threads = [threading.Thread(target=keep_training, args=[job]) for job in (steady, restored)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            admin.restore("x", job="restored")
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert weights(steady) == {counts[steady]} and ("lost", steady) not in counts
    admin.restore("x", job="restored")
    assert weights(Job(admin, "restored")) == {0}


def test_a_restore_that_fails_closes_that_job_alone_until_it_is_mended(hosts, connect):
    ps = connect()
    broken, sound = Job(ps, "broken"), Job(ps, "sound")
    train(broken)
    ps.save("x", job="broken")

    (file,) = hosts.directory(1).rglob("*.safetensors")
    intact = file.read_bytes()

    def damage_once_verified(phase, done, total):
        if phase == "verifying" and done == total > 4 * np.prod(SHAPES["spread"]):
            file.write_bytes(intact[:-8] + b"damaged!")

    for mend in lambda: ps.restore("x", job="broken"), lambda: ps.drop_job("broken"):
        with pytest.raises(paramd.DamagedError):
            connect().restore("x", job="broken", progress=damage_once_verified)
        file.write_bytes(intact)
        ps.verify("x", job="broken")  # which waits for the end of that task
        hosts.stop()
        hosts.start()
        train(sound)
        for refused in lambda: weights(broken), lambda: ps.save("x", job="broken"):
            with pytest.raises(paramd.UnavailableError, match="'broken' has not finished"):
                refused()
        assert [job.name for job in ps.jobs() if job.unfinished] == ["broken"]
        assert "job_unfinished" in hosts.checks()
        for call in ps.save, ps.restore:
            with pytest.warns(paramd.CheckpointWarning, match="unfinished restore .* 'broken'"):
                call("cluster")
        assert "job_unfinished" in hosts.checks()
        mend()
        assert not hosts.checks()
    assert weights(Job(ps, "broken")) == {0}


def test_a_crash_or_a_cluster_restore_says_that_it_undoes_a_jobs_restore(hosts, connect):
    ps = connect()
    ads = Job(ps, "ads")
    ps.save("first", job="ads")
    train(ads)
    ps.save("cluster")
    train(ads)
    ps.save("rejected", job="ads")
    ps.restore("first", job="ads")
    assert hosts.ctl("checkpoints", "--job=ads")["consistent"] == "first"
    hosts.crash(1)
    hosts.daemons[1].wait_for("undone the latest save or restore of job 'ads'")
    done = hosts.ctl("restore", "--consistent")
    assert done["name"] == "cluster" and "restore of job 'ads'" in done["warnings"][0]


def test_a_job_can_be_dropped_once_its_restorer_has_fallen_silent(hosts, connect):
    ps = connect()
    Job(ps, "ads")
    ps.save("x", job="ads")

    def dropped():
        with contextlib.suppress(paramd.UnavailableError):
            ps.drop_job("ads")
            return True
        time.sleep(0.2)

    def fall_silent(phase, done, total):
        if phase == "loading":
            eventually(dropped)

    with pytest.raises(paramd.AbortedError):
        connect().restore("x", job="ads", progress=fall_silent)
    assert not ps.list()


def test_a_replica_goes_back_with_its_job(connect):
    ps = connect()
    ads = Job(ps, "ads")
    ps.save("x", job="ads")
    with connect().replica(["ads/spread"], interval=0.01) as replica:
        for weights_only in False, True:
            train(ads)
            replica.sync()
            assert replica["ads/spread"].lookup([0, 23]).min() == 1
            ps.restore("x", job="ads", weights_only=weights_only)
            replica.sync()
            assert not replica["ads/spread"].lookup([0, 23]).any()


def test_restoring_one_job_does_not_hide_the_restore_of_another(connect):
    ps = connect()
    ps.create("a/w", 4)
    half = ps.create("b/w", 4, dtype="float16")
    for job in "ab":
        ps.save("x", job=job)
    connect().restore("x", job="b")
    ps.restore("x", job="a")
    with pytest.raises(paramd.StateLostError, match="job 'b'"):
        half.pull()


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_restore_voids_the_gradients_that_wait_for_their_step(connect, weights_only):
    first, second = connect(), connect()
    w = [ps.create("ads/w", 4, optimizer=SGD) for ps in (first, second)]
    second.save("x", job="ads")
    groups = first.join("ads/g", 0, 2), second.join("ads/g", 1, 2)

    def push_badly():
        with contextlib.suppress(paramd.StateLostError):
            groups[0].push({w[0]: np.full(4, 1000.0)})

    thread = threading.Thread(target=push_badly)
    thread.start()
    eventually(lambda: "waiting" in [worker.state for worker in second.workers()])
    second.restore("x", job="ads", weights_only=weights_only)
    groups[1].push({w[1]: np.zeros(4)})
    thread.join()
    assert not w[1].pull().any()


def test_a_job_brings_no_loss_back_and_runs_no_command_of_the_clusters(start_hosts, tmp_path):
    hosts = start_hosts(1, f'--after-save=touch "{tmp_path}/ran-$PARAMD_CHECKPOINT"')
    hosts.crash(0)
    with hosts.connect() as ps:
        ps.create("ads/w", 1)
        with pytest.warns(paramd.CheckpointWarning, match="after a loss"):
            ps.save("job", job="ads")
        ps.accept_loss()
        with pytest.warns(paramd.CheckpointWarning, match="after a loss"):
            ps.restore("job", job="ads")
        ps.save("cluster")
    eventually((tmp_path / "ran-cluster").exists)
    assert not hosts.loss() and not (tmp_path / "ran-job").exists()


def test_a_whole_restore_names_every_job_that_it_drops(connect):
    ps = connect()
    ps.save("empty")
    for name in [f"ads/{i}" for i in range(12)] + [f"loose{i}" for i in range(12)] + ["search/w"]:
        ps.create(name, 1)
    named = "'ads/0' and 11 more of job 'ads', 'loose0', .*, 'search/w' and 3 more variables$"
    with pytest.warns(paramd.CheckpointWarning, match=named):
        ps.restore("empty")


def test_a_restore_keeps_to_the_quotas_of_inner_jobs(connect):
    ps = connect()
    ps.create("ads/v2/w", (1024, 512))
    ps.save("x", job="ads")
    ps.drop_job("ads")
    ps.set_quota("ads/v2", MIB)
    with pytest.raises(paramd.ExhaustedError, match="job 'ads/v2'"):
        ps.restore("x", job="ads")
    ps.set_quota("ads/v2", 3 * MIB)
    ps.restore("x", job="ads")


def test_a_resize_is_refused_if_it_would_lose_a_quota(hosts):
    hosts.ctl("save", "before")
    hosts.ctl("quota", "ads", "1M")
    hosts.stop()
    hosts.size = 1
    assert "has changes that no checkpoint has" in hosts.refusal(0)


def test_a_whole_restore_names_what_it_drops(hosts, connect):
    ps = connect()
    ps.save("empty")
    Job(ps, "theirs")
    assert "'theirs/keyed' and 2 more of job 'theirs'" in hosts.run("restore").stderr


def test_listing_and_dropping_go_by_whole_parts_of_names(hosts, connect):
    ps = connect()
    for name in "a", "a-b/x", "a.b", "a/b/x", "a/y", "a0", "ab/x", "/x", "é%/x":
        ps.create(name, 4)
    assert names(ps.list(job="a")) == ["a/b/x", "a/y"] and ps.list(job="none") == []
    with ps.join("a/b/group", 0, 1):
        found = [(job.name, job.variables, job.workers) for job in ps.jobs()]
    assert found == [("a", 2, 1), ("a-b", 1, 0), ("a/b", 1, 1), ("ab", 1, 0), ("é%", 1, 0)]
    memory = sum(hosts.metric(shard, 'paramd_job_memory_bytes{job_name="a"}') for shard in (0, 1))
    frame = json.loads(hosts.run("top", "--json", "--count=1", "--interval=0.1").stdout)
    shown = {job["name"]: job["memory_bytes"] for job in frame["jobs"]}
    assert memory == shown["a"] == ps.jobs()[0].memory_bytes > 0
    assert "JOB" in hosts.run("top", "--count=1", "--interval=0.1").stdout
    assert hosts.ctl("drop", "--job=a") == {"job": "a", "variables": 2}
    assert len(hosts.ctl("ls")["variables"]) == 7
    for job in "", "/", "x//", "x" * 86, "a\n":
        with pytest.raises(paramd.InvalidError, match="job's name"):
            ps.drop_job(job)


@pytest.mark.parametrize("job", ["..", "../x", ".", "a/b", "a%2Fb", "é"])
def test_a_jobs_name_cannot_leave_its_directory(hosts, connect, job):
    ps = connect()
    ps.create(f"{job}/w", 1)
    ps.save("x", job=job)
    (manifest,) = hosts.directory(0).rglob("manifest.json")
    assert manifest.parents[2] == hosts.directory(0) / "jobs"
    assert names(ps.checkpoints(job=job)) == ["x"]


def test_a_checkpoint_is_deleted_on_every_shard(hosts, connect):
    ps = connect()
    Job(ps, "ads")
    ps.save("x")
    ps.save("x", job="ads")
    assert hosts.ctl("checkpoints", "--delete=x") == {"deleted": "x"}
    assert ps.checkpoints() == [] and hosts.metric(1, "paramd_checkpoint_behind") == 1
    ps.verify("x", job="ads")
    ps.delete_checkpoint("x", job="ads")
    assert not list(hosts.root.rglob("*.safetensors"))
    with pytest.raises(paramd.NotFoundError):
        ps.delete_checkpoint("x")


def fill(table):
    with pytest.raises(paramd.ExhaustedError, match="job 'ads' would pass its quota of 8"):
        for first in range(0, 10**6, 500):
            table.pull(np.arange(first, first + 500))


def test_a_quota_holds_over_the_cluster_and_for_nested_jobs(hosts, connect):
    ps = connect()
    assert hosts.ctl("quota", "ads", "8M") == {"job": "ads", "quota_bytes": 8 * MIB}
    ps.create("ads/whole", (1024, 1280), layout="whole")  # more than a shard's even share
    with pytest.raises(paramd.ExhaustedError, match="job 'ads'"):
        ps.create("ads/inner/large", (1024, 1024))
    table = ps.create("ads/inner/keyed", (None, 64), optimizer=SGD)
    fill(table)
    assert 7 * MIB < ps.jobs()[0].memory_bytes <= 8 * MIB
    table.push(np.ones((1, 64)), [0])
    ps.create("search/large", (4096, 1024))

    ps.save("full", job="ads")
    ps.set_quota("ads", 6 * MIB)
    with pytest.raises(paramd.ExhaustedError, match="job 'ads'") as caught:
        ps.restore("full", job="ads")
    assert caught.value.outcome == "not_applied"
    ps.set_quota("ads", None)
    ps.create("ads/inner/large", (1024, 1024))
    assert ps.jobs()[0].quota_bytes is None


def test_deleted_keys_free_the_quota_and_increments_follow_the_rows_that_move(hosts, connect):
    ps = connect()
    ps.set_quota("ads", 8 * MIB)
    table = ps.create("ads/keyed", (None, 64), init=paramd.Normal(), optimizer=SGD)
    fill(table)
    ps.save("base", job="ads", incremental=True)
    keys = np.sort(np.concatenate(list(table.scan())))
    kept = keys[::50]
    table.delete(np.setdiff1d(keys, kept))
    eventually(lambda: ps.jobs()[0].memory_bytes < 2 * MIB)
    ps.create("ads/fixed", (1024, 1024), optimizer=SGD)
    table.push(np.ones((10, 64)), kept[-10:])
    expected = table.pull(kept)
    for name in "second", "third":
        ps.save(name, job="ads", incremental=True)
    assert list(hosts.directory(0).glob("jobs/ads/third/*.base-*"))
    ps.delete_checkpoint("base", job="ads")
    ps.drop_job("ads")
    ps.restore("third", job="ads")
    assert sorted(np.concatenate(list(table.scan()))) == kept.tolist()
    assert (table.pull(kept) == expected).all()


def test_a_quota_outlasts_restarts_crashes_restores_and_resizes(hosts):
    def quota():
        return hosts.ctl("jobs")["jobs"][0]["quota_bytes"]

    hosts.ctl("quota", "ads", "1M")
    hosts.ctl("save", "before")
    hosts.ctl("quota", "ads", "8M")
    hosts.crash(0, 1)
    hosts.ctl("restore", "before")
    assert quota() == 8 * MIB
    hosts.ctl("save", "after")
    hosts.stop()
    for shard in range(2):
        shutil.rmtree(hosts.directory(shard) / f"shard-{shard}")
    hosts.resize(3)
    assert quota() == hosts.metric(2, 'paramd_job_quota_bytes{job_name="ads"}') == 8 * MIB


@pytest.fixture
def guarded(start_hosts, tmp_path, monkeypatch):
    """Hosts, and a function that connects with one of the tokens."""
    lines = {
        "admin": ["admin", "ads-admin jobs=ads"],
        "worker": ["worker", "ads jobs=ads/,shared # a comment", "search\tjobs=search"],
        "reader": ["viewer jobs=ads", "inner jobs=ads/v2,search"],
    }
    for role, tokens in lines.items():
        (tmp_path / f"{role}s").write_text("".join(f"0123456789abcdef-{t}\r\n" for t in tokens))
        for token in tokens:
            (tmp_path / token.split()[0]).write_text(f"0123456789abcdef-{token}")
    monkeypatch.setenv("PARAMD_TOKEN_FILE", str(tmp_path / "admin"))
    hosts = start_hosts(2, *(f"--{role}-token-file={tmp_path / role}s" for role in lines))
    return hosts, lambda token: hosts.enter_context(hosts.connect(token_file=tmp_path / token))


@pytest.mark.parametrize("token", ["ads", "ads-admin"])
def test_a_token_has_its_own_jobs_and_sees_nothing_of_others(guarded, token):
    hosts, connect = guarded
    ps, theirs = connect(token), connect("search")
    ads, search = Job(ps, "ads"), Job(theirs, "search")
    theirs.save("x", job="search")
    connect("admin").set_quota("search", MIB)
    hosts.enter_context(theirs.join("search/group", 0, 1))
    train(search, 5)

    ps.save("x", job="ads")
    train(ads)
    ps.restore("x", job="ads")
    assert weights(ads) == {0} and weights(search) == {5}
    assert names(ps.list()) == sorted(f"ads/{name}" for name in SHAPES)
    assert (names(ps.jobs()), ps.workers()) == (["ads"], [])
    assert {(shard.variables, shard.rows_pushed) for shard in ps.status().shards} == {(3, 0)}
    for refused in [
        lambda: ps["search/whole"],
        lambda: ps["search/absent"],
        lambda: ps.create("ads-2/w", 1),
        lambda: ps.create("ads", 1),
        lambda: ps.drop("search/whole"),
        lambda: ps._connection.native().set_rule("search/whole", None, (), False),
        lambda: ps._connection.native().set_step("search/whole", 1),
        lambda: ps.drop_job("search"),
        lambda: ps.join("search/group", 0, 1),
        lambda: ps.save("x"),
        lambda: ps.restore("x", job="search"),
        lambda: ps.checkpoints(job="search"),
        lambda: ps.delete_checkpoint("x", job="search"),
        ps.checkpoints,
        lambda: ps.set_quota("ads", None),
        ps.accept_loss,
    ]:
        with pytest.raises(paramd.ForbiddenError, match="only for job 'ads'"):
            refused()
    with pytest.raises(urllib.error.HTTPError):
        hosts.metric(0, "paramd_serving", token=f"0123456789abcdef-{token}")
    ps.drop_job("ads")
    assert len(connect("worker").list()) == 3


def test_a_token_for_an_inner_job_is_not_shown_the_outer(guarded):
    _, connect = guarded
    for name in "ads/v2/w", "ads/w", "search/w":
        connect("admin").create(name, 1)
    assert names(connect("inner").jobs()) == ["ads/v2", "search"]


def test_a_token_has_the_group_of_its_jobs_name_and_no_doctor(guarded, tmp_path):
    hosts, connect = guarded
    ps = connect("ads")
    ps.create("ads/w", 1)
    with ps.join("ads", 0, 1):
        assert [worker.group for worker in ps.workers()] == ["ads"]
        assert ps.jobs()[0].workers == 1 and not connect("search").workers()
    done = hosts.run(f"--token-file={tmp_path}/ads", "--json", "doctor")
    assert json.loads(done.stdout)["error"]["code"] == "forbidden"


def test_a_job_with_no_variables_is_not_saved(connect):
    ps = connect()
    Job(ps, "search")
    with pytest.raises(paramd.NotFoundError, match="'serach'.* has no variables"):
        ps.save("x", job="serach")
    assert not ps.checkpoints(job="serach")


def test_roles_hold_as_before(guarded):
    _, connect = guarded
    Job(connect("ads"), "ads")
    viewer, worker = connect("viewer"), connect("worker")
    assert viewer["ads/whole"].pull().sum() == 0
    for ps in viewer, worker:
        for refused in ps.drop_job, lambda job, ps=ps: ps.save("x", job=job):
            with pytest.raises(paramd.ForbiddenError, match="takes the admin role"):
                refused("ads")


@pytest.mark.parametrize(
    "rest",
    ["jobs=", "jobs=a,", "jobs=a, b", "job=a", 'jobs="a"', "jobs=a\n0123456789abcdef"]
    + ["\njobs=ads,search,ranking"],
)
def test_a_mistake_in_a_tokens_jobs_is_refused(hosts, tmp_path, rest):
    (tmp_path / "tokens").write_text(f"0123456789abcdef {rest}\n")
    refusal = hosts.refusal(0, "--check-config", f"--worker-token-file={tmp_path}/tokens")
    assert "worker-token-file" in refusal and "job" in refusal
