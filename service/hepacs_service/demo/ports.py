"""Ports on this machine, for servers that live only a short while."""

import random
import socket

HOST = "127.0.0.1"
_given_out: set[int] = set()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def free_port() -> int:
    """A port below the ephemeral range, where no outgoing connection can take it before it is bound."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        if port not in _given_out and not is_listening(port):
            _given_out.add(port)
            return port
