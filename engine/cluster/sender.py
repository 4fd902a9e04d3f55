"""The ordinary sender, which takes its seeds from the zone's job and remembers whom it asked in the last zone."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from engine.cluster.accounts import Accounts
from engine.procs.crew import Crew
from engine.procs.sender import Sender
from engine.sweep.seeds import Seeds
from engine.sweep.shard import Shard
from storage.rows import FAMILIES
from storage.store import SLICE_ROWS


def _files(crew: Crew, family: int) -> list[Path]:
    return [crew.pipes.folder / f"{name}-{family}.npy" for name in Seeds._fields]


def leave_seeds(crew: Crew, family: int, seeds: Seeds) -> None:
    for path, array in zip(_files(crew, family), seeds, strict=True):
        np.save(path, array)


class ZoneSender(Sender):
    def __init__(self, crew: Crew, index: int) -> None:
        super().__init__(crew, index)
        self._accounts = [Accounts() for _ in FAMILIES]

    def _find_seeds(self, shard: Shard) -> Iterator[Seeds]:
        if self.control["seeds_first"]:
            shard.put_seeds_first()
        rows, ranks = (np.load(path, mmap_mode="r") for path in _files(self.crew, shard.family))
        for start in range(0, len(rows), SLICE_ROWS):
            yield Seeds(np.array(rows[start : start + SLICE_ROWS]), np.array(ranks[start : start + SLICE_ROWS]))

    def _send(self, now: float) -> float:
        for family, shard in self.shards.items():
            self._accounts[family].restore(shard.state, int(1000 * now))
        return super()._send(now)

    def _close(self, now: float, written: bool) -> float:
        for family, shard in self.shards.items() if self._degrees_left is None else ():
            self._accounts[family].keep(shard.state, int(1000 * now))
        return super()._close(now, written)
