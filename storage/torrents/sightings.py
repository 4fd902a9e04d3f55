"""What is known of a hash, and the rule that joins two rows about it. Joining twice changes nothing.

Popularity is a priority sample: a row keeps the marks of up to 12 sources, each a 16-bit fingerprint
and an hour. One source has one mark, however often it speaks. Under 12 the count is exact.
"""

import math
from typing import Annotated, Any

import numpy as np

from storage.compiled import READ_ONLY, Array, Longs, inline, kernel, wide
from storage.machine import mix
from storage.torrents.record import HALF_LIFE

MARKS = 12
_HOURS = HALF_LIFE / 3600
_KEY = [("id0", "<i8"), ("id1", "<i8"), ("id2", "<u4")]
# `catalog.standing_in` reads the fields from `number` to `state`.
HASH = np.dtype(
    [
        *_KEY,
        ("number", "<u4"),  # of the stored torrent
        ("first_seen", "<u4"),
        ("last_seen", "<u4"),
        ("heat", "<f4"),  # 0 if unknown
        ("scraped_at", "<u4"),  # 0 if never
        ("seeders", "<u2"),
        ("leechers", "<u2"),
        ("state", "u1"),
        ("source", "u1"),
        ("attempts", "u1"),
        ("failure", "u1"),  # of the last attempt
        ("tried_at", "<u4"),
        ("marks", "<u4", (MARKS,)),
    ]
)
SIGHTING = np.dtype([*_KEY, ("source", "<u4"), ("witness", "<i8")])  # the witness stands for one host
Rows = Annotated[Array, HASH]


def keys_of(rows: Array) -> Array:
    """A view of the hashes that sorts as LMDB does. Its items lose their trailing zeros: see `hashes_in`."""
    return np.ndarray(len(rows), "S20", rows, strides=(rows.itemsize,))


def hashes_in(rows: Array) -> list[bytes]:
    return list(keys_of(rows).view("V20").tolist())


def rows_for(hashes: list[bytes], dtype: np.dtype[Any] = HASH) -> Array:
    rows = np.zeros(len(hashes), dtype)
    keys_of(rows)[:] = hashes
    return rows


@inline
def _log_weight(mark: int, hour: int) -> float:
    """A mark keeps 16 bits of its hour; `hour` is the row's latest."""
    return -(hour - mark & 0xFFFF) / _HOURS


@inline
def _log_priority(mark: int, hour: int) -> float:
    return _log_weight(mark, hour) - math.log2((mark >> 16) / 0xFFFF)


@inline
def _weakest(row: Any, hour: int) -> tuple[int, float]:
    weakest, least = 0, math.inf
    for i in range(MARKS):
        priority = _log_priority(wide(row.marks[i]), hour) if row.marks[i] else -math.inf
        if priority < least:
            weakest, least = i, priority
    return weakest, least


@inline
def _add_mark(row: Any, mark: int, hour: int) -> None:
    for i in range(MARKS):
        held = wide(row.marks[i])
        if not held or held >> 16 == mark >> 16:
            if not held or _log_weight(mark, hour) > _log_weight(held, hour):
                row.marks[i] = mark
            return
    weakest, least = _weakest(row, hour)
    if _log_priority(mark, hour) > least:
        row.marks[weakest] = mark


@inline
def _warm(row: Any) -> None:
    """Duffield, Lund and Thorup's estimate: the weakest of a full sample stands for all that it beat."""
    hour, total = wide(row.last_seen) // 3600, 0.0
    weakest, least = _weakest(row, hour) if row.marks[MARKS - 1] else (-1, -math.inf)
    for i in range(MARKS):
        if row.marks[i] and i != weakest:
            total += 2.0 ** max(_log_weight(wide(row.marks[i]), hour), least)
    if total:
        row.heat = max(row.heat, math.log2(total) + (hour + 0.5) / _HOURS)


@inline
def _join(kept: Any, row: Any) -> None:
    kept.first_seen, kept.last_seen = min(kept.first_seen, row.first_seen), max(kept.last_seen, row.last_seen)
    kept.source, kept.heat = max(kept.source, row.source), max(kept.heat, row.heat)
    if row.state:
        kept.state, kept.number = row.state, row.number
    if row.scraped_at > kept.scraped_at:
        kept.scraped_at, kept.seeders, kept.leechers = row.scraped_at, row.seeders, row.leechers
    if row.tried_at > kept.tried_at:
        kept.tried_at, kept.failure = row.tried_at, row.failure
    kept.attempts = max(kept.attempts, row.attempts)
    for i in range(MARKS):
        if row.marks[i]:
            _add_mark(kept, wide(row.marks[i]), wide(kept.last_seen) // 3600)


@kernel
def _note(sightings: Annotated[Array, SIGHTING, READ_ONLY], now: int, rows: Rows) -> None:
    for i in range(len(rows)):
        seen, row = sightings[i], rows[i]
        row.id0, row.id1, row.id2, row.source = seen.id0, seen.id1, seen.id2, seen.source
        row.first_seen = row.last_seen = now
        row.marks[0] = max(1, mix(mix(seen.witness) ^ seen.id1) & 0xFFFF) << 16 | now // 3600 & 0xFFFF


@kernel
def _reduce(rows: Annotated[Array, HASH, READ_ONLY], order: Longs, out: Rows) -> int:
    count = 0
    for at in order:
        row, last = rows[at], out[max(count - 1, 0)]
        if count and row.id0 == last.id0 and row.id1 == last.id1 and row.id2 == last.id2:
            _join(last, row)
        else:
            out[count] = row
            count += 1
    for i in range(count):
        _warm(out[i])
    return count


def joined(*parts: Array) -> Array:
    """One row for each hash, in order. Where two rows give a state, the later one wins."""
    rows = np.concatenate([part.view(np.uint8) for part in parts]).view(HASH)
    out = np.empty(len(rows), HASH)
    return out[: _reduce(rows, keys_of(rows).argsort(kind="stable"), out)]


def noted(sightings: Array, now: int) -> Array:
    rows = np.zeros(len(sightings), HASH)
    _note(sightings, now, rows)
    return rows
