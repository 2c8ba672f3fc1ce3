"""checkpoint-remote, against a directory and a real S3 server."""

import contextlib
import itertools
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import paramd
from daemons import PARAMD, require, run
from hosts import carry_on, create, train, weights
from stores import Seaweed, Store, isolate
from waiting import eventually

require("rclone")
pytestmark = pytest.mark.filterwarnings("ignore::paramd.CheckpointWarning")
BEHIND = "paramd_remote_behind_seconds"


@pytest.fixture
def path(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path / "rclone.conf")
    root, volume, away = tmp_path / "remote", tmp_path / "volume", tmp_path / "away"
    volume.mkdir()
    root.symlink_to(volume)  # so that rclone cannot make it again while it is away
    return Store(root, lambda: volume.rename(away), lambda: away.rename(volume))


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("s3"))
    yield server
    server.kill()


@pytest.fixture
def s3(seaweed, tmp_path, monkeypatch):
    isolate(monkeypatch, seaweed.config)
    seaweed.start()
    return Store(f"store:bucket/{tmp_path.name}", seaweed.kill, seaweed.start)


@pytest.fixture(params=["path", "s3"])
def store(request):
    return request.getfixturevalue(request.param)


def save(hosts, *names):
    """Each after one more step."""
    with hosts.connect() as ps:
        carry_on(ps)
        for name in names:
            train(ps)
            ps.save(name)


def catch_up(hosts):
    eventually(lambda: time.sleep(0.05) or not hosts.metric(0, BEHIND))


def wipe(hosts):
    for shard in list(hosts.daemons):
        hosts.daemons.pop(shard).discard()
    for directory in hosts.root.iterdir():
        shutil.rmtree(directory)


def held(hosts):
    with hosts.connect() as ps:
        return weights(ps)


def data_files(hosts, shard, name):
    files = (hosts.directory(shard) / "checkpoints" / name).glob("*.safetensors")
    return sorted(file.name[: len("shard-0")] for file in files)


def uploader(hosts, shard):
    """Waits until that daemon's rclone is sending a data file, and gives its process."""
    daemon, found = hosts.daemons[shard].process.pid, []

    def look():
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"\nPPid:\t{daemon}\n" in (process / "status").read_text() and any(
                    os.readlink(fd).endswith(".safetensors") for fd in (process / "fd").iterdir()
                ):
                    found.append(int(process.name))
        return found

    eventually(look)
    return found[0]


def test_a_cluster_of_another_size_starts_from_the_remote_alone(start_hosts, s3):
    hosts = start_hosts(2, s3.flag)
    save(hosts, "old", "b: é*[1]", "b: é*[1]")
    catch_up(hosts)
    wipe(hosts)
    hosts.size = 3
    hosts.start()
    assert held(hosts) == {3}
    assert not hosts.findings()
    assert [data_files(hosts, shard, "b: é*[1]") for shard in (0, 2)] == [["shard-0"], ["shard-1"]]
    assert [entry["name"] for entry in hosts.checkpoints()] == ["old", "b: é*[1]"]
    hosts.ctl("restore", "old")
    assert held(hosts) == {1}

    # No save has followed the restore, and still it counts.
    catch_up(hosts)
    wipe(hosts)
    hosts.size = 1
    hosts.start()
    assert held(hosts) == {1}
    assert not hosts.loss()
    eventually(lambda: len(s3.files()) == 2 * 3 + 1)  # nothing of the replaced save is left
    assert "the remote has none" in hosts.run("restore", "never").stderr


def test_uploads_go_on_after_either_end_is_killed(start_hosts, store, monkeypatch):
    hosts = start_hosts(2, store.flag)
    monkeypatch.setenv("RCLONE_BWLIMIT", "8k")
    hosts.stop(1)
    hosts.start(1)
    monkeypatch.delenv("RCLONE_BWLIMIT")
    with hosts.connect() as ps:
        ps.create("ballast", (1024, 4096))  # more than the limit's first burst
    save(hosts, "first")
    rclone = uploader(hosts, 1)
    assert not store.names()
    store.stop()
    hosts.daemons.pop(1).discard()
    with contextlib.suppress(ProcessLookupError):
        os.kill(rclone, signal.SIGKILL)

    # A shard with state of its own starts, and saves, without the remote.
    hosts.start(1)
    hosts.ctl("restore", "first")
    save(hosts, "second")
    eventually(lambda: "remote_failed" in hosts.checks("--quick"))
    assert hosts.metric(0, BEHIND) > 0
    store.start()
    catch_up(hosts)
    assert store.names() == ["first", "second"]
    wipe(hosts)
    hosts.start()
    assert held(hosts) == {2}
    hosts.ctl("verify", "first")


