#!/usr/bin/python3 -B
"""The alerts, the dashboard and the docs, held to promtool and to real daemons."""

import json
import pathlib
import re
import subprocess
import unittest

from driven import DrivenTest, grpc
from shard import SOURCE, skip_without

skip_without("promtool")
skip_without("openssl")

ALERTS = SOURCE / "conf/alerts.yml"
DASHBOARD = SOURCE / "conf/dashboard.json"
DOCS = SOURCE / "docs/metrics.md"
TABLE = SOURCE / "server/metrics/table.h"
HAS_JEMALLOC = re.search(r"^JEMALLOC_LIBS = \S", pathlib.Path("Makefile").read_text(), re.M)


def metrics_in(text):
    names = re.findall(r"\b(?:paramd|process)_[a-z_]+", text)
    return {name.removesuffix("_bucket") for name in names}


class ConfTest(DrivenTest):
    def promtool(self, *words, text=None):
        result = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def scrapes_with_everything(self):
        shard = self.start(
            "--device=cuda:0", "--data-dir", self.folder / "data", program="tests/standin/paramd"
        )
        name = 'w"\\ 重\u202e'
        self.create(name)
        self.push([0], 1, 2, variable=name)
        self.assertRaises(grpc.RpcError, self.push, [0], 1, 2)
        self.act("JOIN", 0, group=name)
        own = self.make_credentials("own")
        return shard.scrape().text, self.start_guarded(own).scrape(**self.client(own)).text

    def test_the_output_is_valid_and_has_every_metric_that_is_named(self):
        served = set() if HAS_JEMALLOC else {"paramd_jemalloc_bytes"}
        for text in self.scrapes_with_everything():
            self.promtool("check", "metrics", text=text)
            served |= set(re.findall(r"^# TYPE (\w+)", text, re.M))
        for file in (ALERTS, DASHBOARD):
            named = metrics_in(file.read_text())
            self.assertTrue(named)
            self.assertEqual(named - served, set(), file)
        for file in (DOCS, TABLE):
            self.assertEqual(metrics_in(file.read_text()), served, file)

    def test_each_alert_fires_when_it_should_and_is_documented(self):
        cases = SOURCE / "tests/metrics/alerts_test.yml"
        self.promtool("check", "rules", "--lint-fatal", ALERTS)
        self.promtool("test", "rules", cases)
        alerts, tested, documented = (
            re.findall(r"\bParamd[A-Z]\w+", file.read_text()) for file in (ALERTS, cases, DOCS)
        )
        self.assertEqual((tested, documented), (alerts, alerts))

    def test_the_dashboards_queries_parse(self):
        rules = [
            {"record": f"query{panel['id']}{target['refId']}", "expr": target["expr"]}
            for panel in json.loads(DASHBOARD.read_text())["panels"]
            for target in panel.get("targets", [])
        ]
        file = self.folder / "queries.yml"
        text = json.dumps({"groups": [{"name": "dashboard", "rules": rules}]})
        file.write_text(text.replace("$__rate_interval", "1m"))
        self.promtool("check", "rules", file)

    def test_the_scrape_configs_parse(self):
        configs = re.findall(r"```yaml\n(.*?)```", DOCS.read_text(), re.S)
        self.assertEqual(len(configs), 2)
        for config in configs:
            file = self.folder / "prometheus.yml"
            file.write_text(config)
            self.promtool("check", "config", "--syntax-only", file)


if __name__ == "__main__":
    unittest.main(verbosity=2)
