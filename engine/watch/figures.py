"""One set of figures, taken once a second, feeds the status line, Prometheus and the summary."""

import math
import shutil
from collections import deque
from dataclasses import dataclass

import numpy as np

from engine.counters import Count
from engine.procs.supervisor import Supervisor
from storage.compiled import Array

TARGET_A_DAY = 10_000_000
DAY = 86400
KINDS = ("mentioned", "responsive")
LIMITS = ("setting", "cpu", "home_router", "public_address", "conntrack", "backoff", "writer", "frontier")
RATE_SECONDS, NEW_SECONDS = 3, 60  # new nodes arrive flush by flush, so their rate needs longer


@dataclass(frozen=True)
class TorrentFigures:
    funnel: Array  # by Funnel, in this run
    stored: int
    hashes: int
    queued: int
    in_progress: int


@dataclass(frozen=True)
class Figures:
    """Arrays are by family, then by count or kind."""

    seconds: float
    totals: Array
    sweep: Array  # the counts of the current sweep
    stored: Array
    last_day: Array
    new: Array  # nodes that the store did not have before
    new_a_second: Array  # by kind
    per_second: Array  # by count
    rtts: Array
    sweep_number: int
    sweeps_done: int
    progress: float
    resting: bool  # between sweeps, with nothing wrong
    loss: float
    rate_limit: float
    limit: str
    advice: str
    queues: dict[str, int]
    usage: dict[str, tuple[float, int]]
    restarts: dict[str, int]
    flushes: int
    flush_seconds: float
    store_bytes: int
    free_bytes: int
    torrents: TorrentFigures | None

    @property
    def projected(self) -> Array:
        """Unique nodes a day, by kind: at the pace of new nodes, or as the last 24 hours prove."""
        return np.asarray(np.maximum(self.new_a_second * DAY, self.last_day.sum(axis=0)))


class Observer:
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self._added_before = supervisor.crew.ledger["added"].copy()
        self._history: deque[tuple[float, Array, Array]] = deque(maxlen=NEW_SECONDS + 1)
        self._history.append((supervisor.started, np.zeros_like(supervisor.crew.board.totals()[0]), np.zeros(2)))
        self.latest = self.take()

    def take(self) -> Figures:
        supervisor, crew = self.supervisor, self.supervisor.crew
        now, totals, sweep = crew.now(), crew.board.totals(), supervisor.conductor.counts()
        ledger, conductor = crew.ledger.copy(), supervisor.conductor
        new = ledger["added"] - self._added_before
        self._history.append((now, totals.sum(axis=0), new.sum(axis=0)))
        recent, oldest = self._history[max(0, len(self._history) - 1 - RATE_SECONDS)], self._history[0]
        closed = crew.control["closing"] >= conductor.sweep
        queues = {
            name: 0 if closed else int(crew.board.standings[name].sum())
            for name in ("backlog", "retries", "deferred", "in_flight")
        }
        counts = sweep.sum(axis=0)
        queues["replies"] = 0 if closed else max(0, int(counts[Count.HANDED] - counts[Count.HEARD]))
        queues["contacts"] = 0 if closed else max(0, int(counts[Count.FORWARDED] - counts[Count.TAKEN]))
        queues["unwritten"] = int(crew.desks["unwritten"].sum())
        size = max(sum(course.size for course in conductor.courses), counts[Count.KNOWN], 1)
        left = size - counts[Count.FIRST_QUERIES] + queues["retries"]
        limit, advice = self._limit(queues)
        torrents, store_bytes = None, int(ledger["bytes"])
        if commons := crew.commons:
            gauges = (int(commons.signals[name]) for name in ("torrents", "hashes", "queued", "in_progress"))
            torrents = TorrentFigures(commons.counts.sum(axis=0), *gauges)
            store_bytes += int(commons.signals["bytes"])
        self.latest = Figures(
            seconds=now - supervisor.started,
            totals=totals,
            sweep=sweep,
            stored=ledger["stored"],
            last_day=ledger["last_day"],
            new=new,
            new_a_second=(new.sum(axis=0) - oldest[2]) / max(now - oldest[0], 1),
            per_second=(totals.sum(axis=0) - recent[1]) / max(now - recent[0], 1e-3),
            rtts=crew.board.rtts.sum(axis=(0, 1)),
            sweep_number=conductor.sweep,
            sweeps_done=supervisor.sweeps_done,
            progress=1.0 if conductor.done else min(0.99, counts[Count.QUERIES] / max(1, counts[Count.QUERIES] + left)),
            resting=bool(closed and conductor.done and counts[Count.REPLIES]),
            loss=conductor.loss,
            rate_limit=conductor.governor.rate,
            limit=limit,
            advice=advice,
            queues=queues,
            usage=supervisor.children.usage(),
            restarts=dict(supervisor.children.restarts),
            flushes=int(ledger["flushes"]),
            flush_seconds=float(ledger["flush_seconds"]),
            store_bytes=store_bytes,
            free_bytes=self._free_bytes(store_bytes),
            torrents=torrents,
        )
        return self.latest

    def _limit(self, queues: dict[str, int]) -> tuple[str, str]:
        supervisor = self.supervisor
        if supervisor.crew.desks["held_up"].any():
            return "writer", "waiting for the store; a faster disk lifts it"
        if cause := supervisor.conductor.governor.cause:
            fix = "raise net.core.rmem_max" if "kernel" in cause else "it recovers by itself"
            return "backoff", f"backed off, as {cause}; {fix}"
        if not queues["backlog"] + queues["retries"]:
            return "frontier", "nobody left to ask just now"
        return supervisor.ceiling.name, supervisor.ceiling.advice

    def _free_bytes(self, used: int) -> int:
        crew = self.supervisor.crew
        quota = crew.settings.quota_mb * 10**6 or math.inf
        return int(max(0, min(shutil.disk_usage(crew.folder).free, quota - used)))
