"""Runs a process from the built image as a container runtime would, under bubblewrap."""

import contextlib
import json
import os
import signal
import subprocess
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from daemons import SOURCE, output_of, require

ARCHIVE = SOURCE / "build/image/paramd.tar"
CHART = SOURCE / "packaging/helm/paramd"
HELM = SOURCE / "build/helm/bin/helm"
IS_ROOT = os.geteuid() == 0


class Image:
    """The archive, unpacked in a directory that the image's user can reach."""

    def __init__(self, folder: Path) -> None:
        require("umoci")
        require("bwrap")
        folder.chmod(0o755)
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(folder / "layout")

        def blob(reference: Mapping[str, str]) -> dict:
            path = folder / "layout/blobs" / reference["digest"].replace(":", "/")
            return json.loads(path.read_text())

        (entry,) = json.loads((folder / "layout/index.json").read_text())["manifests"]
        self.tag = entry["annotations"]["org.opencontainers.image.ref.name"]
        self.config = blob(blob(entry)["config"])["config"]
        self.root = folder / "root"
        name = f"{folder}/layout:{self.tag}"
        output_of("umoci", "raw", "unpack", "--rootless", "--image", name, self.root)


class Container:
    """One process, with its own process ids, on the image's read-only root."""

    def __init__(
        self,
        image: Image,
        *,
        command: Sequence[str] | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        mounts: Sequence[tuple[Path, str, bool]] = (),  # from, to, and whether it is read-only
        user: str | None = None,
        under: Sequence[str] = (),
        output: IO[bytes],
    ) -> None:
        uid, gid = (user or image.config["User"]).split(":")
        words = [*under]
        if IS_ROOT:  # else it only seems to be that user
            words += ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
        words += ["bwrap", "--unshare-user", "--uid", uid, "--gid", gid, "--unshare-pid"]
        words += ["--as-pid-1", "--die-with-parent", "--ro-bind", str(image.root), "/"]
        words += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/", "--clearenv"]
        for source, target, is_read_only in mounts:
            if source.is_dir():
                (image.root / target.lstrip("/")).mkdir(parents=True, exist_ok=True)
            words += ["--ro-bind" if is_read_only else "--bind", str(source), target]
        own = dict(entry.split("=", 1) for entry in image.config["Env"])
        for name, value in {**own, **(env or {})}.items():
            words += ["--setenv", name, value]
        reading, writing = os.pipe()
        words += ["--info-fd", str(writing), *(command or image.config["Entrypoint"]), *args]
        self.process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=[writing]
        )
        os.close(writing)
        with open(reading) as info:
            self._init = os.pidfd_open(json.load(info)["child-pid"])

    def stop(self, grace_seconds: float) -> int:
        """Gives its exit status, which is not 0 if it had to be killed."""
        if grace_seconds:
            self._signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_seconds)
        self._signal(signal.SIGKILL)
        return self.process.wait()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._init, number)
