"""When each node may be sampled again (BEP 51). Blocks are filed under the time at which they run out."""

import os

import lmdb
import numpy as np

from storage.compiled import Array, inline
from storage.machine import mix
from storage.rows import PLACES, place_of
from storage.torrents.catalog import Catalog

REST = np.dtype([("key", "<i8"), ("until", "<u4")])


@inline
def rest_key(host: int, low: int, port: int) -> int:
    return place_of(host) << 32 | mix(mix(host) ^ low) + port & 0xFFFFFFFF


def add(catalog: Catalog, txn: lmdb.Transaction, rests: Array, now: int) -> None:
    cursor = txn.cursor(catalog.rests)
    while cursor.first() and int.from_bytes(cursor.key()[:4]) < now:
        cursor.delete()
    if len(rests):
        cursor.put(int(rests["until"].max()).to_bytes(4) + os.urandom(8), rests.tobytes())


def running(catalog: Catalog, now: int, places: tuple[int, int] = (0, PLACES)) -> Array:
    """The rests that have not run out, of the hosts in a range of places, in the order of their keys."""
    kept = [np.empty(0, REST)]
    with catalog.env.begin() as txn:
        for _, block in txn.cursor(catalog.rests):
            rests = np.frombuffer(block, REST)
            place = rests["key"] >> 32 & 0xFFFFFFFF
            kept.append(rests[(rests["until"] > now) & (place >= places[0]) & (place < places[1])])
    rests = np.concatenate(kept)
    return rests[rests["key"].argsort()]
