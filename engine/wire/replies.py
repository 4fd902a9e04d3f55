"""Turns received datagrams into checked replies and the contacts that they name."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from engine.counters import Count
from engine.wire.krpc import FIELDS, ID, INTERVAL, KIND, NODES, NODES6, SAMPLES, SEEN_AS, TID, VERSION, parse, span
from engine.wire.packets import Packets, address_size, read_address, read_port
from engine.wire.tid import asked_port, query_hash, serial_of
from storage.compiled import Array, Longs, inline, kernel
from storage.machine import load32, load64
from storage.rows import V4

MAX_CONTACTS = 32  # taken from one reply; clients send 8, 16 or 20
MAX_SAMPLES = 100  # as many as a datagram holds
NO_INTERVAL = 0xFFFF
_NODE = [("host", "i8"), ("low", "i8"), ("id0", "i8"), ("id1", "i8"), ("id2", "u4"), ("port", "u2")]
CONTACT = np.dtype([*_NODE, ("votes", "u1"), ("traits", "u1")], align=True)  # a vote adds to the degree
REPLY = np.dtype(
    [
        *_NODE,
        ("serial", "u1"),
        ("contacts", "i1"),  # how many follow in the contact array; -1 marks an error reply
        ("hashed", "i8"),
        ("seen_as", "u4"),  # our own IPv4 address as the node saw it (BEP 42), or 0
        ("interval", "u2"),
        ("samples", "i2"),  # how many follow the contacts, as IDs with no address; -1 without the key
        ("client", "u4"),
        ("arrived", "u4"),
    ],
    align=True,
)
Contacts = Annotated[Array, CONTACT]
Replies = Annotated[Array, REPLY]
_QUERY, _RESPONSE, _ERROR, _MINUS, _ZERO = b"qre-0"


class Harvest(NamedTuple):
    """Replies gathered for one sender."""

    replies: Replies
    contacts: Contacts
    used: Longs  # of the two arrays
    spans: Longs


def make_harvest(replies: int) -> Harvest:
    arrays = np.zeros(replies, REPLY), np.zeros(replies * (MAX_CONTACTS + MAX_SAMPLES), CONTACT)
    return Harvest(*arrays, np.zeros(2, np.int64), np.zeros(2 * FIELDS, np.int64))


@inline
def _read_id(node: Any, data: Array, at: int) -> None:
    node.id0, node.id1, node.id2 = load64(data, at), load64(data, at + 8), load32(data, at + 16)


@inline
def _read_samples(reply: Any, data: Array, harvest: Harvest) -> None:
    at, size = span(harvest.spans, SAMPLES)
    if size >= 0:
        reply.samples = min(size // 20, MAX_SAMPLES) if size % 20 == 0 else 0
        for i in range(reply.samples):
            _read_id(harvest.contacts[harvest.used[1] + i], data, at + 20 * i)
        harvest.used[1] += reply.samples
    at, size = span(harvest.spans, INTERVAL)
    if size > 0 and data[at] != _MINUS:
        reply.interval = 0
        for i in range(size):
            reply.interval = min(10 * reply.interval + data[at + i] - _ZERO, NO_INTERVAL - 1)


@inline
def _read_body(reply: Any, data: Array, family: int, harvest: Harvest) -> bool:
    spans, width = harvest.spans, address_size(family)
    at, size = span(spans, ID)
    if size != 20:
        return False
    _read_id(reply, data, at)
    at, size = span(spans, VERSION)
    reply.client = 0
    for i in range(min(size, 4)):
        reply.client |= data[at + i] << 8 * i
    at, size = span(spans, SEEN_AS)
    reply.seen_as = read_address(data, at, family)[0] if size == 6 and family == V4 else 0
    at, size = span(spans, NODES if family == V4 else NODES6)
    # A ragged list may be out of step all through, so none of it is believed.
    reply.contacts = min(size // (22 + width), MAX_CONTACTS) if size > 0 and size % (22 + width) == 0 else 0
    for i in range(reply.contacts):
        contact = harvest.contacts[harvest.used[1] + i]
        _read_id(contact, data, at)
        contact.host, contact.low = read_address(data, at + 20, family)
        contact.port = read_port(data, at + 20 + width)
        at += 22 + width
    harvest.used[1] += reply.contacts
    _read_samples(reply, data, harvest)
    return True


@kernel
def gather(packets: Packets, count: int, secret: Longs, sweep: int, now: int, harvest: Harvest, counts: Longs) -> None:
    """Add the valid replies among `count` packets to a harvest that has room for that many."""
    for i in range(count):
        envelope = packets.envelopes[i]
        if envelope.size > packets.slot:
            counts[Count.OVERSIZED.value] += 1
            continue
        data = packets.data[i * packets.slot : i * packets.slot + envelope.size]
        well_formed = parse(data, harvest.spans)
        at, size = span(harvest.spans, KIND)
        kind = data[at] if well_formed and size == 1 else 0
        if kind != _RESPONSE and kind != _ERROR:
            counts[Count.UNSOLICITED_QUERY.value if kind == _QUERY else Count.MALFORMED.value] += 1
            continue
        at, size = span(harvest.spans, TID)
        tid = load32(data, at) if size == 4 else 0
        hashed = query_hash(secret, sweep, envelope.host, envelope.low, serial_of(tid))
        port = asked_port(hashed, tid)
        if size != 4 or port < 0:
            counts[Count.WRONG_TID.value] += 1
            continue
        reply = harvest.replies[harvest.used[0]]
        reply.host, reply.low, reply.port = envelope.host, envelope.low, port
        reply.serial, reply.hashed, reply.arrived, reply.contacts = serial_of(tid), hashed, now, -1
        reply.samples, reply.interval = -1, NO_INTERVAL
        if kind == _RESPONSE and not _read_body(reply, data, packets.family, harvest):
            counts[Count.MALFORMED.value] += 1
            continue
        harvest.used[0] += 1
