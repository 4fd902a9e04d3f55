"""Picks the stored nodes that a sweep starts from."""

from collections.abc import Iterator

import numpy as np

from storage.compiled import Array
from storage.rows import RESPONSIVE, ROUTER, V6, converted, selected
from storage.store import Store

MAX_AGE = 2 * 86400  # seconds before the latest answer in the store, however long ago that was


def seeds(store: Store, family: int, places: tuple[int, int]) -> Iterator[Array]:
    """Wide rows of the nodes that answered lately, a slice at a time."""
    oldest = store.meta().shelves[family].census.latest_answer - MAX_AGE
    for rows in store.slices(family, *places):
        wanted = np.flatnonzero((rows["flags"] & (RESPONSIVE | ROUTER) == RESPONSIVE) & (rows["last_seen"] >= oldest))
        yield converted(selected(rows, wanted), V6)
