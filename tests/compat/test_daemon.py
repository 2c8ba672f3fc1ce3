"""The daemon keeps its flags, config keys, exit statuses and metrics."""

import contextlib
import http.client
import re
import socket
import ssl

import numpy as np
import pytest

import paramd
from builds import assert_only_grew
from daemons import Daemon, free_address, output_of
from mixed_cluster import MixedCluster
from waiting import PATIENCE


def flags_of(build):
    return set(re.findall(r"(?m)^ +(--[\w-]+)", output_of(build.daemon, "--help")))


def test_flags_only_grow(release, today):
    assert_only_grew(flags_of(release), flags_of(today), "--data-dir")


def test_every_setting_is_taken_as_a_flag_and_as_a_key(install, release, credentials, tmp_path):
    """--check-config opens no port, so these addresses are only text."""
    settings = {
        "cluster": "127.0.0.1:7001, 127.0.0.1:7002",
        "cluster-name": "a.b-c_d",
        "shard": 1,
        "listen": "127.0.0.1:0",
        "threads": 3,
        "device": "cpu",
        "memory-limit": "2G",
        "request-memory": "64M",
        "instruction-set": "scalar",
        "keepalive": 5,
        "data-dir": tmp_path,
        "save-every": "15m",
        "keep": 2,
        "after-save": "true",
        "tls-cert": credentials / "shard.crt",
        "tls-key": credentials / "shard.key",
        "tls-ca": credentials / "ca.crt",
        "tls-client-ca": credentials / "ca.crt",
        "reader-token-file": credentials / "reader.token",
        "worker-token-file": credentials / "worker.token",
        "admin-token-file": credentials / "admin.token",
        "insecure": "false",
        "metrics": "127.0.0.1:7003",
        "log-level": "warning",
        "log-format": "json",
    }
    not_keys = {"--config", "--check-config", "--version"}
    assert flags_of(release) - not_keys <= {f"--{key}" for key in settings}

    ways = [[f"--{key}={value}" for key, value in settings.items()]]
    for heading, separator in ("", "-"), ("[paramd]\n", "_"):
        lines = [f"{key.replace('-', separator)} = {value}\n" for key, value in settings.items()]
        config = tmp_path / f"with{separator}.conf"
        config.write_text("".join([heading, *lines]))
        ways.append(["--config", config])
    ways.append(["--config", release.source / "conf/paramd.conf"])
    for parts in install("release"), install("today"):
        for arguments in ways:
            parts.output_of(parts.daemon, "--check-config", *arguments)


def test_a_config_file_as_people_write_it_gives_the_same_settings(release, today, tmp_path):
    config = tmp_path / "paramd.conf"
    config.write_text(
        "\ufeff; ours\r\n[paramd] # all\r\n\r\n  cluster_name: a.b ; why\r\n"
        "\tthreads=3\t# cores\r\nmemory-limit = 2G\r\nrequest-memory   =  256M"
    )
    for build in release, today:
        with Daemon("--listen=127.0.0.1:0", f"--config={config}", program=build.daemon) as daemon:
            assert "cluster 'a.b'" in daemon.wait_for("listening on")
            with paramd.connect(daemon.address, PATIENCE) as ps:
                (shard,) = ps.status().shards
            assert (shard.threads, shard.memory_limit_bytes) == (3, (2048 - 256) << 20)


@pytest.mark.parametrize("mix", ["release", "today"])
def test_exit_statuses(install, tmp_path, mix):
    parts = install(mix)
    (tmp_path / "bad.conf").write_text("no-such-key = 1\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        expected = {
            "--version": 0,
            "--help": 0,
            "--check-config": 0,
            f"--listen=127.0.0.1:{taken.getsockname()[1]}": 1,
            "--check-config --no-such-flag": 2,
            "--check-config --threads=many": 2,
            f"--check-config --config={tmp_path}/bad.conf": 2,
            f"--check-config --config={tmp_path}/absent.conf": 2,
        }
        statuses = {line: parts.run(parts.daemon, *line.split()).returncode for line in expected}
    assert statuses == expected

    with MixedCluster(tmp_path / "data", 1) as cluster:
        cluster.start(parts.daemon)
        cluster.stop(0)


def scrape_of_a_busy_shard(build, data_dir, credentials):
    tls = [f"--tls-cert={credentials}/shard.crt", f"--tls-key={credentials}/shard.key"]
    metrics = free_address()
    with MixedCluster(data_dir, 1) as cluster:
        cluster.start(build.daemon, f"--metrics={metrics}", *tls)
        with cluster.connect(ca_file=credentials / "ca.crt") as ps, ps.join("g", 0, 1) as group:
            w = ps.create("w", (10, 2), optimizer=paramd.Optimizer("sgd"))
            group.push({w: np.ones(w.shape)})
            ps.save("x")
            assert "absent" not in ps  # which counts as an error
            context = ssl.create_default_context(cafile=credentials / "ca.crt")
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # these certificates are minimal
            web = http.client.HTTPSConnection(metrics, timeout=PATIENCE, context=context)
            with contextlib.closing(web):
                # A gradient's norm is taken from the first push after a scrape.
                for _ in range(2):
                    w.push(np.ones(w.shape))
                    web.request("GET", "/metrics")
                    scrape = web.getresponse().read().decode()
                    web.close()
    return scrape


def metric_facts(scrape):
    facts = {f"{name} is a {kind}" for name, kind in re.findall(r"# TYPE (\w+) (\w+)", scrape)}
    for name, labels in re.findall(r"(?m)^(\w+)(\{.*\})? ", scrape):
        facts.add(f"{name} has a value")
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            facts.add(f"{name} has {label}" + ("" if label == "version" else f"={value}"))
    return facts


def test_metrics_keep_their_names_types_and_labels(release, today, credentials, tmp_path):
    released = metric_facts(scrape_of_a_busy_shard(release, tmp_path / "release", credentials))
    now = metric_facts(scrape_of_a_busy_shard(today, tmp_path / "today", credentials))
    assert_only_grew(released, now, "paramd_worker_lag_steps has rank=0")

    # So that none escapes because this shard did not show it.
    documented = re.findall(r"`(p\w+_\w+)`", (release.source / "docs/metrics.md").read_text())
    shown = {fact.split()[0] for fact in released}
    assert [name for name in documented if name not in shown and "_gpu_" not in name] == []
