"""Keeps a queue from building on the way out, before it overflows into loss.

A queue adds to every round trip, so it shows in the quickest tenth of them, which depends little on who was asked.
"""

import math

from engine.sweep.board import quantile
from storage.compiled import Array

WINDOW_SECONDS, WINDOW_REPLIES = 0.25, 300
TARGET_SECONDS = 0.1  # of queueing, beside twice the quick round trip itself
FLAT_OUT_SECONDS = 0.7  # at `max`, a queue that never runs empty matters more than exact round trips
FUTILE_SHARE = 0.3  # of the rate; if the delay outlasts such a cut, the path itself has changed


class QueueWatch:
    def __init__(self, now: float, rtts: Array, flat_out: bool = False) -> None:
        self.limit, self._slack = math.inf, FLAT_OUT_SECONDS if flat_out else TARGET_SECONDS
        self._base = self._first_rate = math.inf
        self.worst_delay = self._delay = 0.0  # the worst of the last seconds, and the latest
        self._start = now, 0, rtts

    def watch(self, now: float, queries: int, rtts: Array) -> None:
        """Takes the running totals of queries and of round trips."""
        since, queries_before, rtts_before = self._start
        seconds, sent, window = now - since, queries - queries_before, rtts - rtts_before
        if seconds < WINDOW_SECONDS or (window.sum() < WINDOW_REPLIES and seconds < 20):
            return
        self._start = now, queries, rtts
        # Once sending pauses, only slow replies are left, and they prove nothing.
        if not WINDOW_REPLIES <= window.sum() <= 1.25 * sent:
            self.limit = math.inf if sent < self.limit * seconds / 2 else self.limit
            return
        quick, rate = quantile(window, 0.1) / 1000, sent / seconds
        self._base = min(self._base, quick)
        delay, target = quick - self._base, self._slack + 2 * self._base
        growth, self._delay = (delay - self._delay) / seconds, delay
        self.worst_delay = max(delay + max(0, growth), self.worst_delay * 0.8**seconds)
        if self.limit == math.inf:
            self._first_rate = rate
        if delay < target / 2 or (delay < target and self.limit == math.inf):
            self.limit = self.limit * 1.1 if self.limit < 1.5 * rate else math.inf
        elif self.limit < FUTILE_SHARE * self._first_rate:
            self._base, self._delay, self.limit = quick, 0.0, math.inf
        else:
            self.limit = min(rate, self.limit) * min(max(1 - growth - (delay - target) / 2, 0.7), 1.15)
