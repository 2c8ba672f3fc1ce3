"""A TCP relay that can lose a shard's replies."""

import contextlib
import socket
import threading


class Relay(contextlib.ExitStack):
    """Passes TCP connections from `address` on to `target`."""

    def __init__(self, target: str) -> None:
        super().__init__()
        host, port = target.split(":")
        self._target = host, int(port)
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.address = "{}:{}".format(*self._listener.getsockname())
        self._clients: list[socket.socket] = []
        self._muted: list[socket.socket] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies(self) -> None:
        """On the connections that are open now."""
        self._muted = list(self._clients)

    def cut(self) -> None:
        """The connections that lose their replies."""
        for client in self._muted:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as shard:
            threading.Thread(target=self._copy, args=(client, shard), daemon=True).start()
            self._copy(shard, client)

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if sink not in self._muted:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
