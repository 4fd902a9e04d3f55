"""Snapshots: who answered in each sweep, under which ID, and who named whom.

A snapshot lists only short keys of its nodes. Their rows come from the node table, and an ID that
has changed since comes from the list of former IDs that each later snapshot keeps. A snapshot
that was merged in also has a list of its own IDs, which comes first.
"""

import struct
from collections.abc import Iterator
from typing import Any

import lmdb
import msgspec
import numpy as np

from storage.compiled import Array
from storage.errors import UsageError
from storage.rows import RESPONSIVE, V4, in_zone, keys_of, selected
from storage.runs import BLOCK_BYTES
from storage.store import Meta, Store
from storage.zone import Zone

MEMBERS, FORMER_IDS, OWN_IDS, EDGES = b"m", b"f", b"i", b"e"
MENTIONS = b"n"  # keys like the members', kept until a cluster's sweep is complete
VANTAGES = [bytes([kind]) for kind in range(128, 256)]  # the members that each host saw
_ID = [("id0", "<i8"), ("id1", "<i8"), ("id2", "<u4")]
FORMER = np.dtype([("key", "<u8"), *_ID])


def _edge(host: str, low: str) -> np.dtype[Any]:
    parts = (("host", host), ("low", low), ("port", "<u2"))
    return np.dtype([(f"{end}_{name}", kind) for end in ("source", "target") for name, kind in parts])


EDGE = (_edge("<u4", "u1"), _edge("<i8", "<i8"))
KEY = (np.dtype("V6"), np.dtype("V8"))  # the two bytes that an IPv4 key leaves out are zero
_LIST = struct.Struct(">ccIBI")
_RECORD = struct.Struct(">cI")


class Estimate(msgspec.Struct):
    """Live nodes in the whole network, with a 95% interval, and the share of its zone's that a sweep reached."""

    size: int = 0
    low: int = 0
    high: int = 0
    coverage: float = 0.0


class Part(msgspec.Struct):
    """What one host of a cluster did for a sweep."""

    zone: str
    host: str = ""
    complete: bool = False
    mentioned: int = 0
    responsive: int = 0
    queries: int = 0
    seconds: float = 0.0
    loss: float = 0.0
    estimates: dict[str, Estimate] = {}


class Snapshot(msgspec.Struct):
    number: int
    start: int
    end: int
    zone: str
    version: str
    settings: dict[str, Any]
    families: list[int]
    complete: bool = False  # False if it was cut short, or still runs
    mentioned: int = 0
    responsive: int = 0
    queries: int = 0
    rate: float = 0.0  # queries a second, on average
    loss: float = 0.0
    estimate: Estimate | None = None
    estimates: dict[str, Estimate] = {}  # by family
    parts: list[Part] = []
    vantage: bool = False  # each part is of the whole zone
    origin: str = ""  # if it was merged in: a name that is the same in every store

    def write(self, txn: lmdb.Transaction) -> None:
        txn.put(_RECORD.pack(b"s", self.number), msgspec.json.encode(self))

    def erase(self, txn: lmdb.Transaction) -> None:
        """Its former IDs stay: they are about earlier snapshots."""
        txn.delete(_RECORD.pack(b"s", self.number))
        for kind in (MEMBERS, OWN_IDS, EDGES, MENTIONS, *VANTAGES):
            drop(txn, kind, self.number)


def describe(snapshot: Snapshot) -> str:
    where = f" in zone {snapshot.zone}" if snapshot.zone else ""
    text = f"{snapshot.mentioned:,} nodes mentioned{where}, {snapshot.responsive:,} responsive."
    if guess := snapshot.estimate:
        text += (
            f" Estimated coverage {guess.coverage:.1%}; the network has about {guess.size:,} live nodes"
            f" (95%: {guess.low:,} to {guess.high:,})."
        )
    return text


