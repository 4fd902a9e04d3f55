"""A node as the store keeps it, and the rule that joins two rows about one node.

Rows are ordered by (place, host, low, port). The place is a 32-bit hash of the host, so any range
of places holds an even share of the nodes, and a sender's share of the addresses is one range.
"""

from typing import Annotated, Any

import numpy as np

from storage.compiled import READ_ONLY, Array, Longs, Words, inline, kernel, wide
from storage.machine import prefetch
from storage.zone import Zone

V4, V6 = FAMILIES = (0, 1)
FAMILY_NAMES = ("ipv4", "ipv6")
BEP42_MASKS = (0x030F3FFF, 0x0103070F1F3F7FFF)  # the bits of a host from which its IDs derive
PLACES = 1 << 32
PLACE_MULTIPLIER = 0x9E3779B1
KEY_MULTIPLIER = 0x2545F4914F6CDD1D

RESPONSIVE = 1  # the node gave a valid reply itself
HAS_ID = 2  # rows that only update a degree carry no ID
ROUTER = 4  # a bootstrap address
FORGER = 8  # its reply held IDs made up to sit beside the target
FAME_SHIFT, FAME_BITS = 4, 7 << 4  # how often it was named from a far bucket, where nodes must last to stay
UNCOUNTED = 128  # the row cannot change the census, so the writer need not look its node up
NO_RTT = 0xFFFF
MAX_DEGREE = 0xFFFF

_FACTS = [
    ("port", "<u2"),
    ("id0", "<i8"),  # id0 to id2 are the ID's 20 bytes, in order
    ("id1", "<i8"),
    ("id2", "<u4"),
    ("first_seen", "<u4"),
    ("last_seen", "<u4"),
    ("client", "<u4"),  # the first four bytes of the reply's `v`, in order
    ("rtt_ms", "<u2"),
    ("degree", "<u2"),
    ("flags", "u1"),
]
# The host is an IPv4 address or an IPv6 /64, and `low` is the rest of an IPv6 address.
ROW4 = np.dtype([("host", "<u4"), ("low", "u1"), *_FACTS])
ROW6 = np.dtype([("host", "<i8"), ("low", "<i8"), *_FACTS])
ROW = (ROW4, ROW6)
Rows = Annotated[Array, ROW4, ROW6]
FrozenRows = Annotated[Array, ROW4, ROW6, READ_ONLY]
WideRows = Annotated[Array, ROW6]
Order = Annotated[Array, np.uint64]


@inline
def place_of(host: int) -> int:
    return ((host ^ host >> 32) * PLACE_MULTIPLIER) & 0xFFFFFFFF


@inline
def same_node(a: Any, b: Any) -> bool:
    return bool(a.host == b.host and a.port == b.port and a.low == b.low)


@inline
def _precedes(a: Any, b: Any) -> bool:
    if a.host != b.host:
        return bool(a.host < b.host)
    return bool(a.low < b.low if a.low != b.low else a.port < b.port)


@inline
def _copy_facts(kept: Any, row: Any) -> None:
    kept.id0, kept.id1, kept.id2, kept.client, kept.flags = row.id0, row.id1, row.id2, row.client, row.flags


@inline
def join(kept: Any, row: Any) -> None:
    """Fold `row` into `kept`. A node's own word beats a mention, then the later beats the earlier."""
    kept.first_seen = min(kept.first_seen, row.first_seen)
    kept.degree, fame = max(kept.degree, row.degree), max(kept.flags & FAME_BITS, row.flags & FAME_BITS)
    lead = (row.flags & RESPONSIVE) - wide(kept.flags & RESPONSIVE)
    wins = lead > 0 or (lead == 0 and row.last_seen >= kept.last_seen)
    if wins:
        kept.last_seen = row.last_seen
    if row.flags & HAS_ID and (wins or not kept.flags & HAS_ID):
        _copy_facts(kept, row)
    kept.flags = kept.flags & (row.flags | ~UNCOUNTED) & ~FAME_BITS | fame
    if row.rtt_ms != NO_RTT and (wins or kept.rtt_ms == NO_RTT):
        kept.rtt_ms = row.rtt_ms


@kernel
def _number(rows: FrozenRows, order: Order) -> None:
    for i in range(len(rows)):
        order[i] = place_of(rows[i].host) << 32 | i


@kernel
def _gather(rows: FrozenRows, order: Order, out: Rows) -> int:
    count = start = 0
    for k in range(len(order)):
        ahead = wide(order[min(k + 24, len(order) - 1)]) & 0xFFFFFFFF
        prefetch(rows, ahead)
        prefetch(rows, ahead + 1)
        row = rows[wide(order[k]) & 0xFFFFFFFF]
        if count and place_of(out[start].host) != place_of(row.host):
            start = count
        at = count
        while at > start and _precedes(row, out[at - 1]):
            at -= 1
        if at > start and same_node(out[at - 1], row):
            join(out[at - 1], row)
            continue
        for later in range(count, at, -1):
            out[later] = out[later - 1]
        out[at] = row
        count += 1
    return count


