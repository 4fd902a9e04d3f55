"""The simulated network as a whole: the link, loss and delay, and the score. Does no I/O."""

import dataclasses
import math
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Annotated, Any, NamedTuple

import numpy as np

from engine.memory import private
from engine.net.addresses import Endpoint
from engine.sim.answers import (
    FIND_NODE,
    GET_PEERS,
    MAX_TID,
    OBJECTOR,
    QUERY,
    ROUTER,
    SAMPLE,
    client_of,
    put_id,
    reply_port,
    write_answer,
)
from engine.sim.library import Stock, make_stock
from engine.sim.population import (
    FIRST_HOST,
    HONEST,
    ID_BITS,
    PORTS,
    ROUTER_HOST,
    SILENT,
    Population,
    address_of,
    addresses,
    host_numbered,
    node_at,
    populate,
    trait,
)
from engine.sim.scenario import Scenario
from engine.wire.krpc import FIELDS, METHOD, TARGET, TID, parse, span
from engine.wire.packets import Packets
from storage.compiled import Array, Bytes, Longs, Words, inline, kernel
from storage.machine import load64, roll, shift_right, swap

WHEEL_MS = 8192
MAX_WAITING = 1 << 22  # queries on their way; more are lost
NAT_SECONDS = 30
BAN_QUERIES, BAN_SECONDS = 50, 10  # as libtorrent does
_G, _S = b"gs"


class Score(IntEnum):
    QUERIES = 0
    ANSWERED = auto()  # honest nodes that have replied
    MALFORMED = auto()
    TO_ROUTER = auto()
    TO_NOBODY = auto()
    SAMPLE_QUERIES = auto()
    BANS = auto()
    LOST_ON_LINK = auto()
    NAT_PEAK = auto()
    NAT_REFUSED = auto()


LINK = np.dtype(
    [
        *((name, "f8") for name in ("loss", "rtt_ms", "rate", "load")),
        *((name, "i8") for name in ("down", "tick", "loaded", "free", "cells", "nat_entries", "nat_used", "second")),
    ]
)
VISIT = np.dtype([("nat_second", "i4"), ("period", "u2"), ("queries", "u1"), ("answered", "u1")])


class World(NamedTuple):
    people: Population
    stock: Stock
    link: Annotated[Array, LINK]
    visits: Annotated[Array, VISIT]
    waiting: Annotated[Array, QUERY]  # linked lists; cell 0 ends them
    wheel: Words  # a list for each millisecond and port
    nat: Longs  # entries last used in each of the past seconds
    ports: Longs
    score: Longs
    spans: Longs
    dice: Longs


@inline
def _unit(bits: int) -> float:
    return ((bits & 0xFFFFFF) + 0.5) / 0x1000000


@inline
def _through_nat(world: World, node: int, second: int) -> bool:
    link = world.link[0]
    while link.second < second:
        link.second += 1
        link.nat_used -= world.nat[link.second % len(world.nat)]
        world.nat[link.second % len(world.nat)] = 0
    last = world.visits[node].nat_second if node >= 0 else 0
    if last and second - last < len(world.nat):
        world.nat[last % len(world.nat)] -= 1
    elif link.nat_used < link.nat_entries:
        link.nat_used += 1
    else:
        world.score[Score.NAT_REFUSED.value] += 1
        return False
    world.nat[second % len(world.nat)] += 1
    world.score[Score.NAT_PEAK.value] = max(world.score[Score.NAT_PEAK.value], link.nat_used)
    if node >= 0:
        world.visits[node].nat_second = second
    return True


