"""The supervisor's record of the current sweep, which the writer stores as its snapshot."""

import time

import msgspec

from engine import VERSION
from engine.counters import Count
from engine.procs.crew import Crew
from engine.settings import Settings
from engine.sweep.conductor import Conductor
from engine.sweep.estimate import combined
from storage.rows import FAMILY_NAMES
from storage.snapshots import Snapshot

RECORDED = ("procs", "rate", "start", "edges", "interval", "ipv6")


def new_snapshot(settings: Settings, number: int, families: list[int]) -> Snapshot:
    recorded = {name: getattr(settings, name) for name in RECORDED}
    recorded |= {"procs": settings.workers, "exclusions": len(settings.exclude)}
    return Snapshot(number, int(time.time()), 0, settings.zone, VERSION, recorded, families)


class Chronicle:
    def __init__(self, crew: Crew, conductor: Conductor, number: int) -> None:
        self.crew, self.conductor, self._opened = crew, conductor, crew.now()
        self.snapshot = new_snapshot(crew.settings, number, conductor.families)
        self.update()

    def update(self) -> None:
        snapshot, seconds = self.snapshot, self.crew.now() - self._opened
        self._count()
        snapshot.rate = round(snapshot.queries / max(seconds, 0.1), 1)
        snapshot.end, snapshot.loss = snapshot.start + round(seconds), round(self.conductor.loss, 4)
        self._post()

    def conclude(self, complete: bool, intact: bool) -> None:
        """Call it once every sender has closed. A sweep that lost a sender allows no estimate."""
        self._count()
        self.snapshot.complete = complete
        if intact:
            self.snapshot.estimates = {FAMILY_NAMES[c.family]: c.estimate(complete) for c in self.conductor.courses}
            self.snapshot.estimate = combined(list(self.snapshot.estimates.values()))
        self._post()
        self.crew.control["concluded"] = self.conductor.sweep

    def _count(self) -> None:
        snapshot, counts = self.snapshot, self.conductor.counts().sum(axis=0).tolist()
        snapshot.mentioned, snapshot.responsive = counts[Count.MENTIONED], counts[Count.RESPONSIVE]
        snapshot.queries = counts[Count.QUERIES]

    def _post(self) -> None:
        self.crew.post(msgspec.json.encode(self.snapshot))
