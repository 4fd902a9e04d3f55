"""What each kind of simulated node replies."""

from typing import Any

import numpy as np

from engine.sim.library import TORRENT_BITS, Stock
from engine.sim.population import (
    BROKEN,
    BUCKET,
    HONEST,
    HOSTS,
    ID_BITS,
    POLLUTER,
    PORTS,
    Population,
    address_of,
    closest,
    host_numbered,
    hosts_in_use,
    trait,
)
from engine.wire.packets import address_size, write_address, write_port
from storage.compiled import Array, inline, wide
from storage.machine import below, mix, roll, store32, store64, swap
from storage.rows import V4

ROUTER = -2
MAX_TID = 16
QUERY = np.dtype(
    [
        *((name, "i8") for name in ("host", "low", "target")),
        *((name, "i4") for name in ("port", "node", "next", "tid_size", "method")),
        ("tid", "u1", MAX_TID),
    ]
)
BESIDE_TARGET, DEAD_ADDRESSES, REAL_ADDRESSES, OWN_PORTS, RESERVED_ADDRESSES = range(5)  # polluters' habits
CLIENTS = np.frombuffer(b"LT\2\0LT\2\0LT\1\2UT\xb7\x10UT\xae\x45lt\x0d\x80A2\0\3\0\0\0\0", "<u4")
FIND_NODE, GET_PEERS, SAMPLE = range(3)
SAMPLERS, OBJECTOR = 3, 5  # the first clients give samples; this one sends an error, and those after it nothing
PEER_HOSTS = 0x7FFF0000
_RESERVED = (0x0A000001, 0xC0A80101, 0x64400001, 0xA9FE0101, 0xE0000001, 0)


def _text(literal: bytes) -> Array:
    return np.frombuffer(literal, np.uint8)


_ERROR, _IP, _ID, _NODES = map(_text, (b"1:eli202e12:Server Errore", b"2:ip", b"1:rd2:id20:", b"5:nodes"))
_NODES6, _TID, _VERSION, _KIND = map(_text, (b"6:nodes6", b"1:t", b"1:v4:", b"1:y1:"))
_INTERVAL, _SAMPLES, _VALUES = map(_text, (b"8:intervali21600e", b"7:samples", b"5:token1:x6:valuesl"))
_D, _E, _R = b"der"


@inline
def _put(out: Array, at: int, text: Array) -> int:
    for i in range(len(text)):
        out[at + i] = text[i]
    return at + len(text)


@inline
def _put_length(out: Array, at: int, size: int) -> int:
    for power in (100, 10, 1):
        if size >= power or power == 1:
            out[at], at = 48 + size // power % 10, at + 1
    out[at] = 58
    return at + 1


@inline
def put_id(out: Array, at: int, key: int) -> int:
    store64(out, at, swap(key << 64 - ID_BITS))
    store64(out, at + 8, mix(key))
    store32(out, at + 16, mix(key + 1))
    return at + 20


@inline
def _put_address(out: Array, at: int, family: int, host: int, low: int, port: int) -> int:
    write_address(out, at, family, host, low)
    write_port(out, at + address_size(family), port)
    return at + address_size(family) + 2


@inline
def _put_invented(people: Population, query: Any, ports: Array, dice: Array, out: Array, at: int) -> int:
    habit, draw = trait(people, query.node, 1) % 5, roll(dice)
    spread = (1 << (30 if habit == BESIDE_TARGET else ID_BITS)) - 1
    at = put_id(out, at, query.target ^ roll(dice) & spread)
    host, low, which = address_of(people, query.node if habit == OWN_PORTS else below(draw, len(people.ids)))
    port = ports[which]
    if habit == OWN_PORTS:
        port = 40000 + below(draw, 20000)
    elif habit == RESERVED_ADDRESSES:
        host, port = (_RESERVED[draw & 3], port) if draw & 4 else (host, 0)
    elif habit != REAL_ADDRESSES:
        host, low = host_numbered(people, hosts_in_use(people) + below(draw, HOSTS - hosts_in_use(people)))
    return _put_address(out, at, people.family, host, low, port)


@inline
def client_of(people: Population, node: int) -> int:
    return trait(people, node, 2) % len(CLIENTS)


