"""The traffic rules for one event loop. Every query and dial waits for the rate, then passes the gate."""

import asyncio
import math
import socket
import struct
import time
from collections import deque
from collections.abc import Callable

from engine.net.allowance import HOST_BURST, spend
from engine.net.gate import Gate, permits
from engine.net.pacing import Pacer
from engine.net.udp import DOMAINS
from engine.torrents.backoff import Backoff
from engine.torrents.commons import Commons
from storage.compiled import Array, Longs, Words, kernel

FORBIDDEN, RESTING, ADMITTED = range(3)
LARGEST_BOOKING = 256
_V4, _V6 = struct.Struct(">IH"), struct.Struct(">qqH")
Turn = Callable[[], bool]  # sends one packet at the most, and says whether it did


def halves(address: bytes) -> tuple[int, int, int]:
    """Host, low and port."""
    if len(address) == 6:
        host, port = _V4.unpack(address)
        return host, 0, port
    return _V6.unpack(address)


def family_of(address: bytes) -> int:
    return int(len(address) > 6)


def socket_address(address: bytes) -> tuple[str, int]:
    return socket.inet_ntop(DOMAINS[len(address) > 6], address[:-2]), address[-2] << 8 | address[-1]


def compact(ip: str, port: int) -> bytes:
    return socket.inet_pton(DOMAINS[":" in ip], ip.partition("%")[0]) + port.to_bytes(2)


@kernel
def _admit(
    hosts: Longs,
    lows: Longs,
    index: Words,
    shift: int,
    allowance: Longs,
    host: int,
    low: int,
    port: int,
    now: int,
    limit: int,
) -> int:
    """The gate comes in pieces, which Python hands over several times faster than a tuple."""
    if not permits(Gate(hosts, lows, index, shift), host, low, port):
        return FORBIDDEN
    return ADMITTED if limit and spend(allowance, host, now, limit) else RESTING


class Traffic:
    """`clock` is the crawl's, in seconds."""

    def __init__(self, commons: Commons, gates: list[Gate], counts: Array, clock: Callable[[], float]) -> None:
        self.commons, self.gates, self.counts, self.clock = commons, gates, counts, clock
        self.loop = asyncio.get_running_loop()
        self._pacer = Pacer(commons.timetable, LARGEST_BOOKING)
        self._turns: tuple[deque[Turn], deque[Turn]] = deque(), deque()
        self._pumping = False
        self.backoff = Backoff()

    @property
    def rate(self) -> float:
        return min(float(self.commons.signals["rate"]), self.backoff.limit)

    @property
    def waiting(self) -> int:
        return len(self._turns[0]) + len(self._turns[1])

    def permits(self, address: bytes) -> bool:
        return self.admit(address, 0) != FORBIDDEN

    def admit(self, address: bytes, limit: int = HOST_BURST) -> int:
        """Call it in a turn, just before sending: ADMITTED counts against the host."""
        gate = self.gates[len(address) > 6]
        return _admit(*gate, self.commons.allowance, *halves(address), int(1000 * self.clock()), limit)

    def queue(self, turn: Turn, urgent: bool = False) -> None:
        self._turns[not urgent].append(turn)
        if not self._pumping:
            self._pumping = True
            self.loop.call_soon(self._pump)

    def _pump(self) -> None:
        (urgent, others), rate = self._turns, self.rate
        budget = self._pacer.take(self.clock(), rate, self.waiting) if rate else 0
        while budget and (urgent or others):
            budget -= (urgent or others).popleft()()
        if rate < math.inf:
            self.commons.signals["wanted_at"] = time.monotonic()
        self._pumping = bool(self.waiting)
        if self._pumping:
            delay = self._pacer.due - self.clock() if self._pacer.due < math.inf else 0
            self.loop.call_later(max(delay, 0 if rate else 0.1), self._pump)
