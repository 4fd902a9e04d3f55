"""Writes to the torrent store. Every torrent passes the filter here, before anything of it is kept.

Sightings fall all over the table of hashes, so writing them at once would rewrite it at every commit.
They are appended to a journal, which is folded into the table when that is worth a pass.
"""

import contextlib
import logging
import shutil
import time
from collections import deque
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import Any

import lmdb
import msgspec
import numpy as np
import zstandard

from storage.compiled import Array
from storage.errors import Failure
from storage.torrents.catalog import NUMBER, Body, Catalog, Entry, planes_of, standing_in
from storage.torrents.record import State, Torrent, hashes_of
from storage.torrents.rules import Rules
from storage.torrents.sightings import hashes_in, joined, keys_of, rows_for
from storage.torrents.table import SLICE_ROWS, all_rows, get_rows, journal_rows, put_rows

MAX_HASHES = 200_000_000  # beyond it, sightings of new hashes are dropped
KEPT_CHANGES = 100_000  # commits
BATCH = 5000  # torrents in one commit
DISK_RESERVE = 64 << 20
log = logging.getLogger("dhtsweep")


class Verdict(StrEnum):
    STORED = "stored"
    KNOWN = "known"
    FILTERED = "filtered"


class Curator(Catalog):
    """`quota` is in bytes, for the stores in the folder together. Unless `at_once`, the caller runs `enforce`."""

    def __init__(self, folder: Path, rules: Rules, quota: int = 0, at_once: bool = True) -> None:
        super().__init__(folder, writable=True)
        self.rules, self.quota, self._zstd = rules, quota, zstandard.ZstdCompressor()
        deque(self.enforce() if at_once else (), 0)

    @contextlib.contextmanager
    def writing(self) -> Iterator[lmdb.Transaction]:
        folder = self.path.parent
        if self.quota and sum(path.stat().st_size for path in folder.glob("*.lmdb")) > self.quota:
            raise Failure(f"the stores in {folder} have reached quota_mb. Raise it; the data so far is intact.")
        try:
            if shutil.disk_usage(folder).free < DISK_RESERVE:
                raise lmdb.DiskError("the disk is nearly full")
            self.env.reader_check()  # a killed reader would keep every freed page from being used again
            with self.env.begin(self.meta, write=True) as txn:
                yield txn
        except lmdb.Error as error:
            raise Failure(f"cannot write to {self.path}: {error}. Free some space; earlier data is intact.") from None

    def keep_fact(self, key: bytes, value: bytes) -> None:
        with self.writing() as txn:
            txn.put(key, value)

    def enforce(self) -> Iterator[bool]:
        """Remove what the rules match, as far as they have not been applied yet, in short steps."""
        rules = self.rules
        if rules.hashes and not self.fact(rules.hash_key):
            blocked = sorted(rules.hashes)
            for start in range(0, len(blocked), SLICE_ROWS):
                with self.writing() as txn:
                    known = get_rows(self, txn, blocked[start : start + SLICE_ROWS])
                    self._banish(txn, hashes_in(known), [self.read(txn, n) for n in known["number"].tolist()])
                yield True
            self.keep_fact(rules.hash_key, b"1")
        checked = int(self.fact(rules.text_key) or 0)
        if self.last_number - checked > 10 * BATCH:
            log.info("The filter has changed. Checking %s torrents against it.", f"{self.last_number - checked:,}")
        while checked < (last := self.last_number):
            batch = list(islice(self.entries(checked), BATCH))
            refused = [entry for entry in batch if rules.refuses(entry.name, entry.files()[0])]
            checked = batch[-1].number if batch else last
            with self.writing() as txn:
                self._banish(txn, [], refused)
                txn.put(rules.text_key, b"%d" % checked)
            yield True

    def add(self, torrents: Sequence[Torrent]) -> list[Verdict]:
        """Store torrents in one commit. One that is already there stays as it is."""
        now, verdicts, numbers = int(time.time()), [], dict[bytes, int]()
        bodies = [self._body(torrent) for torrent in torrents]
        facts: list[tuple[bytes, State, int, int, int, float, tuple[int, int, int]]] = []
        with self.writing() as txn:
            first = last = int(txn.get(b"last number") or 0)
            for torrent, body in zip(torrents, bodies, strict=True):
                hashes = torrent.hashes
                held = [numbers.get(infohash) or self._number(txn, infohash) for infohash in hashes]
                whole = held[0] == held[-1] != 0 or any(self._is_hybrid(txn, number) for number in held if number)
                verdicts.append(Verdict.KNOWN if whole and body else Verdict.STORED if body else Verdict.FILTERED)
                if not body and not whole:
                    self._banish(txn, hashes, [self.read(txn, number) for number in held])
                if not body:
                    continue
                if not whole:
                    self._remove(txn, [number for number in held if number])  # it was known by one hash only
                    last += 1
                    txn.put(NUMBER.pack(last), body, append=True, db=self.torrents)
                    numbers.update(dict.fromkeys(hashes, last))
                    seen = (
                        torrent.first_seen or torrent.last_seen or now,
                        torrent.last_seen or torrent.first_seen or now,
                    )
                    facts += [(key, State.STORED, last, *seen, torrent.heat, torrent.swarm) for key in hashes]
            if facts:
                keys, *columns, swarms = zip(*facts, strict=True)
                rows = rows_for(list(keys))
                names = ("state", "number", "first_seen", "last_seen", "heat", "seeders", "leechers", "scraped_at")
                for name, column in zip(names, (*columns, *zip(*swarms, strict=True)), strict=True):
                    rows[name] = column
                self._join(txn, joined(rows))
            self._advance(txn, first, last)
        return verdicts

    def note(self, rows: Array) -> Array:
        """Join rows into the table now, and return them as they then stand."""
        with self.writing() as txn:
            return self._join(txn, joined(rows))

    def append(self, txn: lmdb.Transaction, table: Any, block: bytes) -> int:
        cursor = txn.cursor(table)
        key = 1 + (int.from_bytes(cursor.key()) if cursor.last() else 0)
        cursor.put(key.to_bytes(8), block, append=True)
        return key

    def jot(self, txn: lmdb.Transaction, rows: Array) -> None:
        """Add rows without a state to the journal."""
        self.append(txn, self.journal, zstandard.compress(rows.tobytes(), 1))

    def fold(self) -> Iterator[Array]:
        """Move the journal into the table, a slice at a time. Yields the rows as they then stand."""
        keys, rows = journal_rows(self)
        for start in range(0, len(rows), SLICE_ROWS):
            yield self.note(rows[start : start + SLICE_ROWS])
        if keys:
            with self.writing() as txn:
                for key in keys:
                    txn.delete(key, db=self.journal)

    def forget(self, hashes: list[bytes]) -> None:
        with self.writing() as txn:
            rows = get_rows(self, txn, hashes)
            for infohash in hashes_in(rows[rows["state"] == State.WAITING]):
                txn.delete(infohash, db=self.hashes)

    def absorb(self, other: Catalog) -> int:
        """Join another store's torrents and hashes. Returns how many torrents were new."""
        added, entries = 0, other.entries()
        while batch := [entry.torrent() for entry in islice(entries, BATCH)]:
            added += self.add(batch).count(Verdict.STORED)
        for rows in all_rows(other):
            with self.writing() as txn:
                ours = get_rows(self, txn, hashes_in(rows))
                settled = np.isin(keys_of(rows), keys_of(ours)[ours["state"] != State.WAITING])
                rows["state"][settled | (rows["state"] == State.STORED)], rows["number"] = State.WAITING, 0
                self._join(txn, rows)
        return added

    def _body(self, torrent: Torrent) -> bytes | None:
        if not self.rules.hashes.isdisjoint(torrent.hashes) or self.rules.refuses(torrent.name, torrent.paths):
            return None
        packed = self._zstd.compress(msgspec.msgpack.encode((torrent.paths, torrent.raw)))
        sizes = torrent.sizes
        body = Body(torrent.infohash, torrent.v2, torrent.name, sum(sizes), len(sizes), packed, planes_of(sizes))
        return msgspec.msgpack.encode(body)

    def _number(self, txn: lmdb.Transaction, infohash: bytes) -> int:
        row = txn.get(infohash, db=self.hashes)
        return int(standing_in(row)[0]) if row else 0

    def _is_hybrid(self, txn: lmdb.Transaction, number: int) -> bool:
        entry = self.read(txn, number)
        return bool(entry and len(hashes_of(entry.infohash, entry.v2)) == 2)

    def _advance(self, txn: lmdb.Transaction, first: int, last: int) -> None:
        """Note that the new torrents have passed our rules, and nobody else's."""
        if last > first:
            txn.put(b"last number", b"%d" % last)
            if int(txn.get(self.rules.text_key) or 0) == first:
                txn.put(self.rules.text_key, b"%d" % last)
            cursor = txn.cursor()
            while cursor.set_range(b"hash ") and bytes(cursor.key()).startswith(b"hash "):
                cursor.delete()
            txn.put(self.rules.hash_key, b"1")

    def _join(self, txn: lmdb.Transaction, rows: Array) -> Array:
        """`rows` are joined already."""
        old = get_rows(self, txn, hashes_in(rows))
        new = joined(old, rows)
        places = keys_of(new).searchsorted(keys_of(old))
        warmer = np.floor(2 * new["heat"][places]) != np.floor(2 * old["heat"])
        moved = (old["number"] > 0) & (warmer | (new["first_seen"][places] != old["first_seen"]))
        self._log_changes(txn, old["number"][moved].tolist())
        if self.rules.hashes:
            blocked = np.fromiter((key in self.rules.hashes for key in hashes_in(new)), bool, len(new))
            new["state"][blocked & (new["number"] == 0)] = State.FILTERED
        wanted = np.full(len(new), txn.stat(self.hashes)["entries"] < MAX_HASHES) | (new["state"] != State.WAITING)
        wanted[places] = new[places] != old
        put_rows(self, txn, new[wanted])
        return new

    def _banish(self, txn: lmdb.Transaction, hashes: list[bytes], entries: Sequence[Entry | None]) -> None:
        stored = [entry for entry in entries if entry]
        hashes = [*hashes, *(key for entry in stored for key in hashes_of(entry.infohash, entry.v2))]
        self._remove(txn, [entry.number for entry in stored])
        for entry in stored:
            saved_path(self.path.parent, entry.infohash).unlink(missing_ok=True)
        if hashes:
            rows = rows_for(hashes)
            rows["state"], rows["first_seen"] = State.FILTERED, time.time()
            self._join(txn, joined(rows))

    def _remove(self, txn: lmdb.Transaction, numbers: list[int]) -> None:
        for number in numbers:
            txn.delete(NUMBER.pack(number), db=self.torrents)
        self._log_changes(txn, numbers)

    def _log_changes(self, txn: lmdb.Transaction, numbers: list[int]) -> None:
        if numbers:
            key = self.append(txn, self.change_log, np.array(numbers, ">u4").tobytes())
            txn.delete(max(0, key - KEPT_CHANGES).to_bytes(8), db=self.change_log)


def saved_path(folder: Path, infohash: bytes) -> Path:
    return folder / "torrents" / infohash.hex()[:2] / f"{infohash.hex()}.torrent"
