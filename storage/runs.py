"""Ordered runs of rows inside one LMDB transaction.

A run is a series of blocks, each keyed by (family, run, place of its last row). New rows go to
the newest run and never touch older pages, so a flush writes little more than its own size.
"""

import struct
from collections.abc import Iterator

import lmdb
import numpy as np

from storage.compiled import Array
from storage.rows import PLACES, ROW, cut, first_from, joined, ordered, place_at, recall

BLOCK_BYTES = 65536 - 16  # fills whole pages beside LMDB's header, so freed blocks fit new ones
KEY = struct.Struct(">cBQI")


class Runs:
    def __init__(self, txn: lmdb.Transaction, family: int, sizes: dict[int, int]) -> None:
        self.txn, self.family = txn, family
        self.sizes = sizes  # rows in each run; a higher number is a newer run

    def read(self, start: int, end: int, runs: list[int] | None = None) -> Array:
        """Each node in a range of places, once."""
        pieces = [
            block[first_from(block, start) : first_from(block, end)]
            for run in runs or sorted(self.sizes)
            for _, block in self._blocks(run, start, end)
        ]
        return ordered(joined(pieces, self.family))

    def count(self, start: int, end: int) -> int:
        """The rows that a range of places holds in all runs."""
        blocks = (block for run in self.sizes for _, block in self._blocks(run, start, end))
        return sum(first_from(block, end) - first_from(block, start) for block in blocks)

    def earlier(self, rows: Array) -> tuple[Array, Array]:
        """For each ordered row, the stored times and ID that `recall` describes; zero where there is none."""
        times, ids = np.zeros(2 * len(rows), np.uint32), np.zeros(3 * len(rows), np.int64)
        for run in sorted(self.sizes):
            done = 0
            while done < len(rows) and (found := next(self._blocks(run, place_at(rows, done), PLACES), None)):
                done = recall(found[1], rows, done, times, ids)
        return times, ids

    def append(self, rows: Array) -> None:
        """Add ordered rows: to the newest run if it has a gap for them, else to a new one."""
        run = max(self.sizes, default=0)
        if next(self._blocks(run, place_at(rows, 0), place_at(rows, len(rows) - 1) + 1), None):
            run += 1
        self._put(run, rows)

    def replace(self, start: int, end: int, runs: list[int], rows: Array) -> None:
        """Take a range of places out of neighbouring runs, and put `rows` in the oldest of them."""
        for run in runs:
            edges = []
            keys = []
            for key, block in self._blocks(run, start, end):
                keys.append(key)
                self.sizes[run] -= len(block)
                edges += [block[: first_from(block, start)], block[first_from(block, end) :]]
            if run == runs[0]:
                kept = [joined([*edges[:1], rows, *edges[-1:]], self.family)]
            else:
                kept = [joined([edge], self.family) for edge in edges if len(edge)]
            for key in keys:
                self.txn.delete(key)
            for piece in kept:
                self._put(run, piece)
            if not self.sizes.get(run):
                self.sizes.pop(run, None)

    def _put(self, run: int, rows: Array) -> None:
        for block in cut(rows, BLOCK_BYTES // rows.itemsize):
            self.txn.put(KEY.pack(b"n", self.family, run, place_at(block, len(block) - 1)), block.view(np.uint8).data)
        self.sizes[run] = self.sizes.get(run, 0) + len(rows)

    def _blocks(self, run: int, start: int, end: int) -> Iterator[tuple[bytes, Array]]:
        """The blocks that reach into a range. They are LMDB's own memory, valid until the next write."""
        first = KEY.pack(b"n", self.family, run, start)
        cursor = self.txn.cursor()
        found = cursor.set_range(first)
        while found and (key := bytes(cursor.key()))[:-4] == first[:-4]:
            block = np.frombuffer(cursor.value(), ROW[self.family])
            if place_at(block, 0) >= end:
                return
            yield key, block
            found = cursor.next()
