"""The driver: gives Ray the zones of sweep after sweep, and keeps the stores."""

import logging
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lmdb
import msgspec
import numpy as np

from engine.cluster.fleet import POLL_SECONDS, Fleet, Host, connected
from engine.cluster.hub import Hub
from engine.cluster.joint import JointSweep
from engine.cluster.messages import News
from engine.cluster.totals import ClusterObserver
from engine.counters import Count
from engine.net.allowance import HOST_REST_MS
from engine.net.ranges import read_ranges
from engine.procs.children import STOP_SIGNALS
from engine.procs.crew import LEDGER
from engine.procs.supervisor import LAST_COMMIT
from engine.procs.writer import flushing, keeper_for, publish, wait_for_readers
from engine.settings import Settings
from engine.torrents.commons import FINISHING, STOPPING
from engine.watch.figures import NO_COUNTS
from engine.watch.status import summarize, watched
from storage.compiled import Array
from storage.errors import Failure
from storage.keeper import disk_full
from storage.rows import FORGER, RESPONSIVE, ROUTER, selected
from storage.snapshots import describe
from storage.store import claim

# The others name files that are only here, or secrets.
FOR_HOSTS = "procs port bootstrap rate allow ipv6 torrents listeners listener_port save_torrents".split()
SHARED_NODES = 4096  # of each commit, for all hosts together
log = logging.getLogger("dhtsweep")


def crawl_cluster(
    settings: Settings, address: str, vantage: bool, once: bool, duration: float, reread: Callable[[], Settings]
) -> dict[str, Any]:
    for_hosts = Settings(exclude=_spelled_out(settings.exclude), **{key: getattr(settings, key) for key in FOR_HOSTS})
    with claim(Path(settings.data), simulated=False) as meta, connected(address):
        driver = Driver(Fleet(for_hosts, meta.node_id), settings, vantage, once, duration, reread)
        observer = ClusterObserver(driver)
        with watched(observer) as refresh:
            try:
                driver.run(refresh)
            except lmdb.Error as error:
                raise disk_full(driver.keeper.store, error) from None
        best, counts = (driver.best.snapshot, driver.best.counts()) if driver.best else (None, NO_COUNTS.totals)
        return summarize(best, counts, observer.take()) | {"parts": msgspec.to_builtins(best.parts if best else [])}


def _spelled_out(exclusions: tuple[str, ...]) -> tuple[str, ...]:
    forms = ((socket.AF_INET, 4), (socket.AF_INET6, 16))
    return tuple(
        "-".join(socket.inet_ntop(forms[family][0], ip.to_bytes(forms[family][1])) for ip in (first, end - 1))
        for family, first, end in read_ranges(exclusions)
    )


