"""One sweep by many hosts: its jobs, and the snapshot that their rows and results add up to."""

import time
from collections.abc import Callable, Iterator

import lmdb
import numpy as np

from engine.cluster.messages import GUIDES, Job
from engine.cluster.zones import split
from engine.counters import Count
from engine.procs.chronicle import new_snapshot
from engine.settings import Settings
from engine.sweep.estimate import combined, scaled_up
from engine.sweep.seeds import Nursery, Seeds
from engine.watch.figures import NO_COUNTS
from storage.compiled import Array
from storage.keeper import Chunk, Items, Keeper
from storage.rows import FAMILIES, FAMILY_NAMES, HAS_ID, RESPONSIVE, V4, id_tops, in_zone, joined, keys_of, selected
from storage.snapshots import MEMBERS, MENTIONS, VANTAGES, Estimate, Part, drop, listed, members, short_keys
from storage.store import Meta
from storage.zone import Zone

NODES = [Count.MENTIONED, Count.RESPONSIVE]
RESUME_SECONDS = 86400  # after a longer break, the zones that are done would be of another network


class JointSweep:
    """`hosts` are names. In vantage mode each has a part of its own; otherwise each zone is a part."""

    def __init__(self, keeper: Keeper, settings: Settings, hosts: list[str], vantage: bool) -> None:
        self.keeper, self.store, self.start = keeper, keeper.store, settings.start
        self._counts: dict[int, Array] = {}  # by part, then as a sweep's; once it is concluded, one that is exact
        self.snapshot = new = new_snapshot(settings, self.store.meta().snapshots + 1, [])
        new.vantage = vantage
        zones = split(new.zone, len(hosts))
        new.parts = [Part(new.zone, name) for name in hosts[: len(VANTAGES)]] if vantage else list(map(Part, zones))
        for last in listed(self.store, latest=1) if not vantage else ():
            ours = last.parts and not (last.complete or last.vantage or last.origin)
            if ours and last.zone == new.zone and new.start < last.end + RESUME_SECONDS:
                self.snapshot = last
        for at, part in enumerate(self.snapshot.parts):
            self._counts[at] = NO_COUNTS.totals.copy()
            self._counts[at][V4, NODES] = part.mentioned, part.responsive
        self.resumed = self.snapshot is not new
        self._opened, self._queries_before = time.monotonic(), self.snapshot.queries

    @property
    def open_parts(self) -> list[Part]:
        return [part for part in self.snapshot.parts if not part.complete]

    def jobs(self, tick: Callable[[], None]) -> Iterator[Job]:
        """From one pass over the store. Each zone also gets a few nodes from anywhere, to ask the way."""
        zones = sorted({part.zone for part in self.open_parts})
        firsts = np.array([Zone.of(zone).prefix for zone in zones], np.uint64) << np.uint64(32)
        nursery = Nursery(self.store, self.snapshot.zone, self.start)
        found: dict[str, list[list[Seeds]]] = {zone: [[] for _ in FAMILIES] for zone in zones}
        for family in FAMILIES:
            guides = GUIDES
            for seeds in nursery.seeds(family) if zones else ():
                order = id_tops(seeds.rows).argsort()
                pieces = np.split(order, id_tops(seeds.rows)[order].searchsorted(firsts))[1:]
                for zone, piece in zip(zones, pieces, strict=True):
                    inside = piece[in_zone(selected(seeds.rows, piece), Zone.of(zone))]
                    wanted = np.union1d(inside, np.arange(min(guides, len(order))))
                    found[zone][family].append(Seeds(selected(seeds.rows, wanted), seeds.ranks[wanted]))
                guides = max(0, guides - len(order))
                tick()
        for zone in zones:
            by_family = [_together(pieces, family) for family, pieces in enumerate(found.pop(zone))]
            yield Job(self.snapshot.number, zone, by_family, nursery.seeds_first)

    def note(self, part: Part, counts: Array | None = None) -> None:
        """Take a host's word on how far it is. A zone that is done again starts from nothing."""
        for at, held in enumerate(self.snapshot.parts):
            if not held.complete and (held.host == part.host if self.snapshot.vantage else held.zone == part.zone):
                self.snapshot.parts[at], self._counts[at] = part, self._counts[at] if counts is None else counts

    def counts(self) -> Array:
        return np.asarray((np.max if self.snapshot.vantage else np.sum)(list(self._counts.values()), axis=0))

    def progress(self, by_host: dict[str, float]) -> float:
        parts = self.snapshot.parts
        shares = [1.0 if part.complete else by_host.get(part.host, 0) for part in parts]
        return 1.0 if self.snapshot.complete else float(np.average(shares, weights=[0.5 ** len(p.zone) for p in parts]))

    def update(self, queries: int) -> None:
        """`queries` are all that this driver's hosts have sent for the sweep."""
        snapshot, parts = self.snapshot, self.snapshot.parts
        snapshot.mentioned, snapshot.responsive = self.counts()[:, NODES].sum(axis=0).tolist()
        snapshot.end, snapshot.queries = int(time.time()), self._queries_before + queries
        snapshot.rate = round(queries / max(time.monotonic() - self._opened, 0.1), 1)
        snapshot.loss = round(sum(p.loss * p.queries for p in parts) / max(1, sum(p.queries for p in parts)), 4)

    def add(self, host: str, chunks: list[Chunk]) -> None:
        """Commit a host's rows, and the record as it stands."""
        snapshot, lists = self.snapshot, list[Items]()
        kinds = [kind for kind, part in zip(VANTAGES, snapshot.parts, strict=False) if part.host == host]
        for family, rows in chunks:
            keys, flags = short_keys(keys_of(rows), family), rows["flags"]
            lists.append((MENTIONS, family, keys[flags & HAS_ID != 0]))
            for kind in kinds if snapshot.vantage else ():
                lists.append((kind, family, keys[(flags & RESPONSIVE != 0) & in_zone(rows, Zone.of(snapshot.zone))]))
            snapshot.families = sorted({*snapshot.families, family})
        if snapshot.families:  # a sweep in which nobody answers is not kept
            self.keeper.add(chunks, int(time.time()), snapshot, lists)

    def conclude(self, finished: bool) -> None:
        """Count each node once: an address can be named in several zones, and a zone can be done twice."""
        snapshot, exact = self.snapshot, NO_COUNTS.totals.copy()
        for family in FAMILIES:
            exact[family, NODES] = [
                len(members(self.store, snapshot.number, family, kind=k)) for k in (MENTIONS, MEMBERS)
            ]
        self._counts, (snapshot.mentioned, snapshot.responsive) = {0: exact}, exact[:, NODES].sum(axis=0).tolist()
        done = [part for part in snapshot.parts if part.complete]
        snapshot.complete = bool(done and finished) if snapshot.vantage else not self.open_parts
        if snapshot.vantage:
            done = sorted(done, key=lambda part: part.responsive)[-1:]
        snapshot.estimates = {name: guess for name in FAMILY_NAMES if (guess := _estimate(done, name))}
        snapshot.estimate = combined(list(snapshot.estimates.values())) if done else None
        if snapshot.estimate and not snapshot.complete:
            live = snapshot.estimate.size / 2 ** len(snapshot.zone)
            snapshot.estimate.coverage = round(min(1, snapshot.responsive / max(live, 1)), 4)

        def edit(txn: lmdb.Transaction, _: Meta) -> None:
            snapshot.write(txn)
            if snapshot.complete or snapshot.vantage:
                drop(txn, MENTIONS, snapshot.number)

        if snapshot.families:
            self.store.change(edit)


def _together(pieces: list[Seeds], family: int) -> Seeds:
    ranks: Array = np.concatenate([np.zeros(0, np.uint8), *(piece.ranks for piece in pieces)])
    return Seeds(joined([piece.rows for piece in pieces], family), ranks)


def _estimate(parts: list[Part], family: str) -> Estimate | None:
    parts = [part for part in parts if family in part.estimates]
    share = sum(2.0 ** -len(part.zone) for part in parts)
    return scaled_up(combined([part.estimates[family] for part in parts]), share) if parts else None
