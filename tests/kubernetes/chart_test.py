"""What the Helm chart renders. cluster_test.py installs it."""

import json

import pytest

from container import CHART, HELM
from daemons import PARAMD, SOURCE, output_of, require, run

yaml = pytest.importorskip("yaml")
require(HELM)


def template(values, release="ps"):
    text = json.dumps({"image": {"repository": "paramd"}} | values)
    return run(HELM, "template", release, CHART, "--values=-", input=text)


def render(release="ps", **values):
    """By kind and name."""
    if "etcd" not in values:  # the chart's own takes a second, for its keys
        values["etcd"] = {"endpoints": ["https://etcd:2379"], "tlsSecret": "etcd"}
    done = template({"security": {"tlsSecret": "tls"}} | values, release)
    assert done.returncode == 0, done.stderr
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(done.stdout) if o}


def pod_of(objects):
    return objects["StatefulSet", "ps-paramd"]["spec"]["template"]


def config_of(objects):
    lines = objects["ConfigMap", "ps-paramd"]["data"]["paramd.conf"].splitlines()
    return dict(line.split(" = ", 1) for line in lines)


def test_it_has_the_version_of_the_daemon():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = output_of(PARAMD, "--version").split()[-1]
    assert (chart["version"], chart["appVersion"]) == (version, version)


def test_a_resize_restarts_no_pod_and_a_new_setting_does():
    larger = render(shards=5, standbys=2, spares=0)
    assert larger["StatefulSet", "ps-paramd"]["spec"]["replicas"] == 15
    assert pod_of(larger) == pod_of(render()) != pod_of(render(settings={"keep": 5}))


@pytest.mark.parametrize(
    ("values", "save_seconds"),
    [
        ({"memory": "100Gi"}, 1024),
        ({"memory": "1.5Ti", "saveRate": "1Gi"}, 1536),
        ({"memory": "5G", "saveRate": "50M"}, 100),
        ({"gpu": {"enabled": True, "memory": "200Gi"}}, 2048),
    ],
)
def test_the_grace_period_covers_a_wait_for_a_standby_and_then_a_save(values, save_seconds):
    objects = render(**values, storage={"size": "4Ti"})
    waiting = int(config_of(objects)["stop-timeout"])
    assert waiting == 60 + save_seconds
    assert pod_of(objects)["spec"]["terminationGracePeriodSeconds"] == waiting + save_seconds + 30


def test_a_gpu_is_asked_for_and_used():
    objects = render(gpu={"enabled": True, "memory": "16Gi"})
    assert pod_of(objects)["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert config_of(objects)["device"] == "cuda:0"


def test_settings_stay_as_they_were_written():
    settings = {"request_memory": 100000000, "after-save": 'cp -r "$A" /b && echo {{ x }}: <y>'}
    config = config_of(render(settings=settings | {"save-incremental": False}, cpu="2500m"))
    assert (config["request-memory"], config["after-save"]) == tuple(map(str, settings.values()))
    assert (config["save-incremental"], config["threads"]) == ("false", "3")


def test_a_long_name_fits_everywhere():
    objects = render("x" * 53, etcd={})
    assert max(len(name) for kind, name in objects if kind == "StatefulSet") <= 52
    assert max(len(name) for _, name in objects) <= 63


def test_the_rules_are_the_alerts_of_the_package():
    objects = render(monitoring={"rules": True, "monitor": True})
    alerts = yaml.safe_load((SOURCE / "conf/alerts.yml").read_text())
    assert objects["PrometheusRule", "ps-paramd"]["spec"] == alerts


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {}}, "set image.repository"),
        ({"shard": 3}, "shard"),
        ({"shards": 0}, "shards"),
        ({"memory": "2GB"}, "memory"),
        ({"gpu": {"enabled": True}}, "set gpu.memory"),
        ({"storage": {"kind": "none"}}, "needs remote.path"),
        ({"storage": {"kind": "none"}, "remote": {"path": "/r"}, "standbys": 0}, "needs standbys"),
        ({"gpu": {"memory": "80Gi"}}, "needs gpu.enabled"),
        ({"memory": "64Gi"}, "storage.size cannot hold"),
        ({"image": {"repository": "host:5000/paramd:0.2.0"}}, "belongs in image.tag"),
        ({"image": {"repository": "paramd", "tag": "sha256:00"}}, "a digest after it"),
        ({"remote": {"path": "s3://bucket"}}, "not a URL"),
        ({"remote": {"path": "store:bucket"}}, "neither remote.secret"),
        ({"settings": {"saveEvery": "5m"}}, "is written save-every"),
        ({"storage": {"claim": "nfs"}}, "go together"),
        ({"etcd": {"endpoints": ["http://etcd:2379"]}}, "allowPlaintext"),
        ({"etcd": {"endpoints": ["https://etcd:2379"]}}, "needs etcd.tlsSecret"),
        ({"settings": {"data_dir": "/tmp"}}, "settings.data_dir is the chart's"),
        ({"settings": {"keep": "3\ninsecure = true"}}, "one line"),
    ],
)
def test_values_that_cannot_work_are_refused_with_the_cause(values, cause):
    done = template(values)
    assert done.returncode and cause in done.stderr, done.stderr