class Driver:
    def __init__(
        self,
        fleet: Fleet,
        settings: Settings,
        vantage: bool,
        once: bool,
        duration: float,
        reread: Callable[[], Settings],
    ) -> None:
        self.fleet, self.settings, self.vantage, self.once, self.reread = fleet, settings, vantage, once, reread
        self.keeper, self.ledger = keeper_for(settings), np.zeros(1, LEDGER)[0]
        self.hub = Hub(settings, fleet, once) if settings.torrents else None
        self.sweep: JointSweep | None = None
        self.best: JointSweep | None = None  # of this run: a complete one if there is any, with the most answers
        self.sweeps = self.sweeps_done = self._queries_before = 0
        self._alive: dict[int, tuple[int, int, Array]] = {}  # the latest that were shared, by family
        self._stop_at, self._reload, self._busy = time.monotonic() + duration, False, False
        self._on_tick: Callable[[], None] = lambda: None
        publish(self.ledger, self.keeper.store.meta())

    def run(self, on_tick: Callable[[], None]) -> None:
        """Sweep until told to stop. Raises `Failure` if the crawl cannot go on."""
        self._on_tick = on_tick
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_stop)
        signal.signal(signal.SIGHUP, self._on_hangup)
        resume = 0.0
        while self._wait(lambda: time.monotonic() >= resume and bool(self.fleet.working)):  # noqa: B023
            scheduled = time.monotonic() + self.settings.interval
            self._sweep()
            if self.once:
                self._wait(lambda: self._reach(FINISHING))
                break
            resume = max(time.monotonic() + HOST_REST_MS / 1000, scheduled)
        self._stop()

    def _on_stop(self, *_: object) -> None:
        self._stop_at = min(self._stop_at, time.monotonic())

    def _on_hangup(self, *_: object) -> None:
        self._reload = True

    def _wait(self, ready: Callable[[], bool]) -> bool:
        """False if the crawl is to stop."""
        while time.monotonic() < self._stop_at:
            if self.once and self.fleet.hosts and not self.fleet.working:
                raise Failure(f"every host has failed. The last: {self.fleet.trouble}")
            if ready():
                return True
            self._tick()
        return False

    def _reach(self, phase: int) -> bool:
        if self.hub:
            self.hub.signals["phase"] = phase
        return not self.hub or bool(self.hub.signals["reached"] >= phase)

    def _queries(self) -> int:
        return int(self.fleet.counters().totals[:, Count.QUERIES].sum())

    def _sweep(self) -> None:
        fleet, hosts = self.fleet, sorted(self.fleet.working, key=lambda host: host.name)
        self.sweep = sweep = JointSweep(self.keeper, self.settings, [host.name for host in hosts], self.vantage)
        self.sweeps, self._queries_before = self.sweeps + 1, self._queries()
        snapshot = sweep.snapshot
        if sweep.resumed:
            left = len(sweep.open_parts), len(snapshot.parts)
            log.info("Resuming snapshot %d: %d of its %d zones are left.", snapshot.number, *left)
        for job in sweep.jobs(self._tick):
            fleet.submit(job, hosts[: len(snapshot.parts)] if self.vantage else None)
        if not (finished := self._wait(lambda: not fleet.busy)):
            self._stop()
        sweep.update(self._queries() - self._queries_before)
        sweep.conclude(finished)
        self.sweeps_done += snapshot.complete
        if snapshot.families:
            self.best = max(sweep, self.best or sweep, key=lambda s: (s.snapshot.complete, s.snapshot.responsive))
        if snapshot.complete and not self.once:
            log.info("Snapshot %d is done. %s", snapshot.number, describe(snapshot))

    def _stop(self) -> None:
        """Have the hosts stop sending, and take what they still hold."""
        self._on_stop()
        self.keeper.hurried = True
        for host in self.fleet.working:
            host.orders.stop = True
        while time.monotonic() < self._stop_at + LAST_COMMIT:
            if self._reach(STOPPING) and all(host.news and host.news.stopped for host in self.fleet.heard):
                return
            self._tick()

    def _tick(self) -> None:
        wait_for_readers(self.keeper)
        if self._reload:
            self._reload_settings()
        for host, news in self.fleet.exchange(0 if self._busy else POLL_SECONDS / 2):
            self._take(host, news)
        for part in self.fleet.finished():
            assert self.sweep
            self.sweep.note(part)
            self._commit(part.host, [])
        if tidied := self.keeper.maintain(int(time.time())):
            publish(self.ledger, self.keeper.store.meta())
        self.ledger["bytes"] = self.keeper.size
        self._busy = bool(self.hub and self.hub.work()) or tidied
        self._on_tick()

    def _take(self, host: Host, news: News) -> None:
        if host.orders.begin:
            host.orders.alive += self._alive.values()
            if self.hub:
                self.hub.brief(host)
        if self.hub:
            self.hub.take(host, news)
        if self.sweep and news.part:
            self.sweep.note(news.part, news.figures.sweep)
        if news.rows:
            self._commit(host.name, [(head.family, rows) for head, rows in news.rows])
            host.orders.receipts = {head.sender: head.number for head, _ in news.rows}

    def _commit(self, host: str, chunks: list[tuple[int, Array]]) -> None:
        """Some of the nodes that answered go to every host, as a way into its next zone and for its lookups."""
        assert self.sweep
        self.sweep.update(self._queries() - self._queries_before)
        with flushing(self.ledger, self.keeper):
            self.sweep.add(host, chunks)
        hosts = self.fleet.heard
        for family, rows in chunks:
            alive = np.flatnonzero(rows["flags"] & (RESPONSIVE | ROUTER | FORGER) == RESPONSIVE)
            if len(alive):
                some = selected(rows, alive[: SHARED_NODES // len(chunks) // len(hosts) + 1])
                self._alive[family] = self.sweep.snapshot.number, family, some
                for each in hosts:
                    each.orders.alive.append(self._alive[family])

    def _reload_settings(self) -> None:
        self._reload = False
        try:
            self.fleet.exclude(_spelled_out(self.reread().exclude))
        except Failure as failure:
            log.warning("The exclusions stay as they were: %s", failure)
        if self.hub:
            self.hub.reload(self.reread)
