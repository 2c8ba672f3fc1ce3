"""Each finding of `paramctl doctor` names its cause, has a metric, and goes with its remedy."""

import os
import shutil
import time

import numpy as np
import pytest

import paramd
from daemons import PARAMCTL, SOURCE, Daemon, output_of, require, run
from hosts import create, train
from waiting import eventually


def problem(hosts, shard, check):
    return hosts.metric(shard, f'paramd_problem{{check="{check}"}}')


def assert_only(hosts, check, shard, part):
    (finding,) = hosts.findings()
    assert (finding["check"], finding["shard"]) == (check, shard) and part in finding["problem"]
    text = hosts.run("doctor")
    assert text.returncode == 1 and f"remedy: {finding['remedy']}" in text.stdout
    assert hosts.run("status").returncode == 0


def test_a_cluster_is_safe_while_it_trains_and_saves(start_hosts):
    hosts = start_hosts(3, "--save-every=0.1s")
    with hosts.connect() as ps:
        create(ps)
        gradient = np.ones(ps["spread"].shape, np.float32)
        for _ in range(3):
            futures = [ps["spread"].push_async(gradient) for _ in range(200)]
            done = hosts.run("doctor")
            assert (done.returncode, "is safe" in done.stdout) == (0, True), done.stdout
            for future in futures:
                future.result()
        assert ps["spread"].describe().least_step == ps["spread"].step == 600


def test_a_shard_that_is_down(start_hosts):
    hosts = start_hosts(2)
    hosts.stop(1)
    assert [(f["check"], f["shard"]) for f in hosts.findings("--timeout=1")][-1] == (
        "unreachable",
        1,
    )


def test_too_little_disk_and_the_save_that_then_fails(start_hosts):
    hosts = start_hosts(2)
    with hosts.connect() as ps:
        create(ps)
        hosts.limit_files(1, 50_000)
        assert_only(hosts, "disk_low", 1, "the next save needs")
        with pytest.raises(paramd.ExhaustedError):
            ps.save("x")
        assert problem(hosts, 1, "disk_low") == problem(hosts, 1, "save_failed") == 1
        hosts.limit_files(1)
        assert_only(hosts, "save_failed", 1, "File too large")
        ps.save("x")
    assert not hosts.findings() and problem(hosts, 1, "save_failed") == 0


def test_a_real_disk_that_is_too_small(tmp_path):
    if run("unshare", "--map-root-user", "--mount", "true").returncode != 0:
        pytest.skip("no mount namespace can be made")
    mounts = f'mount -t tmpfs -o size=256k none {tmp_path} && exec "$@"'
    inside = ["--map-root-user", "--mount", "sh", "-c", mounts, "sh", PARAMCTL.with_name("paramd")]
    with Daemon(*inside, "--listen=127.0.0.1:0", f"--data-dir={tmp_path}", program="unshare") as d:
        assert "is safe" in d.paramctl("doctor")
        d.paramctl("create", "w", "--shape=1000x100")
        assert "is free" in run(PARAMCTL, "--server", d.address, "doctor").stdout
        d.paramctl("drop", "w")


def test_changes_with_no_recent_checkpoint(start_hosts):
    hosts = start_hosts(1)
    hosts.stop()
    old = hosts.directory(0) / "checkpoints/old"
    old.mkdir()
    for file in (SOURCE / "tests/data/checkpoint-v1").iterdir():
        os.symlink(file, old / file.name)
    hosts.start()
    with hosts.connect() as ps:
        assert ps.checkpoints()[0].time < time.time() - 3600 and not hosts.findings()
        ps.create("new", 1)
        assert_only(hosts, "save_old", 0, "a crash would lose")
        assert problem(hosts, 0, "save_old") == 1
        ps.save("new")
    assert not hosts.findings()


def test_a_checkpoint_that_a_shard_lacks(start_hosts):
    hosts = start_hosts(2)
    hosts.ctl("save", "only")
    shutil.rmtree(hosts.directory(1) / "checkpoints/only")
    assert_only(hosts, "checkpoint_incomplete", 1, "'only'")
    hosts.ctl("save", "next")
    assert not hosts.findings()


def test_a_failed_after_save(start_hosts):
    hosts = start_hosts(1, '--after-save=test "$PARAMD_CHECKPOINT" = good')
    hosts.ctl("save", "bad")
    eventually(lambda: problem(hosts, 0, "after_save_failed"))
    assert_only(hosts, "after_save_failed", 0, "status 1")
    hosts.ctl("save", "good")
    eventually(lambda: not hosts.findings())


def test_a_failed_reload(start_hosts, tmp_path):
    config = tmp_path / "paramd.conf"
    config.write_text("")
    hosts = start_hosts(1, f"--config={config}")
    config.write_text("log-level = loud\n")
    hosts.daemons[0].reload()
    assert_only(hosts, "reload_failed", 0, "loud")
    assert problem(hosts, 0, "reload_failed") == 1
    config.write_text("")
    hosts.daemons[0].reload()
    assert not hosts.findings()


@pytest.mark.parametrize("shape", [(5, 2), (None, 2)])
def test_values_that_are_not_finite_are_reported_and_not_refused(start_hosts, shape):
    hosts = start_hosts(1)
    with hosts.connect() as ps:
        w = ps.create("w", shape)
        ps.save("before")
        for _ in range(2):
            w.assign_add([[3e38, 0]], [1])
        assert not hosts.findings("--quick")
        assert_only(hosts, "not_finite", 0, "1 in 'w'")
        assert hosts.checks("--quick") == {"not_finite"} and problem(hosts, 0, "not_finite") == 1
        for task in ps.save, ps.verify, ps.restore:
            with pytest.warns(paramd.CheckpointWarning, match="'w' has values that are not finite"):
                task("after")
        assert hosts.checks("--quick") == {"not_finite"}
        ps.restore("before")
    assert not hosts.findings("--quick")


def test_a_certificate_near_its_end(start_hosts, tmp_path, monkeypatch):
    require("openssl")
    hosts = start_hosts(1)
    hosts.stop()
    host = hosts.addresses[0].split(":")[0]
    output_of(SOURCE / "tests/support/make_credentials.sh", tmp_path, f"IP:{host}")
    monkeypatch.setenv("PARAMD_CA_FILE", str(tmp_path / "ca.crt"))
    hosts.start(flags=[f"--tls-cert={tmp_path}/shard.crt", f"--tls-key={tmp_path}/shard.key"])
    assert_only(hosts, "certificate_expiring", 0, "in 2.0 days")


def test_settings_that_differ(start_hosts):
    hosts = start_hosts(2)
    hosts.stop(0)
    hosts.start(0, flags=["--save-every=1h"])  # which no other shard needs
    with hosts.connect() as ps:
        create(ps)
        train(ps)
    assert not hosts.findings()
    hosts.stop(1)
    hosts.start(1, flags=["--keep=9"])
    assert_only(hosts, "settings_differ", 1, "keep is 9 here, but 3 on shard 0")
    assert hosts.metric(1, 'paramd_setting_info{setting="keep",value="9"}') == 1
