"""The listeners: full DHT nodes that keep their tables fresh, answer within limits, and report the hashes they hear."""

import asyncio
import hashlib
import os
import random
import socket
from collections import Counter
from collections.abc import Callable, Container

from engine.net.allowance import HOST_BURST
from engine.torrents.lookup import Lookup
from engine.torrents.messages import Funnel, Tips
from engine.torrents.node import Node
from engine.torrents.routing import RoutingTable, host_of
from engine.torrents.rpc import Body, Rpc, is_id
from engine.torrents.traffic import ADMITTED, Traffic
from storage import bencoding
from storage.torrents.record import Source
from storage.torrents.sightings import SIGHTING, rows_for

# For all listeners together, so that forged queries cannot turn them on a victim.
REPLIES_A_SECOND, REPLIES_A_SOURCE, SOURCE_SECONDS = 400, 50, 10
MAX_TID = 32
MAX_HEARD = 100_000  # hashes not yet taken
MAX_PINGS = 16  # waiting or in flight, for each listener
ALLOWANCE = HOST_BURST // 2  # upkeep leaves the rest to the sweep and to fetching
UPKEEP_SECONDS, REFRESH_SECONDS = 5.0, 60.0
FEW_CONTACTS = 16


class Ears:
    """What the listeners have in common: their limits, and what they have heard."""

    def __init__(self, traffic: Traffic, own_ids: Container[bytes], blocked: Callable[[bytes], bool]) -> None:
        self.traffic, self.own_ids, self.blocked = traffic, own_ids, blocked
        self._heard: list[tuple[bytes, Source, bytes]] = []
        self._sources: Counter[bytes] = Counter()
        self._period, self._second, self._replies = 0.0, 0.0, 0
        self._disguise = os.urandom(16)  # never stored, so the store cannot tell which peer has which torrent

    def may_answer(self, source: bytes) -> bool:
        now = self.traffic.clock()
        if now >= self._second + 1:
            self._second, self._replies = now, 0
        if now >= self._period + SOURCE_SECONDS:
            self._period, self._sources = now, Counter()
        within = self._replies < REPLIES_A_SECOND and self._sources[host_of(source)] < REPLIES_A_SOURCE
        if allowed := within and self.traffic.permits(source):
            self._replies += 1
            self._sources[host_of(source)] += 1
        self.traffic.counts[Funnel.LISTENER_REPLIES if allowed else Funnel.LISTENER_REFUSALS] += 1
        return allowed

    def hear(self, infohash: bytes, source: Source, address: bytes) -> None:
        self.traffic.counts[Funnel.ANNOUNCES] += source == Source.ANNOUNCED
        if any(infohash) and len(self._heard) < MAX_HEARD:
            self._heard.append((infohash, source, address))

    def take_tips(self) -> Tips | None:
        heard, self._heard = self._heard, []
        sightings = rows_for([infohash for infohash, _, _ in heard], SIGHTING)
        sightings["source"] = [source for _, source, _ in heard]
        witnesses = (hashlib.blake2s(host_of(address), digest_size=7, key=self._disguise) for _, _, address in heard)
        sightings["witness"] = [int.from_bytes(witness.digest()) for witness in witnesses]
        announces = [(infohash, address) for infohash, source, address in heard if source == Source.ANNOUNCED]
        return Tips(sightings.tobytes(), b"", announces) if heard else None


class Listener:
    def __init__(self, ears: Ears, sock: socket.socket, node_id: bytes, tables: dict[int, RoutingTable]) -> None:
        self.ears, self.traffic = ears, ears.traffic
        self.rpc = Rpc(ears.traffic, sock, node_id, self._on_query)
        self.table = tables[self.rpc.family] = RoutingTable(node_id)
        self.node = Node(node_id, self.rpc.family, tables, ears.hear, ears.blocked)
        self._pings: set[bytes] = set()
        self._lookup: Lookup | None = None

    def become(self, node_id: bytes) -> None:
        """Under BEP 42, a new address means a new ID, and so new neighbours."""
        if node_id != self.node.id:
            self.node.id = self.rpc.node_id = node_id
            self.table = self.node.tables[self.rpc.family] = RoutingTable(node_id)

    async def keep_up(self, delay: float) -> None:
        """Look up our own neighbourhood, which is how it learns of us, and then one bucket after another."""
        await asyncio.sleep(delay)
        refresh_at, patience = 0.0, UPKEEP_SECONDS
        while True:
            now, few = self.traffic.clock(), len(self.table.contacts) < FEW_CONTACTS
            if now >= refresh_at and (not self._lookup or self._lookup.ended):
                own = self.table.own_id
                nearest = min(((contact.id ^ own).bit_length() for contact in self.table.contacts.values()), default=1)
                self._refresh(own ^ random.getrandbits(1 if few else random.randint(max(1, nearest - 2), 160)))
                patience = min(2 * patience, REFRESH_SECONDS)
                refresh_at = now + (patience if few else REFRESH_SECONDS)
            if contact := self.table.doubtful(now):
                self._ping(contact.address)
            await asyncio.sleep(UPKEEP_SECONDS)

    def _refresh(self, target: int) -> None:
        form = self.rpc.form("find_node", {"target": (key := target.to_bytes(20))})
        self._lookup = Lookup(self.rpc, key, form, self._on_reply, lambda: None, allowance=ALLOWANCE)
        for contact in self.table.closest(key):
            self._lookup.suggest(contact.address, (contact.id ^ target) >> 96)
        self._lookup.resume()

    def _on_reply(self, address: bytes, body: Body | None) -> None:
        self._pings.discard(address)
        self.table.answered(body[b"id"], address, self.traffic.clock()) if body else self.table.missed(address)

    def _ping(self, address: bytes) -> None:
        def turn() -> bool:
            if admitted := self.traffic.admit(address, ALLOWANCE) == ADMITTED:
                self.rpc.ask(address, self.rpc.form("ping", {}), self._on_reply)
            else:
                self._pings.discard(address)
            return admitted

        if address not in self._pings and len(self._pings) < MAX_PINGS:
            self._pings.add(address)
            self.traffic.queue(turn)

    def _on_query(self, message: Body, source: bytes) -> None:
        arguments = message.get(b"a")
        asker = arguments.get(b"id") if isinstance(arguments, dict) else None
        # Our own crawl must not count us as nodes, nor hear its own lookups.
        if len(message[b"t"]) > MAX_TID or (is_id(asker) and asker in self.ears.own_ids):
            return
        if self.ears.may_answer(source):
            self.rpc.send(source, bencoding.encode(self.node.answer(message, source, self.traffic.clock())))
            # A query may come from a forged address, or from behind a NAT: only an answer earns a place.
            if is_id(asker) and not message.get(b"ro") and self.table.wants(asker, source):
                self._ping(source)
