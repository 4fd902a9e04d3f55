"""The indexer: takes tips, hands out jobs and records their outcomes. It has no sockets."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from engine.torrents import agenda, clerk
from engine.torrents.messages import Funnel, Job, Outcome, Report, Tips
from storage.compiled import Array
from storage.torrents import rests
from storage.torrents.curator import Curator
from storage.torrents.record import State
from storage.torrents.rules import Rules
from storage.torrents.sightings import SIGHTING, hashes_in, joined, noted
from storage.torrents.table import get_rows, slice_after

COMMIT_SECONDS, COMMIT_BYTES = 1.0, 4 << 20
FOLD_HASHES_A_SECOND = 25_000  # a fold may rewrite the whole table, so this holds writes to about 4 MB a second
MAX_JOURNAL = 1_000_000  # rows
MAX_ANNOUNCES, MAX_REMEMBERED = 10_000, 100_000  # the oldest go first
LEASE_SECONDS = 30.0  # without a report, before a fetcher's jobs go to others
LAP_REST, SLOW_SLICE_SECONDS = 60.0, 1.0
FORGET_SECONDS = 30 * 86400  # after the last sighting of a hash that was never fetched


@dataclass
class Lease:
    heard_at: float = 0.0
    jobs: dict[bytes, int | None] = field(default_factory=dict)  # earlier attempts; None for an announced peer


class Indexer:
    """Call `work` again and again. `counts` is a row for the funnel."""

    def __init__(self, curator: Curator, counts: Array, once: bool) -> None:
        self.curator, self.counts = curator, counts
        self.hurried = False  # fold at once
        self._since = int(time.time()) if once else None
        self._agenda, self._leases = agenda.Agenda(), dict[bytes, Lease]()
        self._announces, self._remembered = OrderedDict[bytes, list[bytes]](), OrderedDict[bytes, None]()
        self._tips: list[Tips] = []
        self._outcomes: list[tuple[Outcome, int | None]] = []
        self._unfolded: set[bytes] = set()  # tried, though the table does not say so yet
        self._folding: set[bytes] = set()
        self._tip_bytes, self._journal_rows = 0, 1  # an earlier life may have left some
        self._committed_at = self._folded_at = self._scan_at = 0.0
        self._fold: Iterator[Array] | None = None
        self._scanned: bytes | None = b""  # up to this hash; None between laps
        self._first_lap = self._urgent_lap = True
        self._enforcing = curator.enforce()

    @property
    def queued(self) -> int:
        return len(self._agenda) + len(self._announces)

    @property
    def in_progress(self) -> int:
        return sum(len(lease.jobs) for lease in self._leases.values())

    @property
    def full(self) -> bool:
        """Take no tips until it is over."""
        return self._tip_bytes >= COMMIT_BYTES or self._journal_rows >= MAX_JOURNAL

    @property
    def written(self) -> bool:
        """All that it has heard is in the table."""
        return not (self._tips or self._outcomes or self._journal_rows or self._fold)

    @property
    def idle(self) -> bool:
        """And every hash that is due has been tried."""
        unseen = self._scanned is not None or self._agenda.overflowed
        return self.written and not (self.queued or self.in_progress or unseen)

    def set_rules(self, rules: Rules) -> None:
        self.curator.rules = rules
        self._enforcing = self.curator.enforce()

    def hear(self, tips: Tips) -> None:
        self._tips.append(tips)
        self._tip_bytes += len(tips.sightings) + len(tips.rests)
        for infohash, peer in tips.announces:
            if infohash + peer not in self._remembered:
                self._remembered[infohash + peer] = None
                self._announces[infohash] = [peer, *self._announces.pop(infohash, [])[:15]]
        for table, limit in ((self._announces, MAX_ANNOUNCES), (self._remembered, MAX_REMEMBERED)):
            while len(table) > limit:
                table.popitem(last=False)

    def serve(self, report: Report) -> list[Job]:
        lease = self._leases.setdefault(report.fetcher, Lease())
        lease.heard_at = time.monotonic()
        for outcome in report.outcomes:
            self._outcomes.append((outcome, attempts := lease.jobs.pop(outcome.infohash, 0)))
            if attempts is not None or outcome.state:
                self._unfolded.add(outcome.infohash)
            else:
                self._offer(self._rows([outcome.infohash]))  # the announced peer failed; a lookup may be due
        jobs = self._announced(lease, report.room)
        while report.can_look_up and len(jobs) < report.room and (hashes := self._agenda.take(report.room - len(jobs))):
            rows = self._rows(hashes)
            rows = rows[agenda.due(rows, int(time.time()), self._since)]
            for infohash, state, attempts in zip(
                hashes_in(rows), rows["state"].tolist(), rows["attempts"].tolist(), strict=True
            ):
                if self._free(infohash):
                    lease.jobs[infohash] = attempts
                    jobs.append(Job(infohash, fetch=state == State.WAITING))
        return jobs

    def work(self) -> bool:
        """Do one short step; False if there was nothing to do."""
        now = time.monotonic()
        for name, lease in list(self._leases.items()):
            if now > lease.heard_at + LEASE_SECONDS:
                self._offer(self._rows(list(self._leases.pop(name).jobs)))
        if self._tip_bytes >= COMMIT_BYTES or now >= self._committed_at + COMMIT_SECONDS / (1 + 4 * self.hurried):
            self.commit()
        return next(self._enforcing, False) | (self._fold_step(now) or self._scan_step(now))

    def commit(self) -> None:
        tips, ended, now = self._tips, self._outcomes, int(time.time())
        self._tips, self._outcomes, self._tip_bytes, self._committed_at = [], [], 0, time.monotonic()
        if not tips and not ended:
            return
        rows = noted(np.frombuffer(b"".join(tip.sightings for tip in tips), SIGHTING), now)
        self.counts[Funnel.SIGHTINGS] += len(rows)
        if ended:
            clerk.store_torrents(self.curator, [outcome for outcome, _ in ended], self.counts)
        if ended := [pair for pair in ended if pair[1] is not None or pair[0].state]:
            tried = clerk.rows_of([outcome for outcome, _ in ended], [attempts or 0 for _, attempts in ended])
            rows = np.concatenate([rows, tried])
        with self.curator.writing() as txn:
            rests.add(self.curator, txn, np.frombuffer(b"".join(tip.rests for tip in tips), rests.REST), now)
            if len(rows := joined(rows)):
                self.curator.jot(txn, rows)
        self._journal_rows += len(rows)

    def _rows(self, hashes: list[bytes]) -> Array:
        with self.curator.env.begin() as txn:
            return get_rows(self.curator, txn, hashes)

    def _free(self, infohash: bytes) -> bool:
        taken = (
            self._unfolded,
            self._folding,
            self.curator.rules.hashes,
            *(lease.jobs for lease in self._leases.values()),
        )
        return not any(infohash in hashes for hashes in taken)

    def _announced(self, lease: Lease, room: int) -> list[Job]:
        """Only the peer is tried, or one host's announces could spend the whole rate on lookups."""
        jobs: list[Job] = []
        while self._announces and len(jobs) < room:
            infohash, peers = self._announces.popitem()
            if any(infohash in other.jobs for other in self._leases.values()):
                for peer in peers:  # its next announce counts
                    self._remembered.pop(infohash + peer, None)
            elif not self.curator.standing(infohash)[0] and infohash not in self.curator.rules.hashes:
                lease.jobs[infohash] = None
                jobs.append(Job(infohash, peers, look_up=False))
        return jobs

    def _offer(self, rows: Array) -> None:
        now = int(time.time())
        self._agenda.offer(rows[agenda.due(rows, now, self._since)], now)

    def _fold_step(self, now: float) -> bool:
        if not self._fold:
            wait = 0 if self.hurried or self.full else self.curator.hash_count / FOLD_HASHES_A_SECOND
            if not self._journal_rows or now < self._folded_at + wait:
                return False
            self.commit()
            self._fold, self._journal_rows = self.curator.fold(), 0
            self._folding, self._unfolded = self._unfolded, set()
        before = self.curator.hash_count
        if (rows := next(self._fold, None)) is None:
            self._fold, self._folding, self._folded_at = None, set(), now
        else:
            self.counts[Funnel.SEEN] += max(0, self.curator.hash_count - before)
            self._offer(rows)
        return True

    def _scan_step(self, now: float) -> bool:
        """Laps over the table find what has fallen due, and what the agenda had no room for."""
        hungry = len(self._agenda) < agenda.LIMIT // 2
        if self._scanned is None:
            if not (self._agenda.overflowed and hungry) and (now < self._scan_at + LAP_REST or self._since):
                return False
            self._scanned, self._urgent_lap, self._agenda.overflowed = b"", self._agenda.overflowed, False
        if not (self._first_lap or (hungry and self._urgent_lap) or now >= self._scan_at + SLOW_SLICE_SECONDS):
            return False
        rows, self._scan_at = slice_after(self.curator, self._scanned), now
        if not len(rows):
            self._scanned, self._first_lap = None, False
            return False
        self._scanned = hashes_in(rows[-1:])[0]
        seen = np.maximum(rows["first_seen"], rows["last_seen"])
        gone = (rows["state"] == State.WAITING) & (seen < time.time() - FORGET_SECONDS)
        if gone.any():
            self.curator.forget(hashes_in(rows[gone]))
        self._offer(rows[~gone])
        return True