def test_a_remote_that_hangs_holds_up_no_save_and_no_restart(start_hosts, path, monkeypatch):
    hosts = start_hosts(1, path.flag)
    save(hosts, "before")
    hosts.stop()
    stand_in = Path(path.root).with_name("rclone")
    stand_in.write_text('#!/bin/sh\ncase "$*" in *listremotes) ;; *) exec sleep 1000 ;; esac\n')
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{stand_in.parent}:{os.environ['PATH']}")
    hosts.start()
    save(hosts, "during")
    hosts.ctl("restore", "before")
    assert held(hosts) == {1}
    assert len(hosts.checkpoints()) == 2
    assert hosts.metric(0, BEHIND) > 0


def test_no_shard_starts_empty_for_want_of_an_answer(start_hosts, path):
    hosts = start_hosts(1, path.flag)
    save(hosts, "only")
    catch_up(hosts)
    wipe(hosts)
    path.stop()
    for _ in range(2):
        assert "will not start empty" in hosts.refusal(0)
    path.start()
    hosts.start()
    assert held(hosts) == {1}


def test_all_shards_pass_over_a_checkpoint_that_lacks_one_file(start_hosts, path):
    hosts = start_hosts(2, path.flag)
    save(hosts, "a", "b")
    catch_up(hosts)
    wipe(hosts)
    path.remove(next(file for file in path.files() if file.startswith("checkpoints/b/shard-1")))
    hosts.start()
    assert held(hosts) == {1}
    assert hosts.loss()


def test_a_lost_host_is_mended_from_the_remote_though_its_name_is_saved_over(start_hosts, path):
    hosts = start_hosts(2, path.flag)
    save(hosts, "latest")
    with hosts.connect() as ps:
        train(ps)
    catch_up(hosts)
    hosts.daemons.pop(0).discard()
    shutil.rmtree(hosts.directory(0))
    hosts.start(0)
    assert hosts.loss()
    for shard in range(2):
        shutil.rmtree(hosts.directory(shard) / "checkpoints/latest")
    save(hosts, "latest")
    catch_up(hosts)
    assert hosts.checks("--quick") <= {"state_lost", "steps_apart"}
    hosts.ctl("restore", "--consistent")
    assert held(hosts) == {1}
    assert not hosts.loss()


def test_pruning_spares_the_last_from_before_a_loss_and_other_clusters(start_hosts, path):
    flags = path.flag, "--save-every=1s", "--keep=1"
    other = start_hosts(1, *flags, "--cluster-name=other")
    save(other, "named")
    eventually(lambda: len(names := path.names()) == 2 and "named" in names)
    other.stop()
    theirs = set(path.names())

    hosts = start_hosts(1, *flags)
    with hosts.connect() as ps:
        with pytest.raises(paramd.Error):
            ps["whole"]
        create(ps)
        ps.save("named")
    assert {entry["cluster"] for entry in hosts.checkpoints()} == {"paramd"}
    eventually(lambda: set(path.names()) - theirs)
    hosts.crash(0)
    for _ in range(2):
        hosts.daemons[0].wait_for("uploaded checkpoints/auto-", len(hosts.daemons[0].log))
    eventually(lambda: len(set(path.names()) - theirs) == 2)
    assert theirs <= set(path.names())
    eventually(lambda: "from another cluster" in str(hosts.findings("--quick")))
    wipe(hosts)
    hosts.start()
    timed = [entry for entry in hosts.checkpoints() if entry["name"] not in theirs]
    assert not timed[0]["after_loss"]
    assert timed[-1]["after_loss"]


def test_a_file_that_its_shard_has_lost_is_reported_and_holds_up_nothing(start_hosts, path):
    hosts = start_hosts(2, path.flag)
    path.stop()
    save(hosts, "broken", "whole")
    shutil.rmtree(hosts.directory(1) / "checkpoints/broken")
    path.start()
    eventually(lambda: "its shard lacks shard-1" in str(hosts.findings("--quick")))
    eventually(lambda: path.names() == ["whole"])


