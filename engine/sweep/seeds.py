"""Picks the stored nodes that a sweep starts from, and ranks them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from storage.compiled import Array
from storage.rows import FAME_BITS, FAME_SHIFT, PLACES, RESPONSIVE, ROUTER, selected
from storage.snapshots import Snapshot, listed
from storage.store import Store

MAX_AGE = 2 * 86400  # seconds before the latest answer in the store, however long ago that was
RECENT_SNAPSHOTS = 100


class Seeds(NamedTuple):
    rows: Array
    ranks: Array


class Nursery:
    """The seeds for a sweep of a zone, by the `start` setting."""

    def __init__(self, store: Store, zone: str, start: str) -> None:
        self.store, self.start = store, start
        earlier = [each for each in listed(store, latest=RECENT_SNAPSHOTS) if zone.startswith(each.zone)]
        earlier.sort(key=lambda each: each.start)  # merged ones are numbered as they came
        # After a sweep that was cut short, what it had yet to find matters as much as what it found.
        self.seeds_first = bool(earlier) and earlier[-1].complete
        self._last = next((each for each in reversed(earlier) if each.complete), None)

    def seeds(self, family: int, places: tuple[int, int] = (0, PLACES)) -> Iterator[Seeds]:
        """The nodes that answered lately, in any zone, a slice at a time."""
        oldest = self.store.meta().shelves[family].census.latest_answer - MAX_AGE
        for rows in self.store.slices(family, *places) if self.start != "cold" else ():
            wanted = (rows["flags"] & (RESPONSIVE | ROUTER) == RESPONSIVE) & (rows["last_seen"] >= oldest)
            rows = selected(rows, np.flatnonzero(wanted))
            yield Seeds(rows, ranks(rows, self._last) if self.start == "ranked" else np.zeros(len(rows), np.uint8))


def ranks(rows: Array, last_whole: Snapshot | None) -> Array:
    """A byte for each row. First comes having answered last time, then signs of a long life, then the degree."""
    since = last_whole.start if last_whole else 0
    standing = ((rows["flags"] & FAME_BITS) >> FAME_SHIFT) + 2 * (rows["first_seen"] < since)
    rank = (rows["last_seen"] >= since) << 7 | np.minimum(standing, 7) << 4 | np.minimum(rows["degree"], 15)
    return np.asarray(rank, np.uint8)
