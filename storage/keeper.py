"""Writes to the store: adds rows, merges runs and lets stale addresses expire.

Every step is one transaction that leaves a whole store, so work can stop at any moment.
"""

import shutil
import time
from collections.abc import Sequence

import lmdb
import numpy as np

from storage.compiled import Array
from storage.errors import Failure
from storage.rows import FAMILIES, PLACES, RESPONSIVE, UNCOUNTED, selected
from storage.runs import Runs
from storage.snapshots import Snapshot, extend, note_answers
from storage.store import Meta, Shelf, Store, span_of

ROWS_A_NODE = (1.1, 1.7)  # LMDB never gives space back, so tidying has to come before the file grows
REUSED_SHARE = 0.85  # freed pages come back in pieces, and late
SPARE_ROWS = 4096
MERGE_WIDTH = 8  # runs of like size that are merged at once
STEP_ROWS = (4096, 1 << 18)
LAP_SECONDS = 86400  # every place is checked for expired rows this often
MAKE_ROOM_SECONDS = 1.0
DISK_RESERVE = 64 << 20
PINNED_BYTES = 256 << 20  # freed pages that a reader may keep from being used again

Chunk = tuple[int, Array]  # a family, and ordered rows
Items = tuple[bytes, int, Array]  # for one of a snapshot's lists: its kind, a family, and the items


