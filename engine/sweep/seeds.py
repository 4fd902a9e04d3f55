"""Picks the stored nodes that a sweep starts from, and ranks them."""

from collections.abc import Iterator

import numpy as np

from storage.compiled import Array
from storage.rows import FAME_BITS, FAME_SHIFT, RESPONSIVE, ROUTER, V6, converted, selected
from storage.snapshots import Snapshot
from storage.store import Store

MAX_AGE = 2 * 86400  # seconds before the latest answer in the store, however long ago that was


def ranks(rows: Array, last_whole: Snapshot | None) -> Array:
    """A byte for each row. First comes having answered last time, then signs of a long life, then the degree."""
    since = last_whole.start if last_whole else 0
    standing = ((rows["flags"] & FAME_BITS) >> FAME_SHIFT) + 2 * (rows["first_seen"] < since)
    rank = (rows["last_seen"] >= since) << 7 | np.minimum(standing, 7) << 4 | np.minimum(rows["degree"], 15)
    return np.asarray(rank, np.uint8)


def seeds(store: Store, family: int, places: tuple[int, int]) -> Iterator[Array]:
    """Wide rows of the nodes that answered lately, a slice at a time."""
    oldest = store.meta().shelves[family].census.latest_answer - MAX_AGE
    for rows in store.slices(family, *places):
        wanted = np.flatnonzero((rows["flags"] & (RESPONSIVE | ROUTER) == RESPONSIVE) & (rows["last_seen"] >= oldest))
        yield converted(selected(rows, wanted), V6)
