"""One release of the chart in a restricted namespace of its own, and a worker that trains on it."""

import base64
import json
import threading
import time
from pathlib import Path
from typing import Any, Self

import numpy as np

import paramd
from container import CHART
from daemons import PARAMCTL, output_of
from kubelet import Kubelet, Pod
from waiting import PATIENCE, eventually

NAME = "ps-paramd"


class Release:
    def __init__(self, kubelet: Kubelet, namespace: str, folder: Path) -> None:
        self.kubelet, self.api, self.namespace, self.folder = (
            kubelet,
            kubelet.api,
            namespace,
            folder,
        )
        self.host = f"{NAME}.{namespace}.svc.cluster.local"
        self.values: dict[str, Any] = {"image": {"repository": "paramd"}}
        self.credentials = {"ca_file": folder / "ca.crt", "token_file": folder / "admin"}
        levels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        self.api.call(
            "POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": levels}}
        )

    def kubectl(self, *words: object, **options: Any) -> str:
        return self.api.kubectl(f"--namespace={self.namespace}", *words, **options)

    def try_apply(self, *flags: str, **changes: Any) -> tuple[int, str]:
        """Installs or upgrades. The changes are kept if that succeeds."""
        words = "upgrade", "--install", "ps", CHART, f"--namespace={self.namespace}", "--values=-"
        done = self.api.try_helm(*words, *flags, input=json.dumps(self.values | changes))
        if not done.returncode:
            self.values |= changes
        return done.returncode, done.stderr

    def apply(self, **changes: Any) -> None:
        assert self.try_apply("--wait", **changes) == (0, "")  # nor a warning of Pod Security's
        self.fetch_credentials()

    def helm(self, command: str, *words: object) -> None:
        done = self.api.try_helm(command, "ps", *words, f"--namespace={self.namespace}", "--wait")
        assert done.returncode == 0, done.stderr

    def secret(self, suffix: str) -> dict[str, str]:
        data = json.loads(self.kubectl("get", "secret", f"{NAME}-{suffix}", "-ojson"))["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def fetch_credentials(self) -> None:
        for key, text in (self.secret("tls") | self.secret("tokens")).items():
            (self.folder / "next").write_text(text)
            (self.folder / "next").replace(self.folder / key)

    def paramctl(self, *words: object) -> str:
        flags = [f"--{name.replace('_', '-')}={path}" for name, path in self.credentials.items()]
        return output_of(PARAMCTL, f"--server={self.host}:7470", "--timeout=60", *flags, *words)

    def nodes(self) -> dict[str, Any]:
        time.sleep(0.1)  # it is called in loops
        return json.loads(self.paramctl("--json", "nodes"))

    def pod(self, address: str) -> Pod:
        return self.kubelet.latest(address.split(".")[0])

    def live_pods(self) -> list[Pod]:
        pods = list(self.kubelet.pods.values())
        return [pod for pod in pods if pod.is_alive() and pod.spec.get("subdomain") == NAME]


class Worker(threading.Thread):
    """It counts its pushes in a table, and checks each pull, until the end of a `with`."""

    ROWS = 50_000

    def __init__(self, release: Release, counts: np.ndarray | None = None) -> None:
        super().__init__(daemon=True)
        self.client = paramd.connect(f"{release.host}:7470", PATIENCE / 2, **release.credentials)
        self.table = self.client.create(
            "counts", (self.ROWS, 16), optimizer=paramd.Optimizer("sgd", lr=1)
        )
        self.counts = np.zeros((self.ROWS, 16), np.float32) if counts is None else counts
        self.steps = 0
        self.longest_step = 0.0
        self._is_done = threading.Event()
        self._error: Exception | None = None

    def run(self) -> None:
        random = np.random.default_rng(0)
        try:
            while not self._is_done.wait(0.02):
                began = time.monotonic()
                ids = random.choice(self.ROWS, 200, replace=False)
                self.table.push(-np.ones((len(ids), 16), np.float32), ids)
                self.counts[ids] += 1
                assert (self.table.pull(ids) == self.counts[ids]).all()
                self.longest_step = max(self.longest_step, time.monotonic() - began)
                self.steps += 1
        except Exception as error:
            self._error = error

    def carry_on(self, through: str) -> None:
        """Waits for a few more steps."""
        steps = self.steps + 5
        eventually(lambda: self.steps > steps or self._error)
        if self._error:
            raise self._error
        print(f"the longest step through {through} took {self.longest_step:.2f} s")
        self.longest_step = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._is_done.set()
        self.join()
        with self.client:
            if self._error:
                raise self._error
            assert kind or (self.table.pull() == self.counts).all()
