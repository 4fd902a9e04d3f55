"""Which hashes are tried next. The table of hashes is the queue; this holds the best of those that are due."""

import numpy as np

from storage.compiled import Array
from storage.torrents.record import HALF_LIFE, MAX_ATTEMPTS, Source, State
from storage.torrents.sightings import hashes_in

LIMIT = 50_000  # others stay in the table, for a later pass
DELAYS = np.array([0, 3600, 6 * 3600, 48 * 3600])  # before each attempt
UNASKED_DELAY = 600  # after an attempt at which nobody could be asked
SCRAPE_AGES = 6 * 3600, 3 * 86400  # while a swarm is unknown, and once it is known
ITEM = np.dtype([("id0", "i8"), ("id1", "i8"), ("id2", "u4"), ("priority", "f4")])


def due(rows: Array, now: int, once_since: int | None) -> Array:
    """With --once, a hash that has attempts left gets one, however lately an earlier run tried it."""
    attempts, tried_at = rows["attempts"], rows["tried_at"].astype(np.int64)
    left = attempts < np.where(rows["source"] == Source.OVERHEARD, 1, MAX_ATTEMPTS)
    delay = np.maximum(DELAYS[np.minimum(attempts, MAX_ATTEMPTS - 1)], UNASKED_DELAY)
    rested = tried_at + delay <= now if once_since is None else tried_at < once_since
    # A stored torrent's swarm is counted again if it is still being seen.
    age = np.where(rows["scraped_at"] == 0, *SCRAPE_AGES)
    stale = (rows["source"] >= Source.SAMPLED) & (rows["last_seen"] > tried_at + age)
    return np.asarray(np.where(rows["state"] == State.WAITING, left & rested, (rows["state"] == State.STORED) & stale))


def _priority(rows: Array, now: int) -> Array:
    """Doublings of popularity. A failure costs one, and what was only overheard comes last."""
    popularity = np.maximum(rows["heat"] - now / HALF_LIFE, -20)
    source = np.select([rows["source"] == Source.OVERHEARD, rows["source"] >= Source.ANNOUNCED], [-100, 2], 0)
    return np.asarray(popularity + source - np.where(rows["state"] == State.STORED, 3, rows["attempts"]))


class Agenda:
    def __init__(self) -> None:
        self.overflowed = False
        self._items = np.empty(0, ITEM)  # best first
        self._offers: list[Array] = []

    def __len__(self) -> int:
        return len(self._items) + sum(map(len, self._offers))

    def offer(self, rows: Array, now: int) -> None:
        items = np.empty(len(rows), ITEM)
        items[["id0", "id1", "id2"]], items["priority"] = rows[["id0", "id1", "id2"]], _priority(rows, now)
        if len(self._items) > LIMIT * 0.9:
            items, self.overflowed = items[items["priority"] > self._items["priority"][-1]], True
        if len(items):
            self._offers.append(items)
        if len(self) > 2 * LIMIT:
            self._sort()

    def take(self, count: int) -> list[bytes]:
        if count and self._offers:
            self._sort()
        taken, self._items = self._items[:count], self._items[count:]
        return hashes_in(taken)

    def _sort(self) -> None:
        items, self._offers = np.concatenate([self._items, *self._offers]), []
        items = items[(-items["priority"]).argsort(kind="stable")]
        items = items[np.sort(np.unique(items["id0"] ^ items["id1"] * 3 ^ items["id2"], return_index=True)[1])]
        self._items, self.overflowed = items[:LIMIT], self.overflowed or len(items) > LIMIT