@inline
def _first_holding(stock: Stock, node: int) -> int:
    first, last = 0, len(stock.holdings)
    while first < last:
        middle = (first + last) >> 1
        first, last = (middle + 1, last) if stock.holdings[middle] >> TORRENT_BITS < node else (first, middle)
    return first


@inline
def _put_torrents(people: Population, stock: Stock, query: Any, sampling: bool, out: Array, at: int) -> int:
    """Samples, or a torrent's peers: one to six, of which the first mostly serves and the others mostly do not."""
    first = _first_holding(stock, wide(query.node))
    count = min(_first_holding(stock, query.node + 1) - first, 20)
    at = _put_length(out, _put(out, at, _SAMPLES), 20 * count) if sampling else at
    for holding in stock.holdings[first : first + count]:
        torrent = holding & (1 << TORRENT_BITS) - 1
        if sampling:
            at = _put(out, at, stock.hashes[20 * torrent : 20 * torrent + 20])
        elif query.method == GET_PEERS and stock.keys[torrent] == query.target:
            at = _put(out, at, _VALUES)
            for peer in range(1 + trait(people, torrent, 6) % 6):
                draw = trait(people, torrent, 7 + peer)
                port = stock.peer_ports[0 if peer == 0 and draw % 8 else draw >> 3 & 3]
                at = _put_address(out, _put_length(out, at, 6), V4, PEER_HOSTS + 1 + (draw >> 8) % 0xFFFE, 0, port)
            out[at], at = _E, at + 1
    return at


@inline
def write_answer(people: Population, stock: Stock, query: Any, ports: Array, dice: Array, out: Array) -> int:
    """Write a node's reply, and return its size."""
    node, family = wide(query.node), people.family
    kind, client = HONEST if node == ROUTER else people.kinds[node], client_of(people, node)
    failing = (kind == BROKEN and roll(dice) & 1 == 1) or (query.method == SAMPLE and client == OBJECTOR)
    sampling = query.method == SAMPLE and client < SAMPLERS
    out[0], at = _D, 1
    if failing:
        at = _put(out, at, _ERROR)
    else:
        if client < 5:
            at = _put_length(out, _put(out, at, _IP), address_size(family) + 2)
            at = _put_address(out, at, family, query.host, query.low, query.port)
        own = people.seed if node == ROUTER else people.ids[node]
        mimic = kind == POLLUTER and trait(people, node, 1) % 10 == BESIDE_TARGET
        at = put_id(out, _put(out, at, _ID), query.target if mimic else own)
        quirk = trait(people, node, 3) % 100
        if node == ROUTER or kind == POLLUTER:
            count = 2 * BUCKET if node == ROUTER else BUCKET
            for i in range(count):
                people.found[i] = below(roll(dice), len(people.ids))
        else:  # a few clients send 16 or 20 contacts, or disregard the target
            target = roll(dice) & (1 << ID_BITS) - 1 if quirk == 0 else query.target
            count = closest(people, node, target, 20 if quirk == 1 else 16 if quirk == 2 else BUCKET)
        at = _put(out, at, _INTERVAL) if sampling else at
        at = _put(out, at, _NODES) if family == V4 else _put(out, at, _NODES6)
        at = _put_length(out, at, count * (22 + address_size(family)))
        if kind == BROKEN:
            return at + 5
        for i in range(count):
            if kind == POLLUTER:
                at = _put_invented(people, query, ports, dice, out, at)
            else:
                host, low, which = address_of(people, people.found[i])
                at = _put_address(out, put_id(out, at, people.ids[people.found[i]]), family, host, low, ports[which])
        at = _put_torrents(people, stock, query, sampling, out, at) if query.method != FIND_NODE else at
        out[at], at = _E, at + 1
    at = _put_length(out, _put(out, at, _TID), query.tid_size)
    for i in range(query.tid_size):
        out[at + i] = query.tid[i]
    at += query.tid_size
    if CLIENTS[client]:
        at = _put(out, at, _VERSION) + 4
        store32(out, at - 4, CLIENTS[client])
    at = _put(out, at, _KIND)
    out[at], out[at + 1] = _E if failing else _R, _E
    return at + 2


@inline
def reply_port(people: Population, node: int, asked: int) -> int:
    """One node in a hundred sits behind a NAT that answers from another port."""
    return (asked + (trait(people, node, 4) % 100 == 0)) % PORTS
