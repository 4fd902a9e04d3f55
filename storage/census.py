"""Exact counts of the stored nodes, kept up to date as rows are added and expire."""

from typing import Annotated

import msgspec
import numpy as np

from storage.compiled import READ_ONLY, Array, Longs, inline, kernel, wide
from storage.rows import RESPONSIVE, FrozenRows

PERIOD = 600  # seconds; "the last 24 hours" moves in steps of this size
PERIODS_A_DAY = 86400 // PERIOD
_SLOTS = PERIODS_A_DAY + 2  # a slot for each period of the day, one for older and one for later


@inline
def _count(change: Longs, seen: int, answered: int, oldest: int, step: int) -> None:
    if seen or answered:
        slot = min(max(wide(answered or seen) // PERIOD - oldest + 1, 0), _SLOTS - 1)
        change[2 * slot] += step
        change[2 * slot + 1] += step if answered else 0


@kernel
def _tally(rows: FrozenRows, earlier: Annotated[Array, np.uint32, READ_ONLY], oldest: int, change: Longs) -> int:
    """Returns the time of the latest answer among the rows."""
    latest = 0
    for i in range(len(rows)):
        seen, answered = earlier[2 * i], earlier[2 * i + 1]
        _count(change, seen, answered, oldest, -1)
        if rows[i].flags & RESPONSIVE:
            answered, latest = max(answered, rows[i].last_seen), max(latest, wide(rows[i].last_seen))
        else:
            seen = max(seen, rows[i].last_seen)
        _count(change, seen, answered, oldest, 1)
    return latest


class Census(msgspec.Struct):
    """Every count is a pair: all nodes, and the responsive ones among them."""

    total: tuple[int, int] = (0, 0)
    added: tuple[int, int] = (0, 0)  # like `total`, but expiry does not lower it
    latest_answer: int = 0
    by_period: dict[int, tuple[int, int]] = {}  # of the last day, by the period of `last_seen`

    def add(self, rows: Array, earlier: Array, now: int, sign: int = 1) -> None:
        """Count rows whose earlier times are known. With `sign` -1, take whole nodes out."""
        oldest = now // PERIOD - PERIODS_A_DAY + 1
        change = np.zeros((_SLOTS, 2), np.int64)
        answered = _tally(rows, earlier, oldest, change.ravel())
        change *= sign
        self.total = _plus(self.total, change.sum(axis=0))
        if sign > 0:
            self.added = _plus(self.added, change.sum(axis=0))
            self.latest_answer = answered or self.latest_answer  # not the greatest: clocks go back too
        self.by_period = {period: pair for period, pair in self.by_period.items() if period >= oldest}
        for slot in np.flatnonzero(change[1:-1].any(axis=1)).tolist():
            self.by_period[oldest + slot] = _plus(self.by_period.get(oldest + slot, (0, 0)), change[1 + slot])

    def last_day(self, now: int) -> tuple[int, int]:
        pairs = [pair for period, pair in self.by_period.items() if 0 <= now // PERIOD - period < PERIODS_A_DAY]
        return max(0, sum(pair[0] for pair in pairs)), max(0, sum(pair[1] for pair in pairs))


def _plus(pair: tuple[int, int], change: Array) -> tuple[int, int]:
    return pair[0] + int(change[0]), pair[1] + int(change[1])
