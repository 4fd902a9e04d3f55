"""Bencode for everything but the sweep's replies.

A kernel rewrites it as MessagePack, within limits, and msgspec builds the objects: ten times the speed of
bencode.py's decoder. Keys may be in any order, as in real torrents. A number past 64 bits becomes infinity.
"""

from typing import Any

import bencodepy
import msgspec
import numpy as np

from storage.compiled import Array, Bytes, FrozenBytes, inline, kernel
from storage.machine import load32, store32, store64, swap, swap32

MAX_DEPTH = 100
MAX_CONTAINERS = 2_500_000  # two bytes of input cost 64 of memory
_D, _E, _I, _L, _COLON, _MINUS, _ZERO = b"deil:-0"
_BYTES, _FLOAT, _INT, _LIST, _MAP = 0xC6, 0xCB, 0xD3, 0xDD, 0xDF  # MessagePack's types, at their widest
_INFINITY, _LARGEST = 0x7FF << 52, (1 << 63) - 1
_unpack = msgspec.msgpack.Decoder().decode


class DecodeError(ValueError):
    pass


@inline
def _number(data: Array, at: int, closer: int) -> tuple[int, int]:
    """The value, or -1 if it is too large; and the place after the closer, or 0 if it is malformed."""
    value, first = 0, at
    while at < len(data) and _ZERO <= data[at] <= _ZERO + 9:
        digit = data[at] - _ZERO
        value, at = 10 * value + digit if 0 <= value <= (_LARGEST - digit) // 10 else -1, at + 1
    return value, at + 1 if first < at < len(data) and data[at] == closer else 0


@kernel
def _rewrite(data: FrozenBytes, at: int, out: Bytes) -> tuple[int, int]:
    """Where the value ends, or 0; and the size of its MessagePack.

    An open container's header holds the place of the one around it, until its count is known.
    """
    size = depth = containers = items = 0
    header, counts = -1, out[len(out) - 4 * MAX_DEPTH :]
    while 0 <= at < len(data):
        byte, wants_key = data[at], header >= 0 and out[header] == _MAP and not items & 1
        if byte == _E and header >= 0 and (wants_key or out[header] == _LIST):
            outer, depth, at = load32(out, header + 1) - 1, depth - 1, at + 1
            store32(out, header + 1, swap32(items >> 1 if wants_key else items))
            header, items = outer, load32(counts, 4 * depth)
        elif (byte == _D or byte == _L) and not wants_key and depth < MAX_DEPTH and containers < MAX_CONTAINERS:
            out[size] = _MAP if byte == _D else _LIST
            store32(out, size + 1, header + 1)
            store32(counts, 4 * depth, items)
            header, items, depth, containers, size, at = size, -1, depth + 1, containers + 1, size + 5, at + 1
        elif byte == _I and not wants_key:
            negative = at + 1 < len(data) and data[at + 1] == _MINUS
            value, at = _number(data, at + 1 + negative, _E)
            out[size] = _INT if value >= 0 else _FLOAT
            store64(out, size + 1, swap(_INFINITY if value < 0 else -value if negative else value))
            size += 9
        else:
            length, at = _number(data, at, _COLON)
            if not at or not 0 <= length <= len(data) - at:
                break
            out[size] = _BYTES
            store32(out, size + 1, swap32(length))
            source, copy = data[at : at + length], out[size + 5 : size + 5 + length]
            for i in range(length):
                copy[i] = source[i]
            size, at = size + 5 + length, at + length
        if not at or header < 0:
            return at, size
        items += 1
    return 0, 0


def _scan(data: bytes, at: int) -> tuple[Array, int]:
    out = np.empty(3 * len(data) + 4 * MAX_DEPTH + 16, np.uint8)  # `i0e` grows the most
    end, size = _rewrite(np.frombuffer(data, np.uint8), at, out)
    if not end:
        raise DecodeError("it is not valid bencode")
    return out[:size], end


def end_of(data: bytes, at: int) -> int:
    """Where the value that starts at a place ends."""
    return _scan(data, at)[1]


def decode_at(data: bytes, at: int) -> tuple[Any, int]:
    packed, end = _scan(data, at)
    return _unpack(packed.data), end


def decode(data: bytes) -> Any:
    value, end = decode_at(data, 0)
    if end != len(data):
        raise DecodeError("it has bytes after its end")
    return value


def encode(value: object) -> bytes:
    return bytes(bencodepy.encode(value))