def extend(txn: lmdb.Transaction, kind: bytes, number: int, family: int, items: Array) -> None:
    """Add to one of a snapshot's lists. Its last block is topped up, so small flushes waste no pages."""
    if not len(items):
        return
    cursor, block, data = txn.cursor(), 0, items.view(np.uint8).data.tobytes()
    beyond = _LIST.pack(b"l", kind, number, family, 0xFFFFFFFF)
    if (cursor.prev() if cursor.set_range(beyond) else cursor.last()) and bytes(cursor.key())[:-4] == beyond[:-4]:
        block, data = _LIST.unpack(cursor.key())[-1], bytes(cursor.value()) + data
    size = BLOCK_BYTES // items.itemsize * items.itemsize
    for offset in range(0, len(data), size):
        txn.put(_LIST.pack(b"l", kind, number, family, block + offset // size), data[offset : offset + size])


def drop(txn: lmdb.Transaction, kind: bytes, number: int) -> None:
    cursor, first = txn.cursor(), _LIST.pack(b"l", kind, number, 0, 0)
    cursor.set_range(first)
    while bytes(cursor.key())[:-5] == first[:-5]:
        cursor.delete()


def short_keys(keys: Array, family: int) -> Array:
    tails = keys.view(np.uint8).reshape(-1, 8)[:, 8 - KEY[family].itemsize :]
    return np.ascontiguousarray(tails).view(KEY[family]).ravel()


def note_answers(txn: lmdb.Transaction, number: int, zone: str | None, family: int, rows: Array, former: Array) -> None:
    """`former` holds the ID under which each row's node last answered, as three numbers, or zeros.

    Without a zone, the rows belong to no sweep, and only their changes of ID are noted.
    """
    answered = np.flatnonzero(rows["flags"] & RESPONSIVE)
    rows, former = selected(rows, answered), former.reshape(-1, 3)[answered]
    keys = keys_of(rows)
    if zone is not None:
        extend(txn, MEMBERS, number, family, short_keys(keys[in_zone(rows, Zone.of(zone))], family))
    differs = (former[:, 0] != rows["id0"]) | (former[:, 1] != rows["id1"]) | (former[:, 2] != rows["id2"])
    changed = differs & former.any(axis=1)
    extend(txn, FORMER_IDS, number, family, np.rec.fromarrays([keys[changed], *former[changed].T], FORMER))


def listed(store: Store, latest: int = 1 << 32) -> list[Snapshot]:
    with store.begin() as txn:
        cursor, first = txn.cursor(), max(0, Meta.read(txn).snapshots - latest + 1)
        found = cursor.iternext() if cursor.set_range(_RECORD.pack(b"s", first)) else ()
        return [msgspec.json.decode(value, type=Snapshot) for key, value in found if bytes(key[:1]) == b"s"]


def numbered(store: Store, number: int) -> Snapshot:
    snapshots = listed(store)
    for snapshot in snapshots:
        if snapshot.number == number:
            return snapshot
    there = f"1 to {snapshots[-1].number}" if snapshots else "none yet"
    raise UsageError(f"there is no snapshot {number}. The store has {there}.")


def blocks(store: Store, kind: bytes, number: int, family: int) -> Iterator[bytes]:
    """One of a snapshot's lists, a few megabytes at a time."""
    for first in range(0, 1 << 32, 32):
        with store.begin() as txn:
            found = (txn.get(_LIST.pack(b"l", kind, number, family, first + i)) for i in range(32))
            data = b"".join(block for block in found if block)
        if not data:
            return
        yield data


def members(store: Store, number: int, family: int, share: float = 1.0, kind: bytes = MEMBERS) -> Array:
    """The sorted keys of the nodes that answered, in the first `share` of the places."""
    width = KEY[family].itemsize
    packed = np.frombuffer(b"".join(blocks(store, kind, number, family)), np.uint8).reshape(-1, width)
    keys = np.zeros((len(packed), 8), np.uint8)
    keys[:, 8 - width :] = packed
    found = keys.view(np.uint64).ravel()
    return distinct(found if share == 1 else found[found < int(share * 2**64)])


def distinct(values: Array) -> Array:
    """Sorts in place. It is several times faster than np.unique, which hashes."""
    values.sort()
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def among(keys: Array, sorted_keys: Array) -> tuple[Array, Array]:
    """Which of the keys are among the sorted ones, and where."""
    if not len(sorted_keys):
        return np.zeros(len(keys), bool), np.zeros(len(keys), int)
    at = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return sorted_keys[at] == keys, at


class View:
    """The nodes of one family as one snapshot saw them."""

    def __init__(self, store: Store, number: int, family: int = V4) -> None:
        self.keys = members(store, number, family)
        later = range(number + 1, store.meta().snapshots + 2)  # a merge notes changes under the next number
        lists = [(OWN_IDS, number), *((FORMER_IDS, after) for after in later)]
        pieces, changed = [np.zeros(0, FORMER)], np.zeros(len(self.keys) + 1, bool)
        for block in (block for kind, of in lists for block in blocks(store, kind, of, family)):
            changes = np.frombuffer(block, FORMER)
            member, at = among(changes["key"], self.keys)
            pieces.append(changes[member & ~changed[at]])  # the first change after a snapshot holds the ID of its time
            changed[at[member]] = True
        former = np.concatenate(pieces)
        self._former_keys, first = np.unique(former["key"], return_index=True)
        self.former = former[first]  # of the members whose stored ID is another

    def of(self, rows: Array) -> Array:
        """Those of the stored rows that answered, with the IDs that they had."""
        keys = keys_of(rows)
        wanted = among(keys, self.keys)[0] & (rows["flags"] & RESPONSIVE != 0)
        rows, (changed, at) = selected(rows, wanted), among(keys[wanted], self._former_keys)
        for field, _ in _ID:
            rows[field][changed] = self.former[field][at[changed]]
        return rows
