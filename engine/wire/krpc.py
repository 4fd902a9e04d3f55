"""A one-pass parser for KRPC messages.

It checks that the whole datagram is well-formed bencode and notes where the known fields lie.
Every step checks the remaining length and moves forward.
"""

from storage.compiled import Array, inline
from storage.machine import leading_zeros

MAX_DEPTH = 32
FIELDS = 11
TID, KIND, VERSION, SEEN_AS, METHOD, ID, NODES, NODES6, TARGET, SAMPLES, INTERVAL = range(FIELDS)
_D, _E, _I, _L, _COLON, _MINUS, _ZERO = b"deil:-0"


def _code(key: bytes) -> int:
    """A key as the parser holds it: its last eight bytes, behind a marker if there is room."""
    return int.from_bytes((b"\1" + key)[-8:])


_T, _Y, _V, _IP, _Q, _R, _A = map(_code, (b"t", b"y", b"v", b"ip", b"q", b"r", b"a"))
_ID, _NODES, _NODES6, _TARGET = map(_code, (b"id", b"nodes", b"nodes6", b"target"))
_SAMPLES, _INTERVAL, _INFO_HASH = map(_code, (b"samples", b"interval", b"info_hash"))


@inline
def _field(depth: int, outer: int, key: int) -> int:
    if depth == 1:
        if key == _T or key == _Y:
            return TID if key == _T else KIND
        return VERSION if key == _V else SEEN_AS if key == _IP else METHOD if key == _Q else -1
    if depth == 2 and outer == _R:
        if key == _ID or key == _NODES:
            return ID if key == _ID else NODES
        return NODES6 if key == _NODES6 else SAMPLES if key == _SAMPLES else -1
    return TARGET if depth == 2 and outer == _A and (key == _TARGET or key == _INFO_HASH) else -1


@inline
def _note(spans: Array, field: int, at: int, size: int) -> None:
    if field >= 0:
        spans[2 * field], spans[2 * field + 1] = at, size


@inline
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@inline
def parse(data: Array, spans: Array) -> bool:
    """Fill `spans` with each field's start and size (-1 if absent); False if the data is malformed."""
    for field in range(FIELDS):
        spans[2 * field + 1] = -1
    end = len(data)
    if end < 2 or data[0] != _D:
        return False
    at, key, outer, wants_key = 1, 0, 0, True
    nesting = 0b11  # a marker bit, then a bit for each open container: 1 for a dictionary
    while at < end:
        byte = data[at]
        at += 1
        if _is_digit(byte):
            size = byte - _ZERO
            while at < end and _is_digit(data[at]) and size < end:
                size = 10 * size + data[at] - _ZERO
                at += 1
            if at + size >= end or data[at] != _COLON:
                return False
            at += 1
            if wants_key:
                key = 1
                for i in range(size if size <= 9 else 0):
                    key = key << 8 | data[at + i]
            elif nesting & 1:
                _note(spans, _field(63 - leading_zeros(nesting), outer, key), at, size)
            at += size
            wants_key = nesting & 1 == 1 and not wants_key
            continue
        if byte == _E:
            if nesting & 1 and not wants_key:
                return False
            nesting >>= 1
            if nesting == 1:
                return at == end
        elif wants_key:
            return False
        elif byte == _I:
            start = at
            at += at < end and data[at] == _MINUS
            first = at
            while at < end and _is_digit(data[at]):
                at += 1
            if at == first or at >= end or data[at] != _E:
                return False
            if key == _INTERVAL and nesting == 0b111 and outer == _R:
                _note(spans, INTERVAL, start, at - start)
            at += 1
        elif (byte == _D or byte == _L) and not nesting >> MAX_DEPTH:
            outer = key if nesting == 0b11 else outer
            nesting = nesting << 1 | (byte == _D)
        else:
            return False
        wants_key = nesting & 1 == 1
    return False


@inline
def span(spans: Array, field: int) -> tuple[int, int]:
    return spans[2 * field], spans[2 * field + 1]
