"""The torrent wing of a crawl: the indexer, the fetchers and the listeners, as processes."""

import asyncio
import contextlib
import errno
import functools
import hashlib
import ipaddress
import os
import socket
import time
from collections.abc import Callable

import zmq
import zmq.asyncio

from engine.net import host
from engine.net.udp import bind
from engine.procs.crew import Crew
from engine.procs.office import Office
from engine.procs.pipes import Socket, connect, listen
from engine.settings import Settings
from engine.torrents import messages
from engine.torrents.commons import FINISHING, STOPPING, Commons
from engine.torrents.fetcher import RECEIVE_BUFFER, Fetcher, run_loop
from engine.torrents.indexer import LEASE_SECONDS
from engine.torrents.listeners import Ears, Listener
from engine.torrents.messages import Report
from engine.torrents.routing import RoutingTable, listener_id
from engine.torrents.traffic import Traffic
from storage.errors import Failure
from storage.rows import V4
from storage.torrents.catalog import Catalog
from storage.torrents.record import State

FETCH_SHARES = 0.05, 0.5, 0.95  # of the rate: with nothing to fetch, beside a busy sweep, and beside an idle one
FIRST_PORTS = range(23_000, 32_000)  # under the range that the kernel gives to outgoing sockets
PIPE_MESSAGES = 64
PATIENCE = 300.0  # seconds that an attempt waits for a peer whose host must rest
REPORT_SECONDS, IDLE_SECONDS = 0.02, 0.2
ADDRESS_SECONDS = 10.0  # that listeners wait to learn the public address, on which their IDs depend


