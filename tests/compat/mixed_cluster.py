"""A cluster whose shards may be of different builds."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import paramd
from daemons import Daemon, free_address
from waiting import PATIENCE


class MixedCluster(contextlib.ExitStack):
    """Its shards share a data directory. They listen on `ports`, and are known by `addresses`."""

    def __init__(self, data_dir: Path, shards: int) -> None:
        super().__init__()
        data_dir.mkdir(exist_ok=True)
        self.data_dir = data_dir
        self.ports = [free_address() for _ in range(shards)]
        self.addresses = list(self.ports)
        self._daemons: dict[int, Daemon] = {}

    def start(self, program: Path, *flags: object, shards: Sequence[int] | None = None) -> None:
        for shard in range(len(self.ports)) if shards is None else shards:
            place = [
                f"--cluster={','.join(self.addresses)}",
                f"--shard={shard}",
                f"--listen={self.ports[shard]}",
                f"--data-dir={self.data_dir}",
                "--threads=2",
            ]
            daemon = self.enter_context(Daemon(*place, *flags, program=program))
            self._daemons[shard] = daemon
            daemon.wait_until_listening()
            # A shard that cannot read its newest state falls back on an older one, and logs that.
            assert not any("CANNOT BE USED" in line for line in daemon.log)

    def stop(self, shard: int) -> None:
        self._daemons[shard].stop()

    def upgrade(self, shard: int, program: Path) -> None:
        self.stop(shard)
        self.start(program, shards=[shard])

    def connect(self, **options: Any) -> paramd.Client:
        """With today's package and library."""
        return paramd.connect(self.addresses[0], PATIENCE, **options)
