"""Steers a whole crawl: a course for each address family, and one governor for the link."""

import math

import numpy as np

from engine.counters import Count
from engine.sweep.board import COHORT_MS, COHORTS, Board
from engine.sweep.course import RIPE, Course, Plan
from engine.sweep.governor import Governor, Spell
from engine.sweep.queueing import QueueWatch
from storage.compiled import Array

WHOLE_NETWORK = Plan()
DROP_SHARE = 0.005  # of replies, that the kernel may drop before the rate falls


class Conductor:
    """Times are seconds on the crawl's own clock."""

    def __init__(self, board: Board, families: list[int], ceiling: float) -> None:
        self.board, self.families = board, families
        self.governor = Governor(ceiling)
        self.courses: list[Course] = []
        self.sweep = 0
        self._cohort = 0
        self._queue = QueueWatch(0.0, board.rtts.sum(axis=(0, 1)), flat_out=ceiling == math.inf)
        self._counted = np.zeros((COHORTS, 3), np.int64)
        self._checked_at, self._checked = 0.0, board.totals().sum(axis=0)

    def start_sweep(self, plan: Plan = WHOLE_NETWORK) -> None:
        self.sweep += 1
        self.courses = [Course(self.board, family, self.sweep, self.governor.rate, plan) for family in self.families]

    @property
    def done(self) -> bool:
        return all(course.done for course in self.courses)

    @property
    def loss(self) -> float:
        return max((course.loss for course in self.courses), default=0.0)

    def counts(self) -> Array:
        """This sweep's, by family."""
        counts = np.zeros((2, len(Count)), np.int64)
        for course in self.courses:
            counts[course.family] = course.counts()[: len(Count)]
        return counts

    def steer(self, now: float) -> None:
        self._judge_link(now)
        self._judge_sockets(now)
        self._queue.watch(now, int(self.board.totals()[:, Count.QUERIES].sum()), self.board.rtts.sum(axis=(0, 1)))
        self.governor.queue_limit = self._queue.limit
        for course in self.courses:
            course.steer(now, self.governor)

    def _judge_link(self, now: float) -> None:
        timeouts = [course.orders["timeout"] for course in self.courses if course.size] or [math.inf]
        ripe = int(1000 * (now - self._queue.worst_delay) - RIPE * min(max(timeouts), 8000)) // COHORT_MS
        for cohort in range(max(self._cohort, ripe - COHORTS // 2), ripe):
            totals = self.board.cohorts[:, cohort % COHORTS].sum(axis=0)
            # A slot is used again every 102 s, so what it gained after its turn is cleared half-way.
            old = (cohort + COHORTS // 2) % COHORTS
            self._counted[old] = self.board.cohorts[:, old].sum(axis=0)
            times = cohort * COHORT_MS / 1000, (cohort + 1) * COHORT_MS / 1000
            sent, probes, answered = (totals - self._counted[cohort % COHORTS]).tolist()
            if doubted_from := self.governor.judge(now, Spell(*times, sent, probes, max(0, probes - answered))):
                for course in self.courses:
                    course.order_review(round(1000 * doubted_from))
        self._cohort = max(self._cohort, ripe)

    def _judge_sockets(self, now: float) -> None:
        if now >= self._checked_at + 0.2:
            totals = self.board.totals().sum(axis=0)
            change = totals - self._checked
            if change[Count.KERNEL] > DROP_SHARE * change[Count.REPLIES] + 10:
                self.governor.dropped(now, change[Count.QUERIES] / (now - self._checked_at))
            self._checked_at, self._checked = now, totals
