"""Which addresses may be contacted. Every send asks `permits`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from engine.net.addresses import Endpoint
from engine.net.ranges import Range, parse_range
from storage.compiled import Array, Longs, Words, inline, kernel, wide
from storage.machine import shift_right
from storage.rows import V4

# Not globally routable, by IANA's special-purpose address registries, and multicast.
RESERVED = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24
    192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
    2001::/23 2001:db8::/32 2002::/16 3fff::/20
""".split()
UNICAST = ("0.0.0.0/0", "2000::/3")
LOOPBACK = ("127.0.0.0/8", "::1")
# An IPv6 socket is no way around the IPv4 rules, whatever the allow list says.
NEVER = ("0.0.0.0/8", "224.0.0.0/3", "::", "::ffff:0:0/96", "ff00::/8")
SIGN = -(1 << 63)


class Gate(NamedTuple):
    """Sorted edges of the permitted ranges: an address is inside after an odd number of them."""

    hosts: Longs  # both halves have their sign bit flipped, so that they sort as unsigned
    lows: Longs
    directory: Words  # the first edge for each value of an address's top 16 bits
    shift: int


@inline
def permits(gate: Gate, host: int, low: int, port: int) -> bool:
    top = shift_right(host, gate.shift)
    first, last = wide(gate.directory[top]), wide(gate.directory[top + 1])
    host, low = host ^ SIGN, low ^ SIGN
    while first < last:
        middle = (first + last) >> 1
        if gate.hosts[middle] < host or (gate.hosts[middle] == host and gate.lows[middle] <= low):
            first = middle + 1
        else:
            last = middle
    return bool(port != 0 and first & 1)


@kernel
def _permits(gate: Gate, host: int, low: int, port: int) -> bool:
    return permits(gate, host, low, port)


def permitted(gates: list[Gate], endpoint: Endpoint) -> bool:
    return _permits(gates[endpoint.family], *endpoint.halves, endpoint.port)


def _without(kept: list[Range], removed: list[Range]) -> list[Range]:
    result, holes, at = [], sorted(removed), 0
    reached = (0, 0)  # every address up to this family and value is settled
    for family, first, end in sorted(kept):
        while reached < (family, end):
            start = max(reached, (family, first))[1]
            if at < len(holes) and holes[at][:2] < (family, end):
                hole_family, hole_first, hole_end = holes[at]
                at += 1
                if hole_family == family and start < hole_first:
                    result.append((family, start, hole_first))
                reached = max(reached, (hole_family, hole_end))
            else:
                result.append((family, start, end))
                reached = (family, end)
    return result


def _gate(ranges: list[Range], family: int) -> Gate:
    limit = 1 << (32 if family == V4 else 128)
    edges = [edge for found, first, end in ranges if found == family for edge in (first, end) if edge < limit]
    hosts: Array = np.array(edges if family == V4 else [edge >> 64 for edge in edges], np.uint64)
    lows: Array = np.array([0] * len(edges) if family == V4 else [edge & (1 << 64) - 1 for edge in edges], np.uint64)
    shift = 16 if family == V4 else 48
    directory = np.searchsorted(hosts >> np.uint64(shift), np.arange(65537, dtype=np.uint64)).astype(np.uint32)
    return Gate(hosts.view(np.int64) ^ SIGN, lows.view(np.int64) ^ SIGN, directory, shift)


def build_gates(loopback_only: bool, allow: Iterable[Range], exclude: Iterable[Range]) -> list[Gate]:
    """A gate for each family. An exclusion beats everything."""

    def ranges(texts: Iterable[str]) -> list[Range]:
        return [parse_range(text) for text in texts]

    reachable = ranges(LOOPBACK) if loopback_only else [*_without(ranges(UNICAST), ranges(RESERVED)), *allow]
    remaining = _without(reachable, [*ranges(NEVER), *exclude])
    return [_gate(remaining, family) for family in (0, 1)]
