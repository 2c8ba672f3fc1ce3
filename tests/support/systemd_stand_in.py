"""What systemd is to a daemon: a socket for its notices."""

import queue
import socket
import threading
from pathlib import Path
from typing import Self

from waiting import PATIENCE


class Manager:
    """Use it in a `with`, and give the daemon its `environment`."""

    def __init__(self, folder: Path) -> None:
        self.environment = {"NOTIFY_SOCKET": str(folder / "notify")}
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(self.environment["NOTIFY_SOCKET"])
        self._notices: queue.Queue[bytes] = queue.Queue()
        # A socket that is not read soon blocks its sender.
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        while notice := self._socket.recv(4096):
            self._notices.put(notice)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.shutdown(socket.SHUT_RD)
        self._reader.join()
        self._socket.close()

    def receive(self, seconds: float = PATIENCE) -> list[str]:
        """The lines of the next notice."""
        try:
            return self._notices.get(timeout=seconds).decode().split("\n")
        except queue.Empty:
            raise TimeoutError from None
