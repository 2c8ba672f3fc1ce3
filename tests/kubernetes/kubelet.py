"""A stand-in for the kubelets of all hosts, where no real one can run.

It runs each scheduled pod's container with the command, environment, user, volumes, probes and
grace period in its spec, and reports its status. It applies no resource limit or seccomp profile.
"""

import base64
import contextlib
import http.client
import os
import re
import shutil
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from container import Container, Image
from control_plane import ApiError, ControlPlane
from pod_network import PodNetwork

TICK_SECONDS, SYNC_SECONDS = 0.2, 2
Json = dict[str, Any]


def expand(text: str, env: dict[str, str]) -> str:
    """As Kubernetes does in commands: $(NAME), and $$ for $."""
    return re.sub(
        r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text
    )


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Probe:
    def __init__(self, container: Json, kind: str, address: str) -> None:
        self._spec = container.get(f"{kind}Probe")
        self._ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
        self._address = address
        self._due = self._failures = 0
        self._has_passed = not self._spec

    def poll(self) -> bool | None:
        """None until it has passed, or has failed too often."""
        if self._spec and time.monotonic() >= self._due:
            self._due = time.monotonic() + self._spec["periodSeconds"]
            is_good = self._ask(self._spec["httpGet"], self._spec["timeoutSeconds"])
            self._failures = 0 if is_good else self._failures + 1
            self._has_passed |= is_good
        if self._spec and self._failures >= self._spec["failureThreshold"]:
            return False
        return self._has_passed or None

    def _ask(self, get: Json, timeout: float) -> bool:
        link = http.client.HTTPConnection(self._address, self._ports[get["port"]], timeout)
        with contextlib.closing(link), contextlib.suppress(OSError, http.client.HTTPException):
            link.request("GET", get["path"])
            return link.getresponse().status == 200
        return False


class Pod(threading.Thread):
    def __init__(self, kubelet: "Kubelet", pod: Json) -> None:
        about = pod["metadata"]
        super().__init__(name=about["name"], daemon=True)
        self.kubelet, self.pod, self.spec = kubelet, pod, pod["spec"]
        self.namespace = f"/api/v1/namespaces/{about['namespace']}"
        self.folder = kubelet.folder / about["uid"]
        self.log = kubelet.folder / f"{about['namespace']}.{self.name}.log"
        self.address = ""
        self.is_gone = False
        self.restarts = 0
        self.exit_status: int | None = None
        self._user = "{runAsUser}:{runAsGroup}".format(**self.spec["securityContext"])
        self._files: dict[str, dict[str, bytes]] = {}
        self._status: Json = {}

    def run(self) -> None:
        with self.kubelet.noting_faults(), self.kubelet.network.sandbox() as (self.address, entry):
            while self._run_container(entry) and self.spec["restartPolicy"] == "Always":
                self.restarts += 1
                time.sleep(1)
            self._report("Failed" if self.exit_status else "Succeeded", False)
            while not self._grace_if_deleted():
                time.sleep(TICK_SECONDS)
        uid = {"uid": self.pod["metadata"]["uid"]}
        self._call("DELETE", "", {"gracePeriodSeconds": 0, "preconditions": uid})

    def _run_container(self, entry: list[str]) -> bool:
        """False if it has ended because the pod is deleted."""
        (spec,) = self.spec["containers"]
        env = {variable["name"]: self._value_of(variable) for variable in spec["env"]}
        volumes = self._sync_volumes()
        mounts = [
            (volumes[mount["name"]], mount["mountPath"], mount.get("readOnly", False))
            for mount in spec.get("volumeMounts", [])
        ]
        assert spec["image"] == f"paramd:{self.kubelet.image.tag}"
        assert spec["securityContext"]["readOnlyRootFilesystem"]
        with self.log.open("ab") as output:
            self.container = container = Container(
                self.kubelet.image,
                command=[expand(word, env) for word in spec.get("command", [])],
                args=[expand(word, env) for word in spec["args"]],
                env=env,
                mounts=[*mounts, (self.kubelet.network.resolv_conf, "/etc/resolv.conf", True)],
                user=self._user,
                under=entry,
                output=output,
            )
        startup, readiness, liveness = (
            Probe(spec, kind, self.address) for kind in ("startup", "readiness", "liveness")
        )
        has_started, sync_due = None, 0.0
        while container.process.poll() is None and not self._grace_if_deleted():
            has_started = has_started or startup.poll()
            if has_started is False or (has_started and liveness.poll() is False):
                container.stop(self.spec["terminationGracePeriodSeconds"])
            self._report("Running", bool(has_started and readiness.poll()))
            if time.monotonic() > sync_due:
                sync_due = time.monotonic() + SYNC_SECONDS
                with contextlib.suppress(ApiError):  # a release is being uninstalled
                    self._sync_volumes()
            time.sleep(TICK_SECONDS)
        if container.process.poll() is None and not self.is_gone:
            self.kubelet.before_stop(self)
        self._report("Running", False)
        self.exit_status = container.stop(0 if self.is_gone else self._grace_if_deleted())
        return not self._grace_if_deleted()

    def _grace_if_deleted(self) -> int:
        return self.is_gone or self.pod["metadata"].get("deletionGracePeriodSeconds", 0)

    def _value_of(self, variable: Json) -> str:
        match variable.get("valueFrom"):
            case {"fieldRef": {"fieldPath": path}}:
                part, field = path.split(".")
                return self.pod[part][field]
            case {"configMapKeyRef": {"name": name, "key": key}}:
                return self._get(f"configmaps/{name}")["data"][key]
        return variable["value"]

    def _sync_volumes(self) -> dict[str, Path]:
        return {volume["name"]: self._sync(volume) for volume in self.spec.get("volumes", [])}

    def _sync(self, volume: Json) -> Path:
        path = self.folder / volume["name"]
        match volume:
            case {"persistentVolumeClaim": {"claimName": name}}:
                claim = self._get(f"persistentvolumeclaims/{name}")
                path = self.kubelet.folder / claim["spec"]["volumeName"]
                (path / "lost+found").mkdir(0o700, parents=True, exist_ok=True)
            case {"secret": {"secretName": name, "defaultMode": mode}}:
                data = self._get(f"secrets/{name}")["data"]
                self._project(path, {key: base64.b64decode(data[key]) for key in data}, mode)
            case {"configMap": {"name": name, "defaultMode": mode}}:
                data = self._get(f"configmaps/{name}")["data"]
                self._project(path, {key: data[key].encode() for key in data}, mode)
            case _:
                assert "emptyDir" in volume
                path.mkdir(parents=True, exist_ok=True)
        os.chown(path, 0, self.spec["securityContext"]["fsGroup"])
        path.chmod(0o2775)
        return path

    def _project(self, path: Path, files: dict[str, bytes], mode: int) -> None:
        """As a kubelet does it: all files change at once, behind one symbolic link."""
        if self._files.get(path.name) == files:
            return
        self._files[path.name] = files
        old, new = (path / "..data").resolve(), path / f"..{time.monotonic_ns()}"
        new.mkdir(parents=True)
        for name, content in files.items():
            (new / name).write_bytes(content)
            (new / name).chmod(mode)
            os.chown(new / name, 0, self.spec["securityContext"]["fsGroup"])
            if not (path / name).is_symlink():
                (path / name).symlink_to(f"..data/{name}")
        (path / "..next").symlink_to(new.name)
        (path / "..next").replace(path / "..data")
        if old.name != "..data":
            shutil.rmtree(old)

    def _report(self, phase: str, is_ready: bool) -> None:
        status = {"phase": phase, "podIP": self.address, "is_ready": is_ready}
        if status == self._status:
            return
        self._status = dict(status)
        ready = {
            "type": "Ready",
            "status": str(status.pop("is_ready")),
            "lastTransitionTime": now(),
        }
        status |= {"podIPs": [{"ip": self.address}], "conditions": [ready]}
        about = {"uid": self.pod["metadata"]["uid"]}
        self._call("PATCH", "/status", {"metadata": about, "status": status})

    def _get(self, path: str) -> Json:
        return self.kubelet.api.call("GET", f"{self.namespace}/{path}")

    def _call(self, method: str, suffix: str, body: Json) -> None:
        try:
            self.kubelet.api.call(method, f"{self.namespace}/pods/{self.name}{suffix}", body)
        except ApiError as error:
            if error.status not in (404, 409, 422):  # it is gone, or has been replaced
                raise


