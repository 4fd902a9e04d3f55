"""One crawl, from settings to summary."""

import contextlib
import logging
import math
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from engine.net import host
from engine.net.addresses import Resolver, system_resolver
from engine.net.reach import Reach, plan_reach
from engine.net.udp import open_group
from engine.procs.crew import Crew, split_workers
from engine.procs.supervisor import Supervisor
from engine.procs.writer import publish
from engine.settings import Settings
from engine.watch.figures import Observer
from engine.watch.status import summarize, watched
from storage.store import claim

log = logging.getLogger("dhtsweep")


def crawl(
    settings: Settings,
    once: bool = False,
    duration: float = math.inf,
    simulated: bool = False,
    reread: Callable[[], Settings] | None = None,
    resolver: Resolver = system_resolver,
) -> dict[str, Any]:
    """`reread` gives the settings afresh, for the exclusions and the filter that SIGHUP reloads."""
    reach = plan_reach(settings, resolver, host.own_addresses())
    with contextlib.ExitStack() as stack:
        meta = stack.enter_context(claim(Path(settings.data), simulated))
        crew = Crew(settings, meta.node_id, open_sockets(stack, settings, reach))
        stack.callback(crew.pipes.remove)
        publish(crew.ledger, meta)
        current, wing = reread or (lambda: settings), None
        if settings.torrents:
            from engine.procs.wing import Wing

            wing = Wing(crew, stack, reach.own_ips, current)
        supervisor = Supervisor(crew, reach, meta.snapshots, once, duration, lambda: current().exclude, wing)
        observer = Observer(supervisor)
        stack.callback(supervisor.children.kill)
        supervisor.start()
        announce(crew, wing.listener_ports if wing else [], str(crew.folder))
        with watched(observer) as refresh:
            supervisor.run(refresh)
        return summarize(supervisor.best, supervisor.best_counts, observer.take())


def open_sockets(stack: contextlib.ExitStack, settings: Settings, reach: Reach) -> dict[int, list[socket.socket]]:
    sockets = {}
    for family, ip in reach.own_ips.items():
        group = open_group(family, ip, settings.port, split_workers(settings.workers)[0])
        sockets[family] = [stack.enter_context(sock) for sock in group]
    return sockets


def announce(crew: Crew, listener_ports: list[int], store: str) -> None:
    ports = " and ".join(f"IPv{4 + 2 * f} port {group[0].getsockname()[1]}" for f, group in crew.sockets.items())
    log.info("Crawling from %s into %s. Senders: %d, receivers: %d.", ports, store, crew.senders, crew.receivers)
    if listener_ports:
        log.info("Listeners on UDP ports %s.", ", ".join(map(str, listener_ports)))
