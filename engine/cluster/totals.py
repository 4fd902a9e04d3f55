"""The figures of a cluster: those of its hosts added up, and each host's own."""

import os
from collections import Counter
from typing import TYPE_CHECKING

from engine.cluster.fleet import Host
from engine.procs.children import usage_of
from engine.watch.figures import NO_COUNTS, Figures, HostFigures, Watcher

if TYPE_CHECKING:
    from engine.cluster.driver import Driver


def _figures_of(host: Host) -> HostFigures:
    if not host.news:
        return HostFigures("starting" if host.agent else "failed", "", None)
    part = host.news.part
    return HostFigures("sweeping" if part else "idle", part.zone if part else "", host.news.figures)


class ClusterObserver(Watcher):
    def __init__(self, driver: "Driver") -> None:
        self.driver = driver
        super().__init__(driver.settings, driver.ledger, driver.hub.signals if driver.hub else None)

    def take(self) -> Figures:
        driver, sweep = self.driver, self.driver.sweep
        hosts = {host.name: _figures_of(host) for host in sorted(driver.fleet.hosts.values(), key=lambda h: h.name)}
        running = {name: host.figures for name, host in hosts.items() if host.figures}
        sweeping = {name: now for name, now in running.items() if hosts[name].state == "sweeping"}
        totals, rtts, funnel = driver.fleet.counters()
        queues = Counter({"backlog": 0})
        for now in running.values():
            queues.update(now.queues)
        limits = Counter((now.limit, now.advice) for now in sweeping.values())
        limit, advice = max(limits, key=limits.__getitem__, default=("frontier", "no host has a zone just now"))
        return self._complete(
            totals,
            funnel + (driver.hub.counts if driver.hub else 0),
            rtts=rtts,
            sweep=sweep.counts() if sweep else NO_COUNTS.totals,
            sweep_number=driver.sweeps,
            sweeps_done=driver.sweeps_done,
            progress=sweep.progress({name: now.progress for name, now in sweeping.items()}) if sweep else 0.0,
            resting=bool(sweep and sweep.snapshot.complete),
            loss=sweep.snapshot.loss if sweep else 0.0,
            rate_limit=sum(now.rate_limit for now in running.values()),
            limit=limit,
            advice=advice,
            queues=dict(queues),
            usage=usage_of({"driver": os.getpid()})
            | {f"{name} {process}": use for name, now in running.items() for process, use in now.usage.items()},
            restarts={f"{name} {process}": n for name, now in running.items() for process, n in now.restarts.items()},
            hosts=hosts,
        )