class Kubelet:
    """The hosts and the volumes of a cluster. Stop it with `close`."""

    def __init__(self, api: ControlPlane, network: PodNetwork, image: Image, folder: Path) -> None:
        self.api, self.network, self.image, self.folder = api, network, image, folder
        self.pods: dict[str, Pod] = {}  # all that there have been, by uid
        self.faults: list[str] = []  # its own
        self.before_stop: Callable[[Pod], None] = lambda pod: None
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def add_host(self, name: str) -> None:
        room = {"cpu": "64", "memory": "256Gi", "pods": "100"}
        about = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        self.api.call("POST", "/api/v1/nodes", {"metadata": about, "status": {"capacity": room}})

    def add_volume(self, name: str) -> None:
        modes = ["ReadWriteOnce", "ReadWriteMany"]
        spec = {"capacity": {"storage": "1Ti"}, "accessModes": modes, "hostPath": {"path": "/x"}}
        self.api.call(
            "POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": spec}
        )

    def latest(self, name: str) -> Pod:
        return [pod for pod in list(self.pods.values()) if pod.name == name][-1]

    @contextlib.contextmanager
    def noting_faults(self):
        try:
            yield
        except Exception:
            self.faults.append(traceback.format_exc())
            traceback.print_exc()

    def _run(self) -> None:
        while not self._is_closing.wait(TICK_SECONDS):
            with self.noting_faults():
                self.network.follow_endpoints()
                self._follow_pods()

    def _follow_pods(self) -> None:
        listed = self.api.call("GET", "/api/v1/pods?fieldSelector=spec.nodeName!=")["items"]
        pods = {pod["metadata"]["uid"]: pod for pod in listed}
        for uid, pod in self.pods.items():
            pod.pod = pods.get(uid, pod.pod)
            pod.is_gone |= uid not in pods
        for uid in pods.keys() - self.pods.keys():
            self.pods[uid] = Pod(self, pods[uid])
            self.pods[uid].start()

    def close(self) -> None:
        self._is_closing.set()
        self._thread.join()
        for pod in self.pods.values():
            pod.is_gone = True
        for pod in self.pods.values():
            pod.join()