def test_a_jobs_checkpoint_is_uploaded_and_never_started_from(start_hosts, path):
    hosts = start_hosts(1, path.flag)
    path.stop()
    save(hosts, "clusters", "jobs")
    job = hosts.directory(0) / "jobs/team%2Fa"
    job.mkdir(parents=True)
    (hosts.directory(0) / "checkpoints/jobs").rename(job / "jobs")
    path.start()
    catch_up(hosts)
    assert path.names("jobs/team%2Fa") == ["jobs"]
    wipe(hosts)
    hosts.start()
    assert held(hosts) == {1}


def test_two_jobs_resume_bit_for_bit_from_the_store_after_one_went_back(
    start_hosts, s3, tmp_path, monkeypatch
):
    tokens = {name: f"{name}-0123456789abcdef" for name in ("admin", "ads", "search")}
    for name, token in tokens.items():
        (tmp_path / name).write_text(token)
    (tmp_path / "workers").write_text("".join(f"{tokens[j]} jobs={j}\n" for j in ("ads", "search")))
    monkeypatch.setenv("PARAMD_TOKEN_FILE", str(tmp_path / "admin"))
    roles = f"--admin-token-file={tmp_path}/admin", f"--worker-token-file={tmp_path}/workers"
    hosts = start_hosts(2, s3.flag, *roles)

    def learn(ps, job, steps):
        """Gives the weights afterwards."""
        options = {"init": paramd.Normal(), "optimizer": paramd.Optimizer("lazy_adam")}
        tables = [ps.create(f"{job}/{rows}", (rows, 64), **options) for rows in (4000, None)]
        for step, table in itertools.product(steps, tables):
            random = np.random.default_rng(step)
            table.push(random.normal(size=(50, 64)), random.integers(0, 4000, 50))
        return [table.pull(np.arange(4000), read_only=True).tobytes() for table in tables]

    with paramd.local_cluster() as alone, paramd.connect(alone.address) as ps:
        expected = learn(ps, "ads", [0, 1, 8, 9]), learn(ps, "search", [0, 1, 2, 3, 4, 8, 9])

    def connect(job):
        return hosts.enter_context(hosts.connect(token_file=tmp_path / job))

    ads, search = connect("ads"), connect("search")
    for ps, job in (ads, "ads"), (search, "search"):
        learn(ps, job, [0, 1])
        ps.save("epoch", job=job)
    hosts.ctl("save", "base", "--incremental")
    learn(ads, "ads", [2, 3])
    learn(search, "search", [2, 3])
    ads.restore("epoch", job="ads")
    learn(search, "search", [4])
    hosts.ctl("save", "last", "--incremental")
    hosts.ctl("checkpoints", "--delete=base")
    eventually(lambda: not hosts.metric(0, BEHIND, tokens["admin"]))

    wipe(hosts)
    hosts.size = 3
    hosts.start()
    ads, search = connect("ads"), connect("search")
    assert (learn(ads, "ads", [8, 9]), learn(search, "search", [8, 9])) == expected
    assert [entry["name"] for entry in hosts.checkpoints()] == ["last"]
    ads.restore("epoch", job="ads")
    assert learn(ads, "ads", [8, 9]) == expected[0] and not hosts.findings()


@pytest.mark.parametrize("deed", ["save", "restore"])
def test_a_start_from_the_remote_reports_the_job_that_it_sets_back(start_hosts, path, deed):
    hosts = start_hosts(1, path.flag)
    with hosts.connect() as ps:
        ps.create("ads/w", 1)
        ps.save("first", job="ads")
        ps.save("cluster")
        ps["ads/w"].assign([1])
        getattr(ps, deed)("first", job="ads")
        ps.set_quota("ads", 1 << 20)
    for mend, is_lost in (None, True), (("restore", "cluster"), False):
        if mend:
            hosts.ctl(*mend)
        catch_up(hosts)
        wipe(hosts)
        hosts.start()
        assert ("restore of job 'ads'" in str(hosts.loss())) == is_lost
        assert hosts.ctl("jobs")["jobs"][0]["quota_bytes"] == 1 << 20


