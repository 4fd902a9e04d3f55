"""The Bloom filters with which nodes count a torrent's seeders and leechers (BEP 33)."""

import hashlib
import math
from collections.abc import Iterable

BITS, SIZE = 2048, 256
MOST_SET = 2044  # 6,000 peers, the most that a node may put in; a fuller filter is made up


def bloom(ips: Iterable[bytes]) -> bytes:
    bits = 0
    for digest in (hashlib.sha1(ip).digest() for ip in ips):
        bits |= 1 << int.from_bytes(digest[:2], "little") % BITS | 1 << int.from_bytes(digest[2:4], "little") % BITS
    return bits.to_bytes(SIZE, "little")


def _estimate(filters: Iterable[bytes]) -> int:
    union = 0
    for found in filters:
        union |= int.from_bytes(found)
    return round(math.log(1 - min(union.bit_count(), MOST_SET) / BITS) / (2 * math.log(1 - 1 / BITS)))


def is_filter(value: object) -> bool:
    return isinstance(value, bytes) and len(value) == SIZE and int.from_bytes(value).bit_count() <= MOST_SET


def count(pairs: list[tuple[bytes, bytes]]) -> tuple[int, int] | None:
    """Seeders and leechers, from the two filters of each node that gave them."""
    return (_estimate(pair[0] for pair in pairs), _estimate(pair[1] for pair in pairs)) if pairs else None
