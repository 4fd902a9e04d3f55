"""A batch of datagrams in memory: the form in which sockets and kernels hand packets over."""

from typing import Annotated, NamedTuple

import numpy as np

from storage.compiled import Array, Bytes, inline
from storage.machine import load16, load32, load64, store16, store32, store64, swap, swap16, swap32
from storage.rows import V4

RECEIVE_SLOT = 2048 + 64  # past the largest reply; not a power of two, which would crowd the cache
ENVELOPE = np.dtype(
    [
        ("host", "i8"),  # the other side: an IPv4 address, or the first half of an IPv6 address
        ("low", "i8"),
        ("own_host", "i8"),  # this side, on sockets that stand for many addresses
        ("own_low", "i8"),
        ("port", "i4"),
        ("size", "i4"),  # more than the slot if the datagram was cut
    ]
)


class Packets(NamedTuple):
    data: Bytes  # packet i starts at i * slot
    envelopes: Annotated[Array, ENVELOPE]
    slot: int
    family: int


def make_packets(count: int, family: int, slot: int = RECEIVE_SLOT) -> Packets:
    return Packets(np.zeros(count * slot, np.uint8), np.zeros(count, ENVELOPE), slot, family)


@inline
def address_size(family: int) -> int:
    return 4 if family == V4 else 16


@inline
def read_address(data: Array, at: int, family: int) -> tuple[int, int]:
    if family == V4:
        return swap32(load32(data, at)), 0
    return swap(load64(data, at)), swap(load64(data, at + 8))


@inline
def write_address(data: Array, at: int, family: int, host: int, low: int) -> None:
    if family == V4:
        store32(data, at, swap32(host))
    else:
        store64(data, at, swap(host))
        store64(data, at + 8, swap(low))


@inline
def read_port(data: Array, at: int) -> int:
    return swap16(load16(data, at))


@inline
def write_port(data: Array, at: int, port: int) -> None:
    store16(data, at, swap16(port))
