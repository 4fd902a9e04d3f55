"""Steers the sweep of one address family from the senders' tallies, and tells when it is done.

A sweep spreads with far targets, then asks every address once for what is unknown near it, and
closes with waves of repeated queries for as long as they find live nodes.
"""

import math
from collections import deque
from typing import NamedTuple

from engine.counters import Count
from engine.memory import release
from engine.sweep.board import BINS_AN_OCTAVE, MAX_DEPTH, MIN_DEPTH, Board, quantile
from engine.sweep.estimate import estimate
from engine.sweep.governor import Governor
from engine.sweep.idspace import BEST_VIEW
from storage.compiled import Array
from storage.snapshots import Estimate
from storage.zone import Zone

SPREAD_SHARE = 1 / 5  # of the network, known before targets turn local
SURVEY_SHARE, SURVEY_SIZE = 0.15, 20_000  # of the nodes, in a first sweep of at least this size
GUIDES = 32
ZONE_WAVES, ZONE_WAVE_SECONDS = 5, 0.25  # times larger, if sent so quickly: then time counts for more than queries
SCOUT_SHARE, FIRST_SCOUTED, SCOUT_RATE = 1 / 256, 20, 5000
FIRM_SAMPLES = 64
RIPE = 1.25  # timeouts after which the probes of a cohort are judged
FORGED_DENSITY = 256  # times the usual one
FIRST_TIMEOUT, TIMEOUTS = 1.5, (0.25, 8.0)  # seconds
# The share of live nodes that loss may pass off as silent after 2, 3, ... attempts. Each further
# attempt costs as much as the last and finds less, so more is let go.
MISSED_SHARES = (0.0042, 0.007, 0.008, 0.009)
WAVE_SHARE, SMALLEST_WAVE = 0.03, 110  # queries in a wave, as a share of the responsive nodes
WAVE_EVIDENCE = 190  # queries needed to judge the waves
LEAST_YIELD = 0.005  # live nodes found a query
STRAGGLERS = 0.001  # of the responsive nodes: so few open queries, mostly to silent addresses, are not waited for
REOPEN_SHARE = 0.02  # growth after the waves have ended, as when a retry opens a new region


def attempts_for(loss: float) -> int:
    enough = (attempts for attempts, share in enumerate(MISSED_SHARES, 2) if loss**attempts <= share)
    return next(enough, len(MISSED_SHARES) + 2)


class Plan(NamedTuple):
    zone: Zone = Zone()
    edges: bool = False
    cold: bool = True  # no stored nodes to start from


