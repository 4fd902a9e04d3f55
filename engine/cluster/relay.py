"""A host's torrent wing, with a relay to the driver in place of the indexer.

Its catalog holds only what senders and listeners look up there: the nodes' rests, and hashes that are filtered.
"""

import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from engine.cluster.messages import Letter, TorrentOrders
from engine.procs.crew import Crew
from engine.procs.pipes import Socket
from engine.procs.wing import Wing
from engine.torrents.messages import decode_tips
from storage.torrents import rests
from storage.torrents.curator import Curator
from storage.torrents.record import State
from storage.torrents.sightings import rows_for

NEWS_BYTES = 4 << 20


class Relay(Wing):
    """`obey` and `take` belong to one thread, and `file` to the one that forks."""

    def __init__(self, crew: Crew, stack: contextlib.ExitStack, ips: dict[int, str]) -> None:
        for path in crew.folder.glob("*.lmdb*"):
            path.unlink()
        super().__init__(crew, stack, ips, lambda: crew.settings)
        self._rests, self._filtered = deque[bytes](), deque[bytes]()
        self._tips_wanted = False
        self.drained = True

    @functools.cached_property
    def _ends(self) -> tuple[Socket, Socket]:
        return self.pipes()

    def jobs(self, once: bool) -> dict[str, Callable[[], None]]:
        return {name: job for name, job in super().jobs(once).items() if name != "indexer"}

    def obey(self, orders: TorrentOrders) -> None:
        self.reach(max(orders.phase, self.signals["phase"]))
        self.signals["in_progress"], self._tips_wanted = orders.in_progress, orders.tips_wanted
        self._rests += orders.rests
        self._filtered += orders.filtered
        for name, jobs in orders.jobs:
            self._ends[1].send_multipart([name, b"", jobs])

    def take(self) -> tuple[list[bytes], list[Letter]]:
        """Tips, and the fetchers' reports."""
        (pipe, desk), tips, reports, size = self._ends, [], [], 0
        while self._tips_wanted and size < NEWS_BYTES and pipe.poll(0):
            tips.append(message := pipe.recv())
            size += len(message)
            self._rests.append(decode_tips(message).rests)
        self.drained = not pipe.poll(0)
        while desk.poll(0):
            name, _, report = desk.recv_multipart()
            reports.append((name, report))
        return tips, reports

    def file(self) -> None:
        resting, filtered = ([queue.popleft() for _ in range(len(queue))] for queue in (self._rests, self._filtered))
        if any(resting) or filtered:
            with Curator(self.crew.folder, self.rules) as curator:
                with curator.writing() as txn:
                    rests.add(curator, txn, np.frombuffer(b"".join(resting), rests.REST), int(time.time()))
                if filtered:
                    rows = rows_for(filtered)
                    rows["state"] = State.FILTERED
                    curator.note(rows)
