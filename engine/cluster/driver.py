"""The driver: gives Ray the zones of sweep after sweep, and keeps the one store."""

import contextlib
import logging
import math
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lmdb
import msgspec

from engine.cluster.fleet import POLL_SECONDS, Fleet, connected
from engine.cluster.joint import JointSweep
from engine.cluster.messages import News
from engine.counters import Count
from engine.net.ranges import read_ranges
from engine.procs.children import STOP_SIGNALS
from engine.procs.supervisor import LAST_COMMIT
from engine.procs.writer import keeper_for, wait_for_readers
from engine.settings import Settings
from engine.sweep.asking import HOST_REST_MS
from storage.errors import Failure
from storage.keeper import disk_full
from storage.snapshots import describe
from storage.store import claim

log = logging.getLogger("dhtsweep")


def crawl_cluster(
    settings: Settings,
    address: str,
    vantage: bool,
    once: bool,
    duration: float,
    reread: Callable[[], Settings],
) -> dict[str, Any]:
    for_hosts = msgspec.structs.replace(settings, exclude=_spelled_out(settings.exclude))
    with claim(Path(settings.data), simulated=False) as meta, connected(address):
        driver = Driver(Fleet(for_hosts, meta.node_id), settings, vantage, once, duration, reread)
        driver.run(lambda: None)
        return msgspec.to_builtins(driver.sweep.snapshot)


def _spelled_out(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Exclusions as plain ranges: their files are only here."""
    forms = ((socket.AF_INET, 4), (socket.AF_INET6, 16))
    return tuple(
        "-".join(socket.inet_ntop(forms[family][0], ip.to_bytes(forms[family][1])) for ip in (first, end - 1))
        for family, first, end in read_ranges(entries)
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
        self.keeper = keeper_for(settings)
        self.started = time.monotonic()
        self.sweep: JointSweep | None = None
        self._stop_at, self._reload, self._untidy = self.started + duration, False, False
        self._on_tick: Callable[[], None] = lambda: None

    def run(self, on_tick: Callable[[], None]) -> None:
        self._on_tick = on_tick
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_stop)
        signal.signal(signal.SIGHUP, self._on_hangup)
        try:
            while self._wait(lambda: bool(self.fleet.working)):
                opened = time.monotonic()
                self._sweep()
                resume = max(time.monotonic() + HOST_REST_MS / 1000, opened + self.settings.interval)
                if self.once or not self._wait(lambda: time.monotonic() >= resume):
                    return
        except lmdb.Error as error:
            raise disk_full(self.keeper.store, error) from None

    def _on_stop(self, *_: object) -> None:
        self._stop_at = min(self._stop_at, time.monotonic())

    def _on_hangup(self, *_: object) -> None:
        self._reload = True

    def _wait(self, ready: Callable[[], bool]) -> bool:
        """False if the crawl is to stop."""
        while time.monotonic() < self._stop_at:
            if ready():
                return True
            self._tick()
        return False

    def _queries(self) -> int:
        return int(
            sum(
                n.totals[:, Count.QUERIES].sum()
                for n in [*self.fleet.departed, *(h.news for h in self.fleet.working if h.news)]
            )
        )

    def _sweep(self) -> None:
        fleet, hosts = self.fleet, self.fleet.working
        self.sweep = sweep = JointSweep(self.keeper, self.settings, [host.name for host in hosts], self.vantage)
        self._queries_before = self._queries()
        for job in sweep.jobs(lambda: self._tick(0)):
            fleet.submit(job, hosts[: len(sweep.snapshot.parts)] if self.vantage else None)
        finished = self._wait(lambda: not fleet.busy)
        if not finished:
            self._stop_hosts()
        sweep.update(self._queries() - self._queries_before)
        sweep.conclude(stopped=not finished)
        log.info("%s", describe(sweep.snapshot))

    def _stop_hosts(self) -> None:
        heard = [host for host in self.fleet.working if host.news]
        for host in self.fleet.working:
            host.orders.stop = True
        while any(host.news and (host.news.part or not host.news.stopping) for host in heard):
            if time.monotonic() > self._stop_at + LAST_COMMIT:
                return
            self._tick()

    def _tick(self, seconds: float = POLL_SECONDS / 2) -> None:
        wait_for_readers(self.keeper)
        for host, news in self.fleet.exchange(0 if self._untidy else seconds):
            if news.part:
                self.sweep.note(news.part)
            if news.rows:
                self.sweep.update(self._queries() - self._queries_before)
                self.sweep.add(host.name, [(head.family, rows) for head, rows in news.rows])
                host.orders.receipts = {head.sender: head.number for head, _ in news.rows}
        for part in self.fleet.finished():
            log.info("%s", part)
            self.sweep.note(part)
            self.sweep.add(part.host, [])
        self._untidy = self.keeper.maintain(int(time.time()))
        self._on_tick()