class Keeper:
    def __init__(self, store: Store, expire_seconds: float, quota: int = 0) -> None:
        self.store, self.expire_seconds, self.quota = store, expire_seconds, quota
        self.hurried = False  # let the file grow sooner than keep a commit waiting
        self._merging: dict[int, tuple[list[int], int]] = {}  # by family: the runs, and the next place
        self._size_unpinned = self.size

    @property
    def size(self) -> int:
        return self.store.path.stat().st_size

    def add(
        self, chunks: Sequence[Chunk], now: int, snapshot: Snapshot | None = None, lists: Sequence[Items] = ()
    ) -> None:
        """Commit the chunks as part of a snapshot, or raise `Failure` and leave the earlier data as it was."""

        def edit(txn: lmdb.Transaction, meta: Meta) -> None:
            number, zone = (snapshot.number, snapshot.zone) if snapshot else (meta.snapshots + 1, None)
            for family, rows in chunks:
                shelf = meta.shelves[family]
                runs = Runs(txn, family, shelf.runs)
                counted = selected(rows, rows["flags"] & UNCOUNTED == 0)
                times, ids = runs.earlier(counted)
                shelf.census.add(counted, times, now)
                runs.append(rows)
                shelf.most_rows = max(shelf.most_rows, shelf.rows)
                note_answers(txn, number, zone, family, counted, ids)
            if snapshot:
                for kind, family, items in lists:
                    extend(txn, kind, number, family, items)
                snapshot.write(txn)
                meta.snapshots = number

        self.check_space(sum(each[-1].nbytes for each in chunks) + sum(each[-1].nbytes for each in lists))
        deadline = time.monotonic() + (0 if self.hurried else MAKE_ROOM_SECONDS)
        for family in FAMILIES:
            incoming = sum(len(rows) for found, rows in chunks if found == family)
            while _overfull(self.store.meta(), family, incoming) and time.monotonic() < deadline:
                self._tidy(family, now)
        self.store.change(edit)

    def maintain(self, now: int) -> bool:
        """Do one step of the work that can wait; False if there is none."""
        for family, shelf in zip(FAMILIES, self.store.meta().shelves, strict=True):
            if family not in self._merging and (runs := _like_sized(shelf)):
                self._merging[family] = runs, 0
            if family in self._merging:
                self._merge(family)
                return True
            if shelf.rows and abs(now - shelf.tidied_at) * PLACES >= LAP_SECONDS * min(PLACES, _step(shelf.rows)):
                self._tidy(family, now)
                return True
        return False

    def stuck_reader(self) -> int | None:
        """The process whose open transaction makes the file grow, once that has gone too far."""
        env = self.store.env
        env.reader_check()
        latest = env.info()["last_txnid"]
        readers = [line.split() for line in env.readers().splitlines()[1:]]
        behind = [int(pid) for pid, _, txn in readers if txn != "-" and int(txn) < latest - 2]
        if not behind:
            self._size_unpinned = self.size
        return behind[0] if behind and self.size > self._size_unpinned + PINNED_BYTES else None

    def check_space(self, incoming: int) -> None:
        folder = self.store.path.parent
        if self.quota and self.size > self.quota:
            raise Failure(
                f"the store in {folder} has reached its quota of {self.quota / 1e6:,.0f} MB. "
                "What it holds is intact. Raise quota_mb, or crawl into another --data."
            )
        if shutil.disk_usage(folder).free < DISK_RESERVE + incoming:
            raise disk_full(self.store, f"under {(DISK_RESERVE + incoming) / 1e6:,.0f} MB are free")

    def _tidy(self, family: int, now: int) -> None:
        """Merge the next range of places across all runs, and drop what has expired there."""

        def edit(txn: lmdb.Transaction, meta: Meta) -> None:
            shelf = meta.shelves[family]
            runs = Runs(txn, family, shelf.runs)
            start, end = shelf.tidy_from, min(PLACES, shelf.tidy_from + _step(shelf.rows))
            rows = runs.read(start, end)
            expired = (rows["flags"] & RESPONSIVE == 0) & (rows["last_seen"] < now - self.expire_seconds)
            if expired.any():
                gone = selected(rows, expired)
                shelf.census.add(gone, np.zeros(2 * len(gone), np.uint32), now, sign=-1)
                rows = selected(rows, ~expired)
            if len(rows) < runs.count(start, end):
                runs.replace(start, end, sorted(shelf.runs), rows)
            # After a pause the clock catches up step by step, by one lap at the most.
            owed_since = max(shelf.tidied_at or now, now - LAP_SECONDS)
            shelf.tidied_at = min(now, owed_since + LAP_SECONDS * (end - start) / PLACES)
            shelf.tidy_from = end % PLACES

        self.store.change(edit)

    def _merge(self, family: int) -> None:
        wanted, start = self._merging.pop(family)

        def edit(txn: lmdb.Transaction, meta: Meta) -> int:
            sizes = meta.shelves[family].runs
            end = min(PLACES, start + _step(meta.shelves[family].rows))
            if chosen := [run for run in wanted if run in sizes]:
                runs = Runs(txn, family, sizes)
                share = sum(sizes[run] for run in chosen) / sum(sizes.values())
                end = min(PLACES, start + int((end - start) / share))
                runs.replace(start, end, chosen, runs.read(start, end, chosen))
            return end

        if (end := self.store.change(edit)) < PLACES:
            self._merging[family] = wanted, end


def disk_full(store: Store, cause: object) -> Failure:
    return Failure(
        f"cannot write to the store in {store.path.parent}: {cause}. "
        "What it holds is intact. Free some disk space or move the folder, then start again."
    )


def _overfull(meta: Meta, family: int, incoming: int) -> bool:
    """The first sweep may take room to save work. Later ones make do with the room that it took."""
    shelf = meta.shelves[family]
    least, most = (share * shelf.census.total[0] for share in ROWS_A_NODE)
    room = most if meta.snapshots <= 1 else min(most, REUSED_SHARE * shelf.most_rows)
    return shelf.rows > max(least, room - incoming) + SPARE_ROWS


def _step(rows: int) -> int:
    """Pages freed by a step are of use only two commits later, so a step is a small part of the whole."""
    return span_of(min(max(rows // 20, STEP_ROWS[0]), STEP_ROWS[1]), rows)


def _like_sized(shelf: Shelf) -> list[int]:
    """The most recent finished runs of which none is half the rows, so a merge at least doubles each."""
    runs = sorted(shelf.runs)[:-1]
    for first in range(len(runs) - MERGE_WIDTH + 1):
        sizes = [shelf.runs[run] for run in runs[first:]]
        if 2 * max(sizes) <= sum(sizes):
            return runs[first:]
    return []