def test_an_upload_goes_on_when_its_name_is_saved_over(start_hosts, path, monkeypatch):
    monkeypatch.setenv("RCLONE_BWLIMIT", "8M")
    hosts = start_hosts(1, path.flag)
    with hosts.connect() as ps:
        ps.create("ballast", (1024, 4096))
        ps.save("latest")
        uploader(hosts, 0)
        ps.drop("ballast")
        ps.save("latest")
    catch_up(hosts)
    eventually(lambda: "\n".join(hosts.daemons[0].log).count("uploaded checkpoints/latest") == 2)


@pytest.mark.parametrize("deed", ["save", "restore"])
def test_hosts_that_others_have_gone_on_for_do_not_start(start_hosts, path, tmp_path, deed):
    hosts = start_hosts(1, path.flag)
    save(hosts, "early", "latest")
    catch_up(hosts)
    hosts.stop()
    hosts.directory(0).rename(tmp_path / "old")
    hosts.start()
    hosts.ctl("restore", "early") if deed == "restore" else save(hosts, "latest")
    expected = held(hosts)
    catch_up(hosts)
    wipe(hosts)
    (tmp_path / "old").rename(hosts.directory(0))
    assert "has gone on without this directory" in hosts.refusal(0)
    shutil.rmtree(hosts.directory(0) / "shard-0")
    hosts.start()
    assert held(hosts) == expected


def test_a_checkpoint_that_was_put_back_is_not_replaced_by_the_remotes(start_hosts, path, tmp_path):
    hosts = start_hosts(1, path.flag)
    model = hosts.directory(0) / "checkpoints/model"
    save(hosts, "model")
    shutil.copytree(model, tmp_path / "archive")
    save(hosts, "model")
    catch_up(hosts)
    shutil.rmtree(model)
    shutil.copytree(tmp_path / "archive", model)
    hosts.ctl("restore", "model")
    eventually(lambda: "the remote has a later save" in str(hosts.findings("--quick")))
    hosts.crash(0)
    assert held(hosts) == {1}


def test_a_whole_copy_behind_an_incomplete_one_of_its_name_is_pointed_out(start_hosts, path):
    hosts = start_hosts(2, path.flag)
    save(hosts, "latest")
    catch_up(hosts)
    path.stop()
    save(hosts, "latest")
    hosts.daemons.pop(1).discard()
    shutil.rmtree(hosts.directory(1))
    path.start()
    hosts.start(1)
    assert "checkpoint_incomplete" in hosts.checks()
    assert "the remote has another save of that name" in hosts.run("restore", "latest").stderr
    (hosts.directory(0) / "checkpoints/latest").rename(hosts.directory(0) / "aside")
    hosts.ctl("restore", "latest")
    assert held(hosts) == {1}


def test_the_store_copies_a_file_that_it_has(start_hosts, s3):
    hosts = start_hosts(1, s3.flag)
    save(hosts, "first")
    catch_up(hosts)
    hosts.stop()
    saves = hosts.directory(0) / "checkpoints"
    (saves / "second").mkdir()
    shutil.copy(saves / "first/manifest.json", saves / "second")  # so there is nothing to send
    shutil.rmtree(saves / "first")
    hosts.start()
    catch_up(hosts)
    assert s3.names() == ["first", "second"]


@pytest.mark.parametrize(
    ("remote", "fault"),
    [
        ("s3://bucket/path", "takes no URL"),
        ("relative/path", "NAME:PATH"),
        ("--config=x:", "NAME:PATH"),
        ("unknown:bucket", "rclone has no remote 'unknown'"),
        ("/remote", "needs the program rclone"),
    ],
)
@pytest.mark.usefixtures("path")
def test_a_bad_setting_is_refused(tmp_path, monkeypatch, remote, fault):
    if "program" in fault:
        monkeypatch.setenv("PATH", str(tmp_path))
    flags = f"--checkpoint-remote={remote}", f"--data-dir={tmp_path}"
    for done in run(PARAMD, *flags, "--check-config"), run(PARAMD, *flags):
        assert done.returncode == 2
        assert fault in done.stderr
    assert "checkpoint-remote" in run(PARAMD, flags[0], "--check-config").stderr
