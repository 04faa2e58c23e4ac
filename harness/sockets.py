"""Requests that no client library would send: they stop short, or break the protocol."""

import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _SETTINGS, _GOAWAY, _WINDOW_UPDATE = 0, 1, 4, 7, 8
_END_STREAM, _END_HEADERS, _ACK, _INITIAL_WINDOW = 1, 4, 1, 4
_FIRST_WINDOW, _LARGEST_FRAME = 65_535, 16_384


def connect(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=30)


@contextmanager
def idle_connections(address: str, count: int) -> Iterator[list[socket.socket]]:
    with ExitStack() as stack:
        yield [stack.enter_context(connect(address)) for _ in range(count)]


def is_closed(connection: socket.socket) -> bool:
    """Drops whatever the server has sent."""
    connection.setblocking(False)
    try:
        while connection.recv(1 << 16):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


def post(
    address: str, body: bytes, route: str = "/v1/completions", **headers: object
) -> socket.socket:
    """Sends the body as it is, whatever the headers say of it."""
    lines = (f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    head = f"POST {route} HTTP/1.1\r\nhost: x\r\n{''.join(lines)}\r\n"
    connection = connect(address)
    with suppress(ConnectionError):
        connection.sendall(head.encode())
        connection.sendall(body)
    return connection


class GrpcCall:
    """One call on a connection of its own, a frame at a time."""

    def __init__(self, address: str, path: str, **metadata: str) -> None:
        self.socket = connect(address)
        self.trailers = b""
        """Still in HPACK, in which gRPC writes a status's message as it is."""
        self._frames = self.socket.makefile("rb")
        self._sent = 0
        self._initial_window = _FIRST_WINDOW
        self._granted = {0: _FIRST_WINDOW, 1: 0}
        pseudo = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "x"}
        headers = pseudo | {"content-type": "application/grpc", "te": "trailers"} | metadata
        block = b"".join(b"\0" + _string(name) + _string(value) for name, value in headers.items())
        self.socket.sendall(_PREFACE)
        self._send(_SETTINGS, 0, 0, b"")
        self._send(_HEADERS, _END_HEADERS, 1, block)

    def send(self, message: bytes) -> None:
        """Finishes the handshake, and sends a whole, small request. It answers no pings."""
        while self._read() != _SETTINGS:
            pass
        self._send(_DATA, _END_STREAM, 1, struct.pack(">BI", 0, len(message)) + message)

    def upload(self, claimed: int, sent: int) -> int:
        """Starts a message of zeros. Returns how much went out before the server ended the call."""
        head, end = struct.pack(">BI", 0, claimed), self._sent + 5 + sent
        with suppress(ConnectionError):
            while self._sent < end and not self.trailers:
                window = min(self._granted[0], self._granted[1] + self._initial_window) - self._sent
                if (size := min(window, _LARGEST_FRAME, end - self._sent)) < max(1, len(head)):
                    self._read()
                else:
                    self._send(_DATA, 0, 1, head.ljust(size, b"\0"))
                    head, self._sent = b"", self._sent + size
        return self._sent

    def wait_for_trailers(self) -> bytes:
        while not self.trailers:
            self._read()
        return self.trailers

    def wait_for_goaway(self) -> None:
        while self._read() != _GOAWAY:
            pass

    def close(self) -> None:
        self._frames.close()
        self.socket.close()

    def _send(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        head = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream)
        self.socket.sendall(head + payload)

    def _read(self) -> int:
        if len(head := self._frames.read(9)) < 9:
            raise ConnectionResetError
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        payload = self._frames.read(int.from_bytes(head[:3]))
        if kind == _SETTINGS and not flags & _ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._initial_window = settings.get(_INITIAL_WINDOW, self._initial_window)
            self._send(_SETTINGS, _ACK, 0, b"")
        elif kind == _WINDOW_UPDATE:
            self._granted[stream] += int.from_bytes(payload)
        elif kind == _HEADERS and flags & _END_STREAM:
            self.trailers = payload
        return int(kind)


def _string(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()
