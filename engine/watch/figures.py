"""One set of figures, taken once a second, feeds the status line, Prometheus and the summary."""

import abc
import math
import shutil
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from engine.counters import Count
from engine.procs.supervisor import Supervisor
from engine.settings import Settings
from engine.sweep.board import BINS
from engine.torrents.messages import Funnel
from storage.compiled import Array

TARGET_A_DAY = 10_000_000
DAY = 86400
KINDS = ("mentioned", "responsive")
LIMITS = ("setting", "cpu", "home_router", "public_address", "conntrack", "backoff", "writer", "frontier")
HOST_STATES = ("starting", "sweeping", "idle", "failed")
RATE_SECONDS, NEW_SECONDS = 3, 60  # new nodes arrive flush by flush, so their rate needs longer


class Counters(NamedTuple):
    """They only grow."""

    totals: Array
    rtts: Array
    funnel: Array


NO_COUNTS = Counters(*(np.zeros(shape, np.int64) for shape in ((2, len(Count)), BINS, len(Funnel))))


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
    hosts: "dict[str, HostFigures]"  # of a cluster

    @property
    def projected(self) -> Array:
        """Unique nodes a day, by kind: at the pace of new nodes, or as the last 24 hours prove."""
        return np.asarray(np.maximum(self.new_a_second * DAY, self.last_day.sum(axis=0)))


@dataclass(frozen=True)
class HostFigures:
    state: str  # one of HOST_STATES
    zone: str
    figures: Figures | None  # while its engine runs


class Watcher(abc.ABC):
    """What a crawl on one host and the driver of a cluster work out alike: rates, and the figures of the stores."""

    def __init__(self, settings: Settings, ledger: Any, signals: Any) -> None:
        """`signals` are the indexer's, or None."""
        self.settings, self._ledger, self._signals = settings, ledger, signals
        self._started, self._added_before = time.monotonic(), ledger["added"].copy()
        self._history: deque[tuple[float, Array | int, Array | int]] = deque([(0.0, 0, 0)], NEW_SECONDS + 1)
        self.latest: Figures = self.take()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._started >= self.latest.seconds + 1

    @abc.abstractmethod
    def take(self) -> Figures: ...

    def _complete(self, totals: Array, funnel: Array, **others: Any) -> Figures:
        now, ledger = time.monotonic() - self._started, self._ledger.copy()
        new = ledger["added"] - self._added_before
        self._history.append((now, totals.sum(axis=0), new.sum(axis=0)))
        recent, oldest = self._history[max(0, len(self._history) - 1 - RATE_SECONDS)], self._history[0]
        torrents, store_bytes = None, int(ledger["bytes"])
        if self._signals is not None:
            gauges = (int(self._signals[name]) for name in ("torrents", "hashes", "queued", "in_progress"))
            torrents, store_bytes = TorrentFigures(funnel, *gauges), store_bytes + int(self._signals["bytes"])
        quota = self.settings.quota_mb * 10**6 or math.inf
        self.latest = Figures(
            seconds=now,
            totals=totals,
            stored=ledger["stored"],
            last_day=ledger["last_day"],
            new=new,
            new_a_second=(new.sum(axis=0) - oldest[2]) / max(now - oldest[0], 1),
            per_second=(totals.sum(axis=0) - recent[1]) / max(now - recent[0], 1e-3),
            flushes=int(ledger["flushes"]),
            flush_seconds=float(ledger["flush_seconds"]),
            store_bytes=store_bytes,
            free_bytes=int(max(0, min(shutil.disk_usage(self.settings.data).free, quota - store_bytes))),
            torrents=torrents,
            **others,
        )
        return self.latest


class Observer(Watcher):
    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor, crew = supervisor, supervisor.crew
        super().__init__(crew.settings, crew.ledger, crew.commons.signals if crew.commons else None)

    def counters(self) -> Counters:
        board, commons = self.supervisor.crew.board, self.supervisor.crew.commons
        funnel = commons.counts.sum(axis=0) if commons else NO_COUNTS.funnel
        return Counters(board.totals()[:, : len(Count)], board.rtts.sum(axis=(0, 1)), funnel)

    def take(self) -> Figures:
        supervisor, crew, conductor = self.supervisor, self.supervisor.crew, self.supervisor.conductor
        sweep, closed = conductor.counts(), crew.control["closing"] >= conductor.sweep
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
        return self._complete(
            **self.counters()._asdict(),
            sweep=sweep,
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
            hosts={},
        )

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
