"""What node IDs reveal: BEP 42 compliance, and clusters that chance does not explain."""

import functools
import math
from typing import Any

import crc32c
import numpy as np

from storage.compiled import Array
from storage.rows import BEP42_MASKS, V4, id_tops

CLUSTER_NODES = 8
FALSE_ALARMS = 0.001  # the chance that an honest network shows any cluster


@functools.cache
def _crc_tables(width: int) -> tuple[int, Array]:
    """A CRC is linear, so that of a value is the XOR of what each of its bytes adds."""
    zero = crc32c.crc32c(bytes(width))
    added = [[crc32c.crc32c((byte << 8 * i).to_bytes(width)) ^ zero for byte in range(256)] for i in range(width)]
    return zero, np.array(added, np.uint32)


def follows_bep42(rows: Array, family: int) -> Array:
    """Whether each ID's first 21 bits derive from its IP and its last byte."""
    width = 4 if family == V4 else 8
    salt = (rows["id2"] >> 24 & 7).astype(np.uint64) << np.uint64(8 * width - 3)
    octets = (rows["host"].astype(np.uint64) & BEP42_MASKS[family] | salt).view(np.uint8).reshape(-1, 8)
    zero, tables = _crc_tables(width)
    crc = np.full(len(rows), zero, np.uint32)
    for i in range(width):
        crc ^= tables[i][octets[:, i]]
    return np.asarray(crc >> 11 == id_tops(rows) >> 43)


def id_clusters(tops: Array) -> tuple[list[dict[str, Any]], Array]:
    """Among sorted 64-bit IDs: the runs that are too tight for chance, and which IDs lie in one."""
    inside, gaps = np.zeros(len(tops), bool), CLUSTER_NODES - 1
    if len(tops) < 4 * CLUSTER_NODES:
        return [], inside
    # The usual gap is read off the wider ones, which hold even if most nodes are Sybils.
    steps = np.diff(tops)
    usual = float(np.quantile(steps[:: 1 + len(steps) // 500_000], 0.8)) / math.log(5)
    tightest = usual * (FALSE_ALARMS * math.factorial(gaps) / len(tops)) ** (1 / gaps)
    starts = np.flatnonzero(tops[gaps:] - tops[:-gaps] <= tightest)
    for offset in range(CLUSTER_NODES):
        inside[starts + offset] = True
    runs = np.split(starts, np.flatnonzero(np.diff(starts) > gaps) + 1) if len(starts) else []
    found = []
    for first, last in ((int(run[0]), int(run[-1]) + gaps) for run in runs):
        bits = 64 - int(tops[first] ^ tops[last]).bit_length()
        found.append(
            {
                "kind": "id",
                "at": f"{int(tops[(first + last) // 2]):016x}",
                "shared_bits": bits,
                "nodes": last - first + 1,
            }
        )
    return found, inside