class Wing:
    """The supervisor's side. `ips` are the addresses to bind, by family."""

    def __init__(self, crew: Crew, stack: contextlib.ExitStack, ips: dict[int, str], reread: Callable[[], Settings]):
        self.crew, self.ips, self.reread = crew, ips, reread
        self.rules, self.fetchers = crew.settings.rules(), crew.receivers
        self.commons = crew.commons = Commons(2 + self.fetchers)
        self.signals = self.commons.signals
        with Catalog(crew.folder, writable=True):  # so that it exists before any child reads it
            pass
        self.listener_sockets = [[stack.enter_context(sock) for sock in group] for group in self._bind_listeners()]
        self.fetcher_sockets = [
            [stack.enter_context(sock) for sock in bind(ips, 0, RECEIVE_BUFFER)] for _ in range(self.fetchers)
        ]

    @property
    def listener_ports(self) -> list[int]:
        return [group[0].getsockname()[1] for group in self.listener_sockets]

    def jobs(self, once: bool) -> dict[str, Callable[[], None]]:
        """What each of its processes runs, by name."""
        jobs: dict[str, Callable[[], None]] = {"indexer": functools.partial(self._index, once)}
        for index in range(self.fetchers):
            jobs[f"fetcher-{index}"] = functools.partial(run_loop, functools.partial(self._fetch, index))
        return jobs | ({"listeners": functools.partial(run_loop, self._listen)} if self.listener_sockets else {})

    def share(self, rate: float, sweeping: bool) -> float:
        """Give lookups and dials their part of the rate, and return the sweep's."""
        wanted = time.monotonic() < self.signals["wanted_at"] + 0.5 or self.signals["in_progress"]
        share = FETCH_SHARES[0 if not wanted else 1 if sweeping else 2]
        self.signals["rate"] = 0 if self.signals["phase"] == STOPPING else rate * share
        return rate * (1 - share)

    def reach(self, phase: int) -> bool:
        """Order FINISHING or STOPPING. True once the indexer has seen it through."""
        self.signals["phase"] = phase
        return bool(self.signals["reached"] >= phase)

    def _bind_listeners(self) -> list[list[socket.socket]]:
        settings, groups = self.crew.settings, list[list[socket.socket]]()
        port = settings.listener_port or FIRST_PORTS[int.from_bytes(self._own_id("ports")) % len(FIRST_PORTS)]
        while len(groups) < settings.listeners:
            try:
                groups.append(bind(self.ips, port, 1 << 20))
            except OSError as error:
                if settings.listener_port or error.errno != errno.EADDRINUSE:
                    raise Failure(
                        f"a listener cannot use UDP port {port}: {error.strerror}. Change listener_port."
                    ) from None
            port += 1
        return groups

    def _own_id(self, purpose: str) -> bytes:
        return hashlib.sha1(self.crew.node_id + purpose.encode()).digest()

    def _traffic(self, row: int) -> Traffic:
        crew, known = self.crew, 0
        traffic = Traffic(self.commons, crew.gates, self.commons.counts[row], crew.now)

        def follow_gates() -> None:
            nonlocal known
            if crew.control["gates"] != known:
                known, traffic.gates = int(crew.control["gates"]), crew.published_gates()
            traffic.loop.call_later(IDLE_SECONDS, follow_gates)

        follow_gates()
        return traffic

    def pipes(self) -> tuple[Socket, Socket]:
        """The indexer's ends: one for tips, and one for the fetchers' reports."""
        desk: Socket = zmq.Context.instance().socket(zmq.ROUTER)
        desk.bind(self.crew.pipes.address("jobs"))
        return listen(self.crew.pipes.address("tips"), PIPE_MESSAGES), desk

    def _index(self, once: bool) -> None:
        crew, (tips, desk), reloads = self.crew, self.pipes(), 0
        office = Office(crew.settings, self.rules, self.commons.counts[0], self.signals, once)
        while True:
            if crew.control["gates"] != reloads:
                reloads = int(crew.control["gates"])
                office.reload(self.reread)
            while not office.indexer.full and tips.poll(0):
                office.hear(messages.decode_tips(tips.recv()))
            for _ in range(self.fetchers):
                if desk.poll(0):
                    name, _, request = desk.recv_multipart()
                    jobs = office.indexer.serve(messages.decode_report(request))
                    desk.send_multipart([name, b"", messages.encode(jobs)])
            if not office.work():
                rest = 0.05 if self.signals["phase"] else IDLE_SECONDS
                zmq.select([desk] if office.indexer.full else [desk, tips], [], [], rest)

    async def _fetch(self, index: int) -> None:
        traffic, node_id = self._traffic(2 + index), self._own_id(f"fetcher {index}")
        fetcher = Fetcher(traffic, self.fetcher_sockets[index], node_id, self.crew.settings.save_torrents, PATIENCE)
        desk, life = zmq.asyncio.Context().socket(zmq.REQ), os.urandom(8)
        desk.req_relaxed, desk.req_correlate, desk.linger = 1, 0, 0
        desk.connect(self.crew.pipes.address("jobs"))
        while True:
            # Once the sweep is over no node will come, so lookups may as well fail.
            can_look_up = self.signals["phase"] == FINISHING or any(
                self.commons.directories[family][:24].any() for family in self.ips
            )
            room = fetcher.room if self.signals["phase"] != STOPPING else 0
            report = Report(life, room, fetcher.take_outcomes(), bool(can_look_up))
            await desk.send(messages.encode(report))
            while not await desk.poll(int(1000 * LEASE_SECONDS / 6)):
                # Under a new name, so that the jobs of a lost reply go to others.
                life = report.fetcher = os.urandom(8)
                await desk.send(messages.encode(report))
            fetcher.add(jobs := messages.decode_jobs(await desk.recv()))
            hurry = len(jobs) == room > 0 or (fetcher.running and not self.crew.leisurely)
            await asyncio.sleep(REPORT_SECONDS if hurry else IDLE_SECONDS)

    def _public_ips(self) -> list[bytes]:
        seen_as = ipaddress.IPv4Address(host.agreed_address(self.crew.desks["seen_as"].ravel().tolist()))
        own = host.own_addresses()
        candidates = [seen_as, *(ip for ip in own if ip.version == 4)], [ip for ip in own if ip.version == 6]
        return [next((ip.packed for ip in found if ip.is_global), b"") for found in candidates]

    async def _listen(self) -> None:
        crew, traffic, catalog = self.crew, self._traffic(1), Catalog(self.crew.folder)
        own_ids = {crew.node_id, *(self._own_id(f"fetcher {index}") for index in range(self.fetchers))}
        ears = Ears(
            traffic, own_ids, lambda key: key in self.rules.hashes or catalog.standing(key)[0] == State.FILTERED
        )
        tips, deadline = connect(crew.pipes.address("tips"), PIPE_MESSAGES), crew.now() + ADDRESS_SECONDS
        loopback = all(ipaddress.ip_address(ip).is_loopback for ip in self.ips.values())
        while not loopback and not self._public_ips()[V4] and crew.now() < deadline:
            await asyncio.sleep(IDLE_SECONDS)
        public, upkeep = [b"", b""] if loopback else self._public_ips(), asyncio.TaskGroup()

        def node_id(index: int, family: int) -> bytes:
            return listener_id(crew.node_id, index, len(self.listener_sockets), public[family])

        async with upkeep:
            listeners = []
            for index, group in enumerate(self.listener_sockets):
                tables: dict[int, RoutingTable] = {}
                for family, sock in zip(self.ips, group, strict=True):
                    listener = Listener(ears, sock, node_id(index, family), tables)
                    listeners.append((index, listener))
                    upkeep.create_task(listener.keep_up(2 + index))
            while self.signals["phase"] < FINISHING:
                await asyncio.sleep(IDLE_SECONDS)
                if heard := ears.take_tips():
                    with contextlib.suppress(zmq.Again):  # peers announce again
                        tips.send(messages.encode(heard), zmq.NOBLOCK)
                if not loopback and int(crew.now() / IDLE_SECONDS) % 50 == 0:
                    public = [found or known for found, known in zip(self._public_ips(), public, strict=True)]
                    for index, listener in listeners:
                        listener.become(node_id(index, listener.rpc.family))
