"""A real API server, controller manager and scheduler, in a new network namespace."""

import contextlib
import http.client
import json
import os
import secrets
import socket
import ssl
import subprocess
from pathlib import Path
from typing import Any

from container import HELM
from daemons import SOURCE, output_of, require, run
from managed import Etcd
from waiting import PATIENCE, eventually

PROGRAMS = SOURCE / "build/kubernetes/bin"
PORT = 6443


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status


def spawn(stack: contextlib.ExitStack, log: Path, *command: object) -> subprocess.Popen[bytes]:
    """It is killed when the stack closes."""
    with log.open("ab") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


class ControlPlane:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        require(PROGRAMS / "kube-apiserver")
        require(HELM)
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("this is not a new network namespace; use ./run kubernetes")
        output_of("ip", "link", "set", "lo", "up")
        folder.mkdir()
        output_of(SOURCE / "tests/support/make_credentials.sh", folder)
        self._token = secrets.token_hex()
        self._tls = ssl.create_default_context(cafile=folder / "ca.crt")
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        config = folder / "kubeconfig"
        server = {"server": f"https://127.0.0.1:{PORT}", "certificate-authority": "ca.crt"}
        entries = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        config.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | entries))
        config.chmod(0o600)
        self.environment = {"KUBECONFIG": str(config), "HOME": str(folder), "PATH": os.defpath}

        def start(program: str, *flags: str) -> None:
            spawn(stack, folder / f"{program}.log", PROGRAMS / program, *flags)

        start(
            "kube-apiserver",
            f"--etcd-servers={stack.enter_context(Etcd()).url}",
            *("--bind-address=127.0.0.1", f"--secure-port={PORT}", "--advertise-address=10.0.0.1"),
            *("--service-cluster-ip-range=10.96.0.0/16", "--endpoint-reconciler-type=none"),
            *(f"--tls-cert-file={folder}/shard.crt", f"--tls-private-key-file={folder}/shard.key"),
            *(f"--token-auth-file={folder}/tokens.csv", "--service-account-issuer=https://test"),
            f"--service-account-key-file={folder}/client.crt",
            f"--service-account-signing-key-file={folder}/client.key",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        eventually(self._is_up)
        common = f"--kubeconfig={config}", "--leader-elect=false", "--secure-port=0"
        # The stand-in for the kubelet sends no heartbeats.
        start("kube-controller-manager", *common, "--controllers=*,-node-lifecycle-controller")
        start("kube-scheduler", *common)

    def _is_up(self) -> bool:
        with contextlib.suppress(OSError, ApiError):
            return self.call("GET", "/api/v1/namespaces/default")
        return False

    def call(self, method: str, path: str, body: object = None) -> Any:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        link = http.client.HTTPSConnection("127.0.0.1", PORT, timeout=PATIENCE, context=self._tls)
        with contextlib.closing(link):
            link.request(method, path, None if body is None else json.dumps(body), headers)
            reply = link.getresponse()
            text = reply.read().decode()
        if reply.status >= 300:
            raise ApiError(reply.status, text)
        return json.loads(text)

    def try_helm(self, *words: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return run(HELM, *words, env=self.environment, timeout=5 * PATIENCE, **options)

    def kubectl(self, *words: object, **options: Any) -> str:
        return output_of(PROGRAMS / "kubectl", *words, env=self.environment, **options)
