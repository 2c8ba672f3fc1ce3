"""The alerts, the dashboard and the docs, held to promtool and to real daemons."""

import json
import re

import pytest

from daemons import BUILD, SOURCE, STANDIN_PARAMD, output_of, require
from managed import Etcd, Managed
from scraping import client, guard_flags, scrape, scrape_until
from stock import act_in_group, connect, create, grpc, pack, push, rows

require("promtool")

ALERTS = SOURCE / "conf/alerts.yml"
DASHBOARD = SOURCE / "conf/dashboard.json"
DOCS = SOURCE / "docs/metrics.md"
TABLE = SOURCE / "server/metrics/table.h"
HAS_JEMALLOC = re.search(r"^JEMALLOC_LIBS = \S", (BUILD / "Makefile").read_text(), re.M)


def metrics_in(text):
    names = re.findall(r"\b(?:paramd|process)_[a-z_]+", text)
    return {name.removesuffix("_bucket") for name in names}


@pytest.fixture
def scrape_of_a_primary():
    with Etcd() as etcd, Managed(etcd, 2, "--metrics=127.0.0.1:0") as cluster:
        return scrape_until(cluster, "paramd_standbys")[1]


@pytest.fixture
def scrapes_with_everything(start, make_credentials, scrape_of_a_primary, tmp_path):
    require(STANDIN_PARAMD)
    require("rclone")
    (tmp_path / "remote").mkdir()
    places = f"--data-dir={tmp_path}/data", f"--checkpoint-remote={tmp_path}/remote"
    shard = start("--device=cuda:0", *places, program=STANDIN_PARAMD)
    channel = connect(shard)
    shard.paramctl("quota", "ads", "1M")
    name = 'w"\\ 重\u202e'
    create(channel, name)
    push(channel, rows([0], name), pack(1, 2))
    with pytest.raises(grpc.RpcError):
        push(channel, rows([0]), pack(1, 2))
    act_in_group(channel, "JOIN", 0, group=name)
    own = make_credentials()
    guarded = scrape(start(*guard_flags(own)), **client(own))
    return scrape(shard).text, guarded.text, scrape_of_a_primary.text


def test_the_output_is_valid_and_has_every_metric_that_is_named(scrapes_with_everything):
    served = set() if HAS_JEMALLOC else {"paramd_jemalloc_bytes"}
    for text in scrapes_with_everything:
        output_of("promtool", "check", "metrics", input=text)
        served |= set(re.findall(r"^# TYPE (\w+)", text, re.M))
    for file in (ALERTS, DASHBOARD):
        named = metrics_in(file.read_text())
        assert named
        assert named - served == set(), file
    for file in (DOCS, TABLE):
        assert metrics_in(file.read_text()) == served, file


def test_each_alert_fires_when_it_should_and_is_documented():
    cases = SOURCE / "tests/metrics/alerts_test.yml"
    output_of("promtool", "check", "rules", "--lint-fatal", ALERTS)
    output_of("promtool", "test", "rules", cases)
    alerts, tested, documented = (
        re.findall(r"\bParamd[A-Z]\w+", file.read_text()) for file in (ALERTS, cases, DOCS)
    )
    assert (tested, documented) == (alerts, alerts)


def test_the_dashboards_queries_parse(tmp_path):
    rules = [
        {"record": f"query{panel['id']}{target['refId']}", "expr": target["expr"]}
        for panel in json.loads(DASHBOARD.read_text())["panels"]
        for target in panel.get("targets", [])
    ]
    file = tmp_path / "queries.yml"
    text = json.dumps({"groups": [{"name": "dashboard", "rules": rules}]})
    file.write_text(text.replace("$__rate_interval", "1m"))
    output_of("promtool", "check", "rules", file)


def test_the_scrape_configs_parse(tmp_path):
    configs = re.findall(r"```yaml\n(.*?)```", DOCS.read_text(), re.S)
    assert len(configs) == 2
    for config in configs:
        file = tmp_path / "prometheus.yml"
        file.write_text(config)
        output_of("promtool", "check", "config", "--syntax-only", file)
