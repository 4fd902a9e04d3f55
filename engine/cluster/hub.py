"""The one indexer of a cluster, on the driver. It leases each hash to one fetcher, on whichever host."""

import time
from collections import deque

import numpy as np

from engine.cluster.fleet import Fleet, Host
from engine.cluster.messages import News
from engine.procs.office import Office
from engine.settings import Settings
from engine.torrents import messages
from engine.torrents.commons import SIGNALS
from storage.torrents import rests
from storage.torrents.record import State

VERDICT_SECONDS = 2.0  # by then the indexer has committed an outcome


class Hub(Office):
    def __init__(self, settings: Settings, fleet: Fleet, once: bool) -> None:
        self.fleet, self.counts = fleet, np.zeros(len(messages.Funnel), np.int64)
        super().__init__(settings, settings.rules(), self.counts, np.zeros(1, SIGNALS)[0], once)
        self._suspects = deque[tuple[float, bytes]]()  # hashes that a listener may be passing on

    def brief(self, host: Host) -> None:
        host.orders.torrents.rests.append(rests.running(self.curator, int(time.time())).tobytes())

    def take(self, host: Host, news: News) -> None:
        due = time.monotonic() + VERDICT_SECONDS
        for tips in map(messages.decode_tips, news.tips):
            self.hear(tips)
            self._suspects += ((due, infohash) for infohash, _ in tips.announces)
            for other in self.fleet.heard:
                other.orders.torrents.rests += [tips.rests] * (other is not host)
        for name, message in news.reports:
            report = messages.decode_report(message)
            self._suspects += ((due, outcome.infohash) for outcome in report.outcomes if outcome.torrent)
            host.orders.torrents.jobs.append((name, messages.encode(self.indexer.serve(report))))

    def work(self) -> bool:
        busy, filtered = super().work(), []
        while self._suspects and self._suspects[0][0] < time.monotonic():
            infohash = self._suspects.popleft()[1]
            if infohash in self.curator.rules.hashes or self.curator.standing(infohash)[0] == State.FILTERED:
                filtered.append(infohash)
        for host in self.fleet.heard:
            orders = host.orders.torrents
            orders.phase, orders.in_progress = int(self.signals["phase"]), int(self.signals["in_progress"])
            orders.tips_wanted = not self.indexer.full
            orders.filtered += filtered
        return busy