@inline
def _through_link(world: World, node: int, now: int) -> bool:
    link = world.link[0]
    memory = max(0.2, 40 / link.rate) if link.rate else 1.0  # seconds over which the load is averaged
    link.load = link.load * math.exp((link.loaded - now) / 1000 / memory) + 1 / memory if link.rate else 0.0
    link.loaded = now
    if link.down or _unit(roll(world.dice)) * link.load > link.rate:
        world.score[Score.LOST_ON_LINK.value] += 1
        return False
    return not link.nat_entries or _through_nat(world, node, 1 + now // 1000)


@inline
def _listens(world: World, node: int, now: int) -> bool:
    visit, period = world.visits[node], now // (1000 * BAN_SECONDS) & 0xFFFF
    if visit.queries < BAN_QUERIES:
        visit.queries, visit.period = visit.queries + 1 if visit.period == period else 1, period
        world.score[Score.BANS.value] += visit.queries == BAN_QUERIES
    return bool(world.people.kinds[node] != SILENT and visit.queries < BAN_QUERIES)


@inline
def _hold(world: World, envelope: Any, data: Array, node: int, method: int, port: int, now: int) -> None:
    """Keep a query until its round trip is over: log-normal by node, with some jitter."""
    link, fixed = world.link[0], trait(world.people, node, 5)
    normal = math.sqrt(-2 * math.log(_unit(fixed))) * math.cos(2 * math.pi * _unit(fixed >> 24))
    delay = link.rtt_ms * math.exp(0.75 * normal) * (0.9 + 0.2 * _unit(roll(world.dice)))
    if link.free:
        cell, link.free = link.free, world.waiting[link.free].next
    elif link.cells + 1 < len(world.waiting):
        cell = link.cells = link.cells + 1
    else:
        return
    query, (at, size) = world.waiting[cell], span(world.spans, TID)
    query.host, query.low, query.port, query.node, query.tid_size = (
        envelope.host,
        envelope.low,
        envelope.port,
        node,
        size,
    )
    query.method = method
    for i in range(size):
        query.tid[i] = data[at + i]
    query.target = shift_right(swap(load64(data, span(world.spans, TARGET)[0])), 64 - ID_BITS)
    due = min(now + 1 + int(delay), link.tick + WHEEL_MS - 1)
    slot = due % WHEEL_MS * PORTS + reply_port(world.people, node, port)
    query.next, world.wheel[slot] = world.wheel[slot], cell


@kernel
def accept(world: World, packets: Packets, count: int, port: int, now: int) -> None:
    """Take queries that reached the port with this index, at a time in milliseconds."""
    people, score, spans = world.people, world.score, world.spans
    for i in range(count):
        envelope = packets.envelopes[i]
        data = packets.data[i * packets.slot : i * packets.slot + min(envelope.size, packets.slot)]
        score[Score.QUERIES.value] += 1
        valid = parse(data, spans) and span(spans, TARGET)[1] == 20 and span(spans, METHOD)[1] > 0
        if not valid or not 0 < span(spans, TID)[1] <= MAX_TID:
            score[Score.MALFORMED.value] += 1
            continue
        to_router = envelope.own_host == FIRST_HOST[people.family] + ROUTER_HOST and port == 0
        node = ROUTER if to_router else node_at(people, envelope.own_host, port) if port >= 0 else -1
        score[Score.TO_ROUTER.value] += to_router
        score[Score.TO_NOBODY.value] += node == -1
        heard = _through_link(world, node, now) and (to_router or (node >= 0 and _listens(world, node, now)))
        initial = data[span(spans, METHOD)[0]]
        method = SAMPLE if initial == _S else GET_PEERS if initial == _G else FIND_NODE
        score[Score.SAMPLE_QUERIES.value] += method == SAMPLE
        heard = heard and not (method == SAMPLE and client_of(people, node) > OBJECTOR)
        if heard and _unit(roll(world.dice)) >= world.link[0].loss:
            _hold(world, envelope, data, node, method, port, now)


@kernel
def emit(world: World, packets: Packets, port: int, now: int) -> int:
    """Write replies that are due from one port; a full batch means that there may be more."""
    link, people, count = world.link[0], world.people, 0
    for tick in range(link.tick, now + 1):
        slot = tick % WHEEL_MS * PORTS + port
        while world.wheel[slot]:
            cell = world.wheel[slot]
            if count == len(packets.envelopes):
                return count
            query, envelope = world.waiting[cell], packets.envelopes[count]
            envelope.size = write_answer(
                people, world.stock, query, world.ports, world.dice, packets.data[count * packets.slot :]
            )
            envelope.host, envelope.low, envelope.port = query.host, query.low, query.port
            if query.node == ROUTER:
                envelope.own_host, envelope.own_low = host_numbered(people, -1)
            else:
                envelope.own_host, envelope.own_low, _ = address_of(people, query.node)
                if people.kinds[query.node] == HONEST and not world.visits[query.node].answered:
                    world.visits[query.node].answered = 1
                    world.score[Score.ANSWERED.value] += 1
            world.wheel[slot], query.next, link.free = query.next, link.free, cell
            count += 1
    if port == PORTS - 1:
        link.tick = now
    return count


@kernel
def _describe(people: Population, ids: Bytes, router: Longs) -> None:
    for node in range(len(ids) // 20):
        put_id(ids, 20 * node, people.ids[node])
    router[0], router[1] = host_numbered(people, -1)


class Network:
    """Call `emit` for each port in turn, until it gives less than a full batch."""

    def __init__(
        self, scenario: Scenario, first_port: int, hashes: Sequence[bytes] = (), peer_ports: Sequence[int] = ()
    ) -> None:
        people, link = populate(scenario), np.zeros(1, LINK)
        link["loss"], link["rtt_ms"], link["rate"] = scenario.loss, scenario.rtt_ms, scenario.link_rate
        link["nat_entries"] = scenario.nat_entries
        self.scenario, self.link = scenario, link[0]
        self.live = int((people.kinds == HONEST).sum())
        self.world = World(
            people,
            make_stock(people.ids, hashes, peer_ports),
            link,
            private(scenario.nodes, VISIT, dense=True),
            private(MAX_WAITING, QUERY),
            np.zeros(WHEEL_MS * PORTS, np.uint32),
            np.zeros(NAT_SECONDS + 1, np.int64),
            np.arange(first_port, first_port + PORTS),
            np.zeros(len(Score), np.int64),
            np.zeros(2 * FIELDS, np.int64),
            np.array([scenario.seed]),
        )

    def move_to(self, epoch: int) -> None:
        """The same network at another time. The score starts again."""
        kinds = self.world.people.kinds
        kinds[:] = populate(dataclasses.replace(self.scenario, epoch=epoch)).kinds
        self.live, self.world.visits[:], self.world.score[:] = int((kinds == HONEST).sum()), 0, 0

    @property
    def router(self) -> Endpoint:
        halves = np.zeros(2, np.int64)
        _describe(self.world.people, np.empty(0, np.uint8), halves)
        host, low = halves.tolist()
        return Endpoint.from_halves(self.scenario.family, host, low, int(self.world.ports[0]))

    def score(self) -> dict[str, int]:
        return {"live": self.live} | {item.name.lower(): int(self.world.score[item]) for item in Score}

    def truth(self) -> dict[str, Array]:
        """Every node, as columns."""
        people, count = self.world.people, self.scenario.nodes
        ids, ports = np.empty(20 * count, np.uint8), np.empty(count, np.uint16)
        hosts, lows = np.empty((2, count), np.int64)
        _describe(people, ids, np.zeros(2, np.int64))
        addresses(people, hosts, lows, ports)
        columns: dict[str, Array] = {
            "id": ids.reshape(count, 20),
            "host": hosts,
            "low": lows,
            "port": self.world.ports[ports],
        }
        return columns | {"kind": people.kinds, "answered": self.world.visits["answered"] > 0}
