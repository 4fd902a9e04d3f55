"""Slows lookups and dials when replies collapse. The sweep's governor is blind between sweeps, and `fetch` has none."""

import logging
import math

from engine.sweep.governor import FLOOR

SPELL_QUERIES, SPELL_SECONDS = 100, 2.0  # the least of each, before a judgement
LEAST_USUAL = 0.15  # the share answered: about half on the live network, less among nodes stored long ago
log = logging.getLogger("dhtsweep")


class Backoff:
    def __init__(self) -> None:
        self.limit = math.inf  # a second
        self._usual, self._before = LEAST_USUAL, math.inf
        self._start, self._sent, self._answered = 0.0, 0, 0

    def judge(self, sent_at: float, answered: bool) -> None:
        """Call it for every query, in the order sent."""
        self._start = self._start if self._sent else sent_at
        self._sent, self._answered = self._sent + 1, self._answered + answered
        if self._sent < SPELL_QUERIES or sent_at < self._start + SPELL_SECONDS:
            return
        share, rate = self._answered / self._sent, self._sent / (sent_at - self._start)
        if share < self._usual / 2:
            if self.limit == math.inf:
                self._before = rate
                log.warning("Only %.0f%% of lookups are answered, so fetching slows down.", 100 * share)
            self.limit = max(min(rate, self.limit) / 2, FLOOR)
        else:
            self.limit = 1.5 * self.limit if self.limit < self._before else math.inf
        self._usual = max(0.9 * self._usual + 0.1 * share, LEAST_USUAL)
        self._sent = self._answered = 0
