"""A TCP relay that can lose a server's replies, or hold up what is sent to it."""

import contextlib
import socket
import threading
from collections.abc import Callable


class Relay(contextlib.ExitStack):
    """Passes TCP connections from `address` on to `target`."""

    def __init__(self, target: str) -> None:
        super().__init__()
        host, port = target.split(":")
        self._target = host, int(port)
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.address = "{}:{}".format(*self._listener.getsockname())
        self._has_ended = threading.Event()
        self.callback(self._has_ended.set)
        self._clients: list[socket.socket] = []
        self._muted: list[socket.socket] = []
        # It sees what a client's connection sends, and may block. If False, that is the last.
        self.on_request: Callable[[socket.socket, bytes], bool] = lambda client, data: True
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
        with contextlib.suppress(OSError), client, socket.create_connection(self._target) as server:
            requests = threading.Thread(target=self._forward, args=(client, server), daemon=True)
            requests.start()
            with contextlib.suppress(OSError):
                while data := server.recv(1 << 16):
                    if client not in self._muted:
                        client.sendall(data)
                client.shutdown(socket.SHUT_RDWR)
            requests.join()

    def _forward(self, client: socket.socket, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 16):
                goes_on = self.on_request(client, data)
                server.sendall(data)
                if not goes_on:
                    self._has_ended.wait()
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)
