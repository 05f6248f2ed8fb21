"""The minimal lower layer protocol: each message between 0x0B and 0x1C 0x0D."""

import socket
import time

START, END = b"\x0b", b"\x1c"


class TooLarge(Exception):
    """`start` is enough of the message to answer it."""

    def __init__(self, start: bytes) -> None:
        self.start = start


def framed(message: bytes) -> bytes:
    return START + message + END + b"\r"


class FrameReader:
    def __init__(self, connection: socket.socket, max_bytes: int) -> None:
        self._connection, self._max_bytes = connection, max_bytes
        self._buffer = bytearray()

    def read(self, idle_seconds: float, message_seconds: float) -> bytes | None:
        """The next message, or None once the other side has closed. Raises TimeoutError or TooLarge."""
        deadline = time.monotonic() + idle_seconds
        while START not in self._buffer:
            self._buffer.clear()
            if not self._receive(deadline):
                return None
        del self._buffer[: self._buffer.index(START) + 1]
        deadline, searched, start = time.monotonic() + message_seconds, 0, None
        while (end := self._buffer.find(END, searched)) < 0:
            if start is not None or len(self._buffer) > self._max_bytes:
                # The rest is read and dropped, so that the sender gets as far as our answer.
                start = start or bytes(self._buffer[:4096])
                self._buffer.clear()
            searched = len(self._buffer)
            if not self._receive(deadline):
                return None
        message = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        if start is not None or end > self._max_bytes:
            raise TooLarge(start or message[:4096])
        # A second start means that the sender gave up a message and began another.
        return message.rpartition(START)[2]

    def _receive(self, deadline: float) -> bool:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        chunk = self._connection.recv(2**16)
        self._buffer += chunk
        return bool(chunk)
