"""Addresses as users write them, and as kernels hold them."""

import ipaddress
import queue
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

HOST_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([^\s:\[\]/]+)):([0-9]{1,5})")
RESOLVE_SECONDS = 5.0
Resolver = Callable[[str], list[str]]


class Endpoint(NamedTuple):
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    @classmethod
    def of(cls, ip: str, port: int) -> Self:
        return cls(ipaddress.ip_address(ip), port)

    @classmethod
    def from_halves(cls, family: int, host: int, low: int, port: int) -> Self:
        if not family:
            return cls(ipaddress.IPv4Address(host), port)
        return cls(ipaddress.IPv6Address(host.to_bytes(8, signed=True) + low.to_bytes(8, signed=True)), port)

    @property
    def family(self) -> int:
        return int(self.ip.version == 6)

    @property
    def halves(self) -> tuple[int, int]:
        """The address as `host` and `low`."""
        if not self.family:
            return int(self.ip), 0
        return int.from_bytes(self.ip.packed[:8], signed=True), int.from_bytes(self.ip.packed[8:], signed=True)

    def __str__(self) -> str:
        return f"[{self.ip}]:{self.port}" if self.family else f"{self.ip}:{self.port}"


def split_host_port(text: str) -> tuple[str, int]:
    match = HOST_PORT.fullmatch(text.strip())
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(text)
    return match[1] or match[2], int(match[3])


def system_resolver(name: str) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(name, None, type=socket.SOCK_DGRAM)]


def resolve(names: Iterable[str], resolver: Resolver) -> dict[str, list[Endpoint]]:
    """Every address of each HOST:PORT; none for a name that fails or takes too long."""
    found: dict[str, list[Endpoint]] = {name: [] for name in names}
    answers: queue.Queue[tuple[str, list[Endpoint]]] = queue.Queue()

    def look_up(name: str) -> None:
        host, port = split_host_port(name)
        try:
            answers.put((name, [Endpoint.of(ip, port) for ip in dict.fromkeys(resolver(host))]))
        except (OSError, ValueError):
            answers.put((name, []))

    for name in found:
        threading.Thread(target=look_up, args=(name,), daemon=True).start()
    deadline = time.monotonic() + RESOLVE_SECONDS
    for _ in range(len(found)):
        try:
            name, endpoints = answers.get(timeout=max(0, deadline - time.monotonic()))
        except queue.Empty:
            break
        found[name] = endpoints
    return found
