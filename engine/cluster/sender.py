"""The ordinary sender, which takes its seeds from the zone's job and counts its queries from zone to zone."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from engine.procs.crew import Crew
from engine.procs.sender import Sender
from engine.sweep.seeds import Seeds
from engine.sweep.shard import NO_SAMPLER, Shard
from engine.sweep.state import Sampler
from storage.compiled import Array
from storage.store import SLICE_ROWS


def _files(crew: Crew, family: int) -> list[Path]:
    return [crew.pipes.folder / f"{name}-{family}.npy" for name in Seeds._fields]


def leave_seeds(crew: Crew, family: int, seeds: Seeds) -> None:
    for path, array in zip(_files(crew, family), seeds, strict=True):
        np.save(path, array)


class ZoneSender(Sender):
    """Each zone starts with an empty table, so only the `allowance` knows whom the last one asked."""

    def __init__(self, crew: Crew, index: int, allowance: Array) -> None:
        super().__init__(crew, index)
        self._counting = NO_SAMPLER._replace(allowance=allowance)

    def _samplers(self) -> dict[int, Sampler]:
        return super()._samplers() if self.crew.commons else dict.fromkeys(self.crew.sockets, self._counting)

    def _find_seeds(self, shard: Shard) -> Iterator[Seeds]:
        if self.control["seeds_first"]:
            shard.put_seeds_first()
        rows, ranks = (np.load(path, mmap_mode="r") for path in _files(self.crew, shard.family))
        for start in range(0, len(rows), SLICE_ROWS):
            yield Seeds(np.array(rows[start : start + SLICE_ROWS]), np.array(ranks[start : start + SLICE_ROWS]))