class Course:
    def __init__(self, board: Board, family: int, sweep: int, rate: float, plan: Plan) -> None:
        self.board, self.family, self.plan = board, family, plan
        self.size = 0.0  # of the zone as routing tables hold it, silent nodes included
        self.loss = self._slow_share = 0.0  # a slow reply is too late for a probe, but not lost
        self.done = False
        self.on_hold = False  # routers may still be added
        self._start = board.counts[family].sum(axis=0)
        self._rtts, self._spacings = board.rtts[family].sum(axis=0), board.spacings[family].sum(axis=0)
        self._settle, self._linger = FIRST_TIMEOUT, FIRST_TIMEOUT
        self._first_queries: deque[tuple[float, int]] = deque()
        self._waving, self._wave_share = True, WAVE_SHARE
        self._wave_ended = self._idle_since = math.inf
        self._known_at_wave = 0
        self._judged = (0, 0)  # wave queries and late finds at the last judgement
        for array in board.shared_atlases[family] if board.shared_atlases else ():
            release(array)
        self.orders = orders = board.orders[family]
        for field in ("depth", "survey", "expected", "tightest", "wave", "pardon_from"):
            orders[field] = 0
        orders["spreading"], orders["own_share"], orders["attempts"] = 1, 0.5, 2
        zone = plan.zone
        orders["zone_bits"], orders["zone_prefix"], orders["zone_mask"] = zone.bits, zone.prefix, zone.mask
        orders["edges"], orders["guides"] = plan.edges, GUIDES // board.senders + 2
        self._order_start(rate)
        orders["timeout"], orders["sweep"] = 1000 * FIRST_TIMEOUT, sweep

    def counts(self) -> Array:
        """This sweep's counts."""
        counts: Array = self.board.counts[self.family].sum(axis=0) - self._start
        return counts

    def estimate(self, complete: bool, scaled: bool = True) -> Estimate:
        """Call it once every sender has called its roll. Unscaled, a complete sweep's is of its zone alone."""
        roll, attempts = self.board.rolls[self.family].sum(axis=0), int(self.orders["attempts"])
        return estimate(roll, self.counts(), self.plan.zone.bits * scaled, self.loss, attempts if complete else None)

    def order_review(self, pardon_from: int = 0) -> None:
        """Queries sent since `pardon_from`, in milliseconds, may have been lost on our own link."""
        if self.reviewed() or not self.orders["pardon_from"]:
            self.orders["pardon_from"] = pardon_from
        self.orders["review"] += 1

    def reviewed(self) -> bool:
        return bool((self.board.standings[self.family]["review"] == self.orders["review"]).all())

    def steer(self, now: float, governor: Governor) -> None:
        standings = self.board.standings[self.family].copy()
        if self.done or (standings["sweep"] != self.orders["sweep"]).any():
            return
        counts = self.counts().tolist()
        self._learn_round_trips()
        self._learn_size(counts)
        if counts[Count.RESPONSIVE] >= GUIDES:
            self.orders["guides"] = 0
        self._order_start(governor.rate)
        self.loss = max(0.0, float(1 - (1 - governor.loss) / (1 - self._slow_share)))
        if (attempts := attempts_for(self.loss + governor.loss_error)) != self.orders["attempts"]:
            raised, self.orders["attempts"] = attempts > self.orders["attempts"], attempts
            if raised:
                self.order_review()
        in_transit = counts[Count.FORWARDED] != counts[Count.TAKEN] or not self.reviewed()
        settled = not (standings["busy"].any() or in_transit or self.on_hold or governor.in_doubt)
        open_ends = standings["in_flight"].sum() + standings["deferred"].sum()
        if not governor.in_doubt:
            self._run_waves(now, counts, standings, governor.rate, idle=settled and not open_ends)
        finished = settled and not self._waving and open_ends <= STRAGGLERS * counts[Count.RESPONSIVE]
        self._idle_since = min(self._idle_since, now) if finished else math.inf
        self.done = now - self._idle_since >= self._linger

    def _order_start(self, rate: float) -> None:
        nodes = min(max(SCOUT_SHARE * self.size, FIRST_SCOUTED), rate / 50) if rate >= SCOUT_RATE else 0
        nodes = 0 if self.plan.edges else nodes  # a scout's reply gives no edges
        sparse = max(SPREAD_SHARE * self.size / 3, FIRM_SAMPLES) if self.orders["spreading"] else 0
        self.orders["sparse"] = math.ceil(sparse / self.board.senders)
        self.orders["scouted"] = math.ceil(nodes / self.board.senders) if self.orders["spreading"] else 0

    def _learn_round_trips(self) -> None:
        rtts = self.board.rtts[self.family].sum(axis=0) - self._rtts
        if (samples := rtts.sum()) >= 8:
            # Few samples, or early ones, have not seen the tail.
            timeout = quantile(rtts, 0.98) / 1000 * (1.1 + 4 / math.sqrt(samples))
            timeout = min(max(timeout, TIMEOUTS[0]), TIMEOUTS[1])
            self.orders["timeout"] = 1000 * timeout
            self._slow_share = rtts[math.ceil(BINS_AN_OCTAVE * math.log2(1000 * RIPE * timeout)) :].sum() / samples
            self._settle, self._linger = min(timeout, quantile(rtts, 0.75) / 1000 + 0.03), timeout / 2

    def _learn_size(self, counts: list[int]) -> None:
        spacings = self.board.spacings[self.family].sum(axis=0) - self._spacings
        samples, orders = spacings.sum(), self.orders
        if not samples and not orders["wave"]:
            return
        spacing = quantile(spacings, 0.5) if samples else 2 ** (32 - self.plan.zone.bits)
        bits = self.plan.zone.bits
        self.size = max(
            2 ** (32 - bits) / spacing / BEST_VIEW, min(counts[Count.MENTIONED], 4 * counts[Count.RESPONSIVE]), 1
        )
        wanted = min(max(math.log2(self.size) + bits + 1.1, MIN_DEPTH), MAX_DEPTH)
        depth = int(orders["depth"])
        # A new depth starts with an empty map, so it has to be clearly better.
        if abs(wanted - depth) > (0.5 if orders["spreading"] else 1.0):
            depth = round(wanted)
        orders["density"], orders["ball"] = (
            self.size * 2.0 ** (bits - depth),
            min(max(spacing * 2 ** (depth - 32), 1), 16),
        )
        orders["depth"], orders["tightest"] = depth, spacing / FORGED_DENSITY if samples >= FIRM_SAMPLES else 0
        orders["own_share"] = 0.5 if samples < FIRM_SAMPLES else 0.05
        few_known = counts[Count.KNOWN] < SPREAD_SHARE * self.size or samples < FIRM_SAMPLES / 8
        orders["spreading"] = few_known and not orders["wave"]
        orders["expected"] = self.size / self.board.senders if samples >= 3 else 0

    def _run_waves(self, now: float, counts: list[int], standings: Array, rate: float, idle: bool) -> None:
        self._first_queries.append((now, counts[Count.FIRST_QUERIES]))
        while len(self._first_queries) > 1 and self._first_queries[1][0] <= now - self._settle:
            self._first_queries.popleft()
        responsive = counts[Count.RESPONSIVE]
        asked, found = counts[Count.WAVE_QUERIES] - self._judged[0], counts[Count.LATE_FINDS] - self._judged[1]
        if not self._waving:
            self._waving = counts[Count.KNOWN] > (1 + REOPEN_SHARE) * self._known_at_wave
            return
        # A wave is wasted on what the first queries still in flight are about to find.
        unheard = standings["backlog"].sum() + counts[Count.FIRST_QUERIES] - self._first_queries[0][1]
        if (standings["wave"] != self.orders["wave"]).any() or (unheard > 0.02 * counts[Count.KNOWN] and not idle):
            return
        if not counts[Count.REPLIES] or (self.orders["spreading"] and not idle):
            self._waving = bool(counts[Count.REPLIES]) or not idle
            return
        self._known_at_wave = counts[Count.KNOWN]
        if self.orders["wave"]:
            self._wave_ended = min(self._wave_ended, now)
            if now < self._wave_ended + 2 * self._settle:  # the finds must be named, and then answer
                return
            if asked >= WAVE_EVIDENCE:
                self._judged = counts[Count.WAVE_QUERIES], counts[Count.LATE_FINDS]
                self._waving = found >= max(LEAST_YIELD * asked, 1 if responsive < WAVE_EVIDENCE else 2)
                self._wave_share = WAVE_SHARE * min(max(found / asked / LEAST_YIELD / 4, 1), 3)
            if idle and standings["exhausted"].all():
                self._judged, self._waving = (counts[Count.WAVE_QUERIES], counts[Count.LATE_FINDS]), False
            if not self._waving or (standings["exhausted"].all() and now < self._wave_ended + 4 * self._linger):
                return
        self._wave_ended = math.inf
        if self.plan.cold and not self.plan.zone.bits and self.size >= SURVEY_SIZE and not self.orders["survey"]:
            self.orders["survey"] = SURVEY_SHARE * counts[Count.KNOWN] / self.board.senders
        size = self._wave_share * responsive
        hurried = min(ZONE_WAVES * size, ZONE_WAVE_SECONDS * rate) if self.plan.zone.bits else 0
        self.orders["wave_size"] = math.ceil(max(size, hurried, SMALLEST_WAVE) / self.board.senders)
        self.orders["spreading"] = 0
        self.orders["wave"] += 1
