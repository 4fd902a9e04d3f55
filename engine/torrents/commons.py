"""What the processes of a crawl with --torrents share in memory."""

import numpy as np

from engine.memory import shared
from engine.net.allowance import make_allowance
from engine.torrents import directory
from engine.torrents.messages import Funnel
from storage.rows import FAMILIES

SIGNALS = np.dtype(
    [
        ("rate", "f8"),  # for lookups and dials, in all
        ("wanted_at", "f8"),  # when one last had to wait for it, by time.monotonic()
        ("phase", "i8"),
        ("reached", "i8"),  # the phase that the indexer has seen through
        *((name, "i8") for name in ("torrents", "hashes", "queued", "in_progress", "bytes")),
    ]
)
RUNNING, FINISHING, STOPPING = range(3)  # --once finishes: it tries every hash, and hears of no more


class Commons:
    def __init__(self, processes: int = 1) -> None:
        self.allowance = make_allowance()
        self.directories = [shared((directory.LENGTH,), np.int64) for _ in FAMILIES]
        self.timetable = shared((1,), np.int64)
        self.signals = shared((1,), SIGNALS)[0]
        self.counts = shared((processes, len(Funnel)), np.int64)  # a row for each process
