"""The streams of `-mjpeg_port` and `-json_port`, in the AlexeyAB fork's formats.

Each client has a thread and a short queue. A slow one loses its oldest items, and delays nobody.
"""

import argparse
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple, Self

from pydarknet.errors import DarknetError, log

LOOPBACK = "127.0.0.1"
MOST_CLIENTS = 64
CLOSING_SECONDS = 1.0  # for all clients to take what is left
STALL_SECONDS = 60.0  # a client that takes nothing for so long is dropped
ADDRESS_HELP = "to this machine; 0.0.0.0:PORT serves every network, with no password"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address(text: str) -> Address | None:
    """PORT or HOST:PORT. As in C, 0 and -1 stand for no server."""
    host, _, port = text.rpartition(":")
    if port in ("0", "-1"):
        return None
    if not port.isdecimal() or not 0 < int(port) < 2**16:
        raise argparse.ArgumentTypeError(f"expected a port such as 8090, or ADDRESS:PORT, got {text}")
    return Address(host.strip("[]") or LOOPBACK, int(port))


class Stream:
    """Use it in a `with` block. As in the fork, a client need not send a request."""

    content_type: str
    opening, separator, closing = b"", b"", b""
    backlog: int  # items that may wait for a client
    repeats = False  # the latest item goes to a new client, and again after each idle second

    def __init__(self, where: Address) -> None:
        family = socket.AF_INET6 if ":" in where.host else socket.AF_INET
        try:
            self._listener = socket.create_server(where, family=family)
        except OSError as error:
            raise DarknetError(f"cannot serve on {where}: {error.strerror}; name another port") from None
        self._listener.settimeout(0.2)
        self._changed = threading.Condition()
        self._queues: dict[socket.socket, deque[Any]] = {}
        self._latest: list[Any] = []
        self.is_open = True
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        log.info("Serving %s at http://%s/", self.content_type.partition(";")[0], where)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self.is_open = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._queues, CLOSING_SECONDS)
            for client in self._queues:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()

    def show(self, item: Any) -> None:
        with self._changed:
            self._latest = [item] if self.repeats else []
            for queue in self._queues.values():
                queue.append(item)
            self._changed.notify_all()

    def encode(self, item: Any) -> bytes:
        """This runs in the client's thread, so it costs nothing while no one watches."""
        raise NotImplementedError

    def _accept(self) -> None:
        while self.is_open:
            try:
                client, _ = self._listener.accept()
            except OSError:  # the timeout, or no descriptor is free
                time.sleep(0.01)
                continue
            with self._changed:
                if len(self._queues) >= MOST_CLIENTS:
                    client.close()
                    continue
                self._queues[client] = deque(self._latest, self.backlog)
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        header = f"HTTP/1.0 200 OK\r\nCache-Control: no-cache\r\nContent-Type: {self.content_type}\r\n\r\n"
        with client, suppress(OSError):
            try:
                client.settimeout(STALL_SECONDS)
                client.sendall(header.encode() + self.opening)
                separator = b""
                while (item := self._next(self._queues[client])) is not None:
                    client.sendall(separator + self.encode(item))
                    separator = self.separator
                client.sendall(self.closing)
                client.shutdown(socket.SHUT_WR)
                client.settimeout(0)
                client.recv(2**16)  # closing with the request unread would reset the connection
            finally:
                with self._changed:
                    del self._queues[client]
                    self._changed.notify_all()

    def _next(self, queue: deque[Any]) -> Any:
        """None at the end."""
        with self._changed:
            while self.is_open and not queue:
                if not self._changed.wait(1):
                    queue.extend(self._latest)
            return queue.popleft() if queue else None


class JsonStream(Stream):
    """One array, which grows by the text of each item."""

    content_type = "application/json"
    opening, separator, closing = b"[\n", b", \n", b"\n]"
    backlog = 1000

    def encode(self, item: str) -> bytes:
        return item.encode()


class MjpegStream(Stream):
    """RGB pictures, each of which replaces the one before. A browser shows one once the next begins."""

    content_type = "multipart/x-mixed-replace; boundary=mjpegstream"
    backlog, repeats = 1, True

    def encode(self, item: Any) -> bytes:
        import cv2

        bgr = cv2.cvtColor(item, cv2.COLOR_RGB2BGR)
        jpeg = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
        part = b"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
        return part % (len(jpeg), jpeg)
