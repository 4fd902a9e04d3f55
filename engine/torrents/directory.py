"""Nodes that have lately answered, by the first bits of their IDs: where lookups start.

Each level has a slot for every prefix of its length, and the latest node wins it. Processes share it
without locks: a torn entry is one wasted query, which the gate still checks.
"""

from engine.wire.packets import address_size, write_address, write_port
from storage.compiled import Array, Bytes, Longs, inline, kernel, wide
from storage.machine import shift_right, store64, swap
from storage.rows import FORGER, RESPONSIVE, ROUTER, Rows

DEEPEST, STEP = 21, 3
LENGTH = 3 * (8 << DEEPEST) // 7  # an entry is host, low, and 48 bits of the ID above the port
ENOUGH, MOST = 12, 20


@inline
def _entry(top: int, bits: int) -> int:
    return int(3 * (((1 << bits) - 8) // 7 + shift_right(top, 64 - bits)))


@inline
def enter(directory: Array, top: int, host: int, low: int, port: int) -> None:
    """`top` is the first 64 bits of the ID."""
    for bits in range(STEP, DEEPEST + 1, STEP):
        at = _entry(top, bits)
        directory[at], directory[at + 1], directory[at + 2] = host, low, top & ~0xFFFF | port


@kernel
def enter_one(directory: Longs, top: int, host: int, low: int, port: int) -> None:
    enter(directory, top, host, low, port)


@kernel
def enter_rows(directory: Longs, rows: Rows) -> None:
    for i in range(len(rows)):
        row = rows[i]
        if row.flags & (RESPONSIVE | ROUTER | FORGER) == RESPONSIVE:
            enter(directory, swap(row.id0), wide(row.host), wide(row.low), wide(row.port))


@kernel
def nearest(directory: Longs, top: int, family: int, out: Bytes) -> int:
    """Write up to MOST nodes near an ID as a `nodes` string, and return its size. Some may repeat."""
    width, count = 22 + address_size(family), 0
    for bits in range(DEEPEST, 0, -STEP):
        first = _entry(top & ~(7 << 64 - bits), bits)
        for at in range(first, first + 24, 3):
            if directory[at + 2] and count < MOST:
                store64(out, count * width, swap(directory[at + 2] & ~0xFFFF))
                write_address(out, count * width + 20, family, directory[at], directory[at + 1])
                write_port(out, (count + 1) * width - 2, directory[at + 2] & 0xFFFF)
                count += 1
        if count >= ENOUGH:
            break
    return count * width