@kernel
def _convert(rows: Annotated[Array, ROW6, ROW4], out: Rows) -> None:
    for i in range(len(rows)):
        row, new = rows[i], out[i]
        new.host, new.low, new.port, new.degree, new.rtt_ms = row.host, row.low, row.port, row.degree, row.rtt_ms
        new.first_seen, new.last_seen = row.first_seen, row.last_seen
        _copy_facts(new, row)


@kernel
def first_from(rows: FrozenRows, place: int) -> int:
    """The index of the first of the ordered rows at or after a place."""
    low, high = 0, len(rows)
    while low < high:
        middle = (low + high) >> 1
        if place_of(rows[middle].host) < place:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def place_at(rows: FrozenRows, index: int) -> int:
    return place_of(rows[index].host)


@kernel
def recall(block: FrozenRows, rows: FrozenRows, start: int, earlier: Words, ids: Longs) -> int:
    """For ordered rows from `start`, note what `block` knows; return the first row past the block.

    `earlier` holds two times a row: when it was last seen unresponsive, and responsive. `ids` holds
    three numbers a row: the ID of its last answer. Runs must come oldest first.
    """
    last, at = place_of(block[len(block) - 1].host), 0
    for i in range(start, len(rows)):
        place = place_of(rows[i].host)
        if place > last:
            return i
        while at + 8 < len(block) and place_of(block[at + 8].host) < place:
            prefetch(block, at + 128)
            at += 8
        for step in (4, 2, 1):  # without branches, which would be mispredicted
            at += step * (place_of(block[min(at + step, len(block) - 1)].host) < place)
        at += place_of(block[at].host) < place
        for k in range(at, len(block)):
            if place_of(block[k].host) != place:
                break
            if same_node(block[k], rows[i]):
                slot = 2 * i + (block[k].flags & RESPONSIVE)
                if slot & 1 and block[k].last_seen >= earlier[slot]:
                    ids[3 * i], ids[3 * i + 1], ids[3 * i + 2] = block[k].id0, block[k].id1, block[k].id2
                earlier[slot] = max(earlier[slot], block[k].last_seen)
                break
    return len(rows)


def ordered(rows: Array) -> Array:
    """The rows in the store's order, each node once. On a tie the later row wins."""
    order, out = np.empty(len(rows), np.uint64), np.empty(len(rows), rows.dtype)
    _number(rows, order)
    order.sort()
    return out[: _gather(rows, order, out)]


def converted(rows: Array, family: int) -> Array:
    """The rows in a family's form. That of IPv6 is wide enough for both."""
    if rows.dtype == ROW[family]:
        return rows
    out = np.empty(len(rows), ROW[family])
    _convert(rows, out)
    return out


def joined(pieces: list[Array], family: int) -> Array:
    """One array of the pieces. numpy copies records field by field, and plain bytes far faster."""
    return np.concatenate([np.empty(0, np.uint8), *(piece.view(np.uint8) for piece in pieces)]).view(ROW[family])


def selected(rows: Array, which: Array) -> Array:
    """The rows that a mask or an index array picks."""
    return rows.view(f"V{rows.itemsize}")[which].view(rows.dtype)


def cut(rows: Array, size: int) -> list[Array]:
    """Ordered rows in pieces of about `size` that never part the rows of one place."""
    pieces = []
    while len(rows) > size:
        place = place_at(rows, size)
        end = first_from(rows, place) or first_from(rows, place + 1)
        pieces.append(rows[:end])
        rows = rows[end:]
    return [*pieces, rows] if len(rows) else pieces


@kernel
def _keys(rows: FrozenRows, is_ipv4: bool, keys: Order) -> None:
    for i in range(len(rows)):
        row = rows[i]
        rest = wide(row.port) << 16
        if not is_ipv4:
            rest = ((row.host * KEY_MULTIPLIER + row.low) * KEY_MULTIPLIER + row.port) * KEY_MULTIPLIER >> 32
        keys[i] = place_of(row.host) << 32 | rest & 0xFFFFFFFF


def keys_of(rows: Array) -> Array:
    """A number for each node that sorts by place: exact for IPv4, a 64-bit hash for IPv6."""
    keys = np.empty(len(rows), np.uint64)
    _keys(rows, rows.dtype == ROW4, keys)
    return keys


def id_tops(rows: Array) -> Array:
    """The first 64 bits of each ID, as a number."""
    return np.asarray(rows["id0"].byteswap().view(np.uint64))


def id_bytes(rows: Array) -> Array:
    """Each ID as a row of 20 bytes."""
    start = rows.dtype.fields["id0"][1]  # type: ignore[index]
    return np.ascontiguousarray(rows.view(np.uint8).reshape(-1, rows.itemsize)[:, start : start + 20])


def in_zone(rows: Array, zone: Zone) -> Array:
    return np.asarray(id_tops(rows) >> np.uint64(32) & np.uint64(zone.mask) == zone.prefix)
