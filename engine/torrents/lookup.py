"""One Kademlia lookup: asks ever closer nodes, for as long as its owner wants more."""

import bisect
import struct
from collections.abc import Callable, Sequence

import numpy as np

from engine.net.allowance import HOST_BURST
from engine.torrents import directory
from engine.torrents.rpc import Body, OnReply, Rpc
from engine.torrents.traffic import ADMITTED, FORBIDDEN, halves
from engine.wire.replies import MAX_CONTACTS

CLOSEST = 8  # BEP 5: so many nodes hold a torrent's peers
PARALLEL = 2  # queries in flight at first; each that ends without pausing the lookup adds one
MAX_QUERIES = 48
ROUTER_ATTEMPTS = 3
PATIENCE, RECHECK = 60.0, 0.5  # seconds to wait for hosts that must rest
NODES = (b"nodes", b"nodes6")
_CONTACT = struct.Struct(">Q12x6s"), struct.Struct(">Q12x18s")  # 64 bits of an ID tell nodes apart
_FAR = 1 << 64
_NEAREST = np.zeros(directory.MOST * _CONTACT[1].size, np.uint8)


def is_beside(body: Body, target: bytes) -> bool:
    """No honest ID shares its first 56 bits with a hash."""
    return bool(body[b"id"][:7] == target[:7])


class Lookup:
    """`on_reply` hears of every query's fate, and `on_end` of the lookup's. Nothing happens until `resume`."""

    def __init__(
        self,
        rpc: Rpc,
        target: bytes,
        form: bytes,
        on_reply: OnReply,
        on_end: Callable[[], None],
        routers: Sequence[bytes] = (),
        allowance: int = HOST_BURST,
    ) -> None:
        self.rpc, self.form, self.on_reply, self.on_end, self.allowance = rpc, form, on_reply, on_end, allowance
        self.answered: list[int] = []  # distances, in order
        self.ended = False
        self._target, self._routers = int.from_bytes(target[:8]), list(routers) * ROUTER_ATTEMPTS
        self._directory = rpc.traffic.commons.directories[rpc.family]
        self._untried: list[tuple[int, bytes]] = []  # in order of distance
        self._known: set[bytes] = set()
        self._queries = self._in_flight = 0
        self._parallel = PARALLEL
        self._running = self._queued = False
        self._give_up_at = 0.0

    def resume(self) -> None:
        self._running, self._give_up_at = not self.ended, self.rpc.traffic.clock() + PATIENCE
        self._go_on()

    def pause(self) -> None:
        self._running, self._parallel = False, PARALLEL

    def suggest(self, address: bytes, distance: int = 0) -> None:
        if address not in self._known:
            self._known.add(address)
            bisect.insort(self._untried, (distance, address))

    def _learn(self, nodes: object) -> None:
        layout, bound = _CONTACT[self.rpc.family], self._bound()
        if isinstance(nodes, bytes) and not len(nodes) % layout.size:
            for top, address in layout.iter_unpack(nodes[: MAX_CONTACTS * layout.size]):
                if top ^ self._target < bound:
                    self.suggest(address, top ^ self._target)

    def _bound(self) -> int:
        return self.answered[CLOSEST - 1] if len(self.answered) >= CLOSEST else _FAR

    def _go_on(self) -> None:
        if self._running and not self._queued and self._in_flight < self._parallel:
            self._queued = True
            self.rpc.traffic.queue(self._turn)

    def _turn(self) -> bool:
        self._queued = False
        if not self._running:
            return False
        if not self.answered:  # the directory may have grown
            size = directory.nearest(self._directory, _signed(self._target), self.rpc.family, _NEAREST)
            self._learn(_NEAREST[:size].tobytes())
        if address := self._choose():
            self._queries, self._in_flight = self._queries + 1, self._in_flight + 1
            self._give_up_at = self.rpc.traffic.clock() + PATIENCE
            self.rpc.ask(address, self.form, self._hear)
            self._go_on()
        elif not self._in_flight:
            if self._untried and self.rpc.traffic.clock() < self._give_up_at:
                self.rpc.traffic.loop.call_later(RECHECK, self._go_on)
            else:
                self._running, self.ended = False, True
                self.on_end()
        return bool(address)

    def _choose(self) -> bytes | None:
        untried, at = self._untried, 0
        del untried[bisect.bisect_left(untried, (self._bound(),)) if self._queries < MAX_QUERIES else 0 :]
        if self._routers and not (untried or self.answered or self._in_flight):
            untried.append((_FAR - 1, self._routers.pop()))
        while at < min(len(untried), CLOSEST):
            verdict = self.rpc.traffic.admit(untried[at][1], self.allowance)
            if verdict == ADMITTED:
                return untried.pop(at)[1]
            if verdict == FORBIDDEN:
                del untried[at]
            else:
                at += 1
        return None

    def _hear(self, address: bytes, body: Body | None) -> None:
        self._in_flight, self._parallel = self._in_flight - 1, min(self._parallel + self._running, CLOSEST)
        if body and not is_beside(body, self._target.to_bytes(8)):
            bisect.insort(self.answered, (top := int.from_bytes(body[b"id"][:8])) ^ self._target)
            self._learn(body.get(NODES[self.rpc.family]))
            if address in self._known:  # and so no router
                directory.enter_one(self._directory, _signed(top), *halves(address))
        self.on_reply(address, body)
        self._go_on()


def _signed(value: int) -> int:
    return value - (value >> 63 << 64)
