"""`fetch`: resolves given torrents now, with one fetcher and no sweep."""

import asyncio
import contextlib
import ipaddress
import logging
import math
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from engine.net import host
from engine.net.addresses import Endpoint, Resolver, resolve, split_host_port, system_resolver
from engine.net.reach import plan_reach
from engine.net.udp import bind
from engine.settings import Settings
from engine.torrents import clerk, directory
from engine.torrents.commons import Commons
from engine.torrents.fetcher import RECEIVE_BUFFER, Fetcher, run_loop
from engine.torrents.messages import Job, Outcome
from engine.torrents.traffic import Traffic
from storage.errors import Failure, UsageError
from storage.store import FILE_NAME, Store
from storage.torrents.curator import Curator, saved_path
from storage.torrents.links import Link
from storage.torrents.record import Setback, Source, State

KNOWN_ROWS = 1_000_000  # of stored nodes, that lookups start from
MAX_PEER_NAMES = 100  # that are looked up in DNS
ROUND_SECONDS, COMMIT_SECONDS = 0.01, 0.25
REASONS = {
    State.PRIVATE: "it is private",
    State.INVALID: "its metadata is not a valid torrent",
    State.FILTERED: "the filter refuses it",
}
SETBACKS = {
    Setback.NO_PEERS: "no node knows a peer",
    Setback.UNREACHABLE: "no peer could be reached",
    Setback.STALLED: "its peers stalled",
    Setback.REFUSED: "no peer would give the metadata",
    Setback.BAD_DATA: "a peer sent wrong data",
}
OnResult = Callable[[bytes, str], None]  # a hash, and why it is not stored; empty if it is
log = logging.getLogger("dhtsweep")


def _compact(endpoint: Endpoint) -> bytes:
    return endpoint.ip.packed + endpoint.port.to_bytes(2)


def _peers(links: list[Link], resolver: Resolver) -> dict[str, list[bytes]]:
    found, names = {}, []
    for text in {peer for link in links for peer in link.peers}:
        try:
            name, port = split_host_port(text)
        except ValueError:
            raise UsageError(f"x.pe={text[:80]!r} in a magnet link is not HOST:PORT.") from None
        try:
            found[text] = [_compact(Endpoint(ipaddress.ip_address(name), port))]
        except ValueError:
            names.append(text)
    if len(names) > MAX_PEER_NAMES:
        raise UsageError(f"the magnet links name more than {MAX_PEER_NAMES} peers by host name. Give IP addresses.")
    return found | {name: list(map(_compact, endpoints)) for name, endpoints in resolve(names, resolver).items()}


def _recall_nodes(folder: Path, commons: Commons) -> None:
    with Store(folder) as store:
        for family, table in enumerate(commons.directories):
            left = KNOWN_ROWS
            for rows in store.slices(family):
                directory.enter_rows(table, rows.copy())
                if (left := left - len(rows)) <= 0:
                    break


class Resolution:
    """Each link gets one result. A hybrid's second hash is tried if its first fails."""

    def __init__(self, settings: Settings, curator: Curator, on_result: OnResult) -> None:
        self.settings, self.curator, self.on_result = settings, curator, on_result
        self.commons = Commons()
        self._open: dict[bytes, Link] = {}  # by the hash that is being tried
        self._jobs: deque[Job] = deque()
        self._peers: dict[str, list[bytes]] = {}
        self._silence = ""

    def run(self, links: list[Link], seconds: float = math.inf, resolver: Resolver = system_resolver) -> None:
        for link in {link.hashes[0]: link for link in links}.values():
            if (reason := self._settled(link)) is None:
                self._open[link.hashes[0]] = link
            else:
                self.on_result(link.hashes[0], reason)
        if not self._open:
            return
        self._peers = _peers(list(self._open.values()), resolver)
        self._jobs.extend(self._job(link) for link in self._open.values())
        reach, folder = plan_reach(self.settings, resolver, host.own_addresses()), self.curator.path.parent
        self._silence = f"no node answered: {reach.silence_cause('')}"
        if (folder / FILE_NAME).exists():
            _recall_nodes(folder, self.commons)
        self.commons.signals["rate"] = host.ceiling(
            self.settings.rate, reach.loopback, None, host.conntrack_rate()
        ).rate
        try:
            sockets = bind(reach.own_ips, self.settings.port, RECEIVE_BUFFER)
        except OSError as error:
            raise Failure(
                f"cannot use UDP port {self.settings.port}: {error.strerror}. Choose another --port."
            ) from None

        async def main() -> None:
            traffic = Traffic(self.commons, reach.gates, self.commons.counts[0], time.monotonic)
            await self._fetch(traffic, sockets, list(map(_compact, reach.routers)), seconds)

        with contextlib.ExitStack() as stack:
            for sock in sockets:
                stack.enter_context(sock)
            run_loop(main)

    def _settled(self, link: Link) -> str | None:
        """What the store and the filter already say."""
        if not any(link.hashes[0]):
            return "the all-zero hash is no torrent"
        if not self.curator.rules.hashes.isdisjoint(link.hashes):
            return REASONS[State.FILTERED]
        entry = self.curator.find(link.hashes[0])
        unsaved = (
            entry and self.settings.save_torrents and not saved_path(self.curator.path.parent, entry.infohash).exists()
        )
        return "" if entry and not unsaved else None

    def _job(self, link: Link) -> Job:
        return Job(link.hashes[0], [peer for text in link.peers for peer in self._peers[text]])

    async def _fetch(
        self, traffic: Traffic, sockets: list[socket.socket], routers: list[bytes], seconds: float
    ) -> None:
        fetcher = Fetcher(traffic, sockets, os.urandom(20), self.settings.save_torrents, math.inf, routers)
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            traffic.loop.add_signal_handler(number, stop.set)
        deadline = (committed_at := time.monotonic()) + seconds
        while self._open and not stop.is_set() and time.monotonic() < deadline:
            fetcher.add([self._jobs.popleft() for _ in range(min(fetcher.room, len(self._jobs)))])
            await asyncio.sleep(ROUND_SECONDS)
            if not fetcher.running or time.monotonic() > committed_at + COMMIT_SECONDS:
                self._record(fetcher.take_outcomes())
                committed_at = time.monotonic()
        self._record(fetcher.take_outcomes())
        if stop.is_set():
            log.info("Interrupted with %s left. What was fetched is stored.", f"{len(self._open):,}")
        for infohash in () if stop.is_set() else self._open:
            self.on_result(infohash, "the time ran out")

    def _record(self, outcomes: list[Outcome]) -> None:
        if not outcomes:
            return
        clerk.store_torrents(self.curator, outcomes, self.commons.counts[0])
        rows = clerk.rows_of(outcomes, [0] * len(outcomes))
        rows["source"], rows["last_seen"] = Source.REQUESTED, rows["tried_at"]
        self.curator.note(rows)
        for outcome in outcomes:
            link = self._open.pop(outcome.infohash)
            if not outcome.state and len(link.hashes) > 1 and link.hashes[1] not in self._open:
                self._open[link.hashes[1]] = link = link._replace(hashes=link.hashes[1:])
                self._jobs.append(self._job(link))
            elif outcome.state:
                self.on_result(outcome.infohash, REASONS.get(outcome.state, ""))
            else:
                self.on_result(
                    outcome.infohash, SETBACKS[Setback(outcome.setback)] if outcome.setback else self._silence
                )
