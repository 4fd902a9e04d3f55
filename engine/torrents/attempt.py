"""One attempt at one hash: find its peers, race them for the metadata, and count its swarm.

Packets are the cost, so the lookup goes on only while no peer is left to try, and further peers are
dialled only while none is delivering.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

from engine.torrents import swarm
from engine.torrents.dialer import Connection, Dialer
from engine.torrents.lookup import RECHECK, Lookup, is_beside
from engine.torrents.messages import Job, Outcome
from engine.torrents.rpc import Body, Rpc
from engine.torrents.traffic import ADMITTED, RESTING, Traffic
from storage.torrents import metainfo
from storage.torrents.record import Setback, State

MAX_PEERS, PEERS_A_NODE, PEERS_A_FORGER = 64, 32, 4  # one node's word must not use up an attempt
RACE = 8  # connections at a time
STAGGER = 0.1  # seconds, about a round trip, after which the race doubles
DELIVERING = 1.0  # seconds since a peer's last piece
PEER_GRACE = 1.0  # seconds that the dialled peers have before the lookup goes on
HOLDERS = 4  # nodes with peers that are heard; more mostly name the same ones
SCRAPED, SCRAPE_PATIENCE = 3, 12.0  # nodes asked for the swarm; seconds to wait if their hosts must rest
PARSED_AT_ONCE = 128 << 10  # larger metadata would hold up the loop


@dataclass
class Means:
    """What the attempts of one process share."""

    traffic: Traffic
    rpcs: list[Rpc]  # one for each address family
    dialer: Dialer
    parser: Executor
    on_end: Callable[[Outcome], None]
    routers: list[bytes]
    keep_info: bool
    patience: float  # seconds to wait for peers whose hosts must rest


class Attempt:
    def __init__(self, means: Means, job: Job) -> None:
        self.means, self.traffic, self.job = means, means.traffic, job
        self.outcome = Outcome(job.infohash)
        self._families = deque(means.rpcs if job.look_up else ())
        self._lookup: Lookup | None = None
        self._holders: list[tuple[Rpc, bytes]] = []
        self._filters: list[tuple[bytes, bytes]] = []
        self._known: set[bytes] = set()
        self._untried: deque[bytes] = deque()
        self._racing: set[Connection] = set()
        self._width, self._queued, self._searching = 1, False, True
        self._dialed_at = self.traffic.clock()
        self._timer: asyncio.TimerHandle | None = None
        self._scrapes = 0
        self._add_peers(job.peers)
        self.traffic.loop.call_soon(self._advance)

    def _fail(self, setback: Setback) -> None:
        self.outcome.setback = max(self.outcome.setback, setback)

    def _add_peers(self, peers: list[bytes]) -> None:
        for peer in peers:
            valid = isinstance(peer, bytes) and len(peer) in (6, 18)
            if valid and peer not in self._known and len(self._known) < MAX_PEERS:
                self._known.add(peer)
                self._untried.append(peer)

    def _advance(self) -> None:
        if not self._searching:
            return
        now = self.traffic.clock()
        delivering = any(now < connection.piece_at + DELIVERING for connection in self._racing)
        if self._untried and len(self._racing) < self._width and not delivering and not self._queued:
            self._queued = True
            self.traffic.queue(self._dial, urgent=True)
        occupied = delivering or ((self._untried or self._racing) and now < self._dialed_at + PEER_GRACE)
        looking = self._steer_lookup(wanted=not occupied)
        if self._untried or self._racing:
            if not self._timer:
                soon = self._untried and self._racing and self._width < RACE
                self._timer = self.traffic.loop.call_later(STAGGER if soon else RECHECK, self._widen)
        elif not looking:
            self._end_search()
            self._finish()

    def _widen(self) -> None:
        self._timer, self._width = None, min(2 * self._width, RACE)
        self._advance()

    def _steer_lookup(self, wanted: bool) -> bool:
        """False once there is nothing more to find."""
        enough = len(self._holders) >= HOLDERS or len(self._known) >= MAX_PEERS or len(self._filters) >= SCRAPED
        over = not self._lookup or self._lookup.ended
        if wanted and over and self._families and not enough:
            rpc, over = self._families.popleft(), False
            routers = [router for router in self.means.routers if (len(router) > 6) == rpc.family]
            form = self._form(rpc, scrape=not self.job.fetch)
            self._lookup = Lookup(rpc, self.job.infohash, form, self._hear, self._advance, routers)
        if self._lookup and not over:
            self._lookup.resume() if wanted and not enough else self._lookup.pause()
        return not enough and (not over or bool(self._families))

    def _form(self, rpc: Rpc, scrape: bool) -> bytes:
        return rpc.form("get_peers", {"info_hash": self.job.infohash} | ({"scrape": 1} if scrape else {}))

    def _hear(self, address: bytes, body: Body | None) -> None:
        if not body or not self._searching:
            return None
        if not self.job.fetch:
            self._take_filters(body)
            return self._advance()
        self._fail(Setback.NO_PEERS)
        if isinstance(values := body.get(b"values"), list) and values and self._lookup:
            known = len(self._known)
            if not (forged := is_beside(body, self.job.infohash)):
                self._holders.append((next(r for r in self.means.rpcs if r.family == (len(address) > 6)), address))
            self._add_peers(values[: PEERS_A_FORGER if forged else PEERS_A_NODE])
            self._dialed_at = self.traffic.clock() if len(self._known) > known else self._dialed_at
            self._advance()
        return None

    def _dial(self) -> bool:
        self._queued, dialer = False, self.means.dialer
        if not self._searching or len(dialer.open) >= dialer.limit:
            return False
        patient = self.traffic.clock() < self._dialed_at + self.means.patience
        for _ in range(len(self._untried)):
            peer = self._untried.popleft()
            verdict = None if dialer.shuns(peer) else self.traffic.admit(peer)
            if verdict == RESTING and patient:
                self._untried.append(peer)
                continue
            self._fail(Setback.UNREACHABLE)
            if verdict == ADMITTED:
                self._racing.add(Connection(dialer, peer, self.job.infohash, self._peer_ended))
                self._dialed_at = self.traffic.clock()
                self._advance()
                return True
        if not self._untried:
            self._advance()
        return False

    def _peer_ended(self, connection: Connection, result: bytes | Setback) -> None:
        self._racing.discard(connection)
        if isinstance(result, Setback):
            self._fail(result)
            return self._advance()
        self._end_search()
        if len(result) <= PARSED_AT_ONCE:
            self._parse(result)
            return self._scrape()
        parsing = self.traffic.loop.run_in_executor(self.means.parser, self._parse, result)
        return parsing.add_done_callback(self._parsed)

    def _parsed(self, parsing: asyncio.Future[None]) -> None:
        parsing.result()
        self._scrape()

    def _end_search(self) -> None:
        self._searching = False
        for connection in self._racing:
            connection.close()
        if self._timer:
            self._timer.cancel()
        if self._lookup:
            self._lookup.pause()
        self._lookup, self._racing = None, set()  # they point back here

    def _parse(self, info: bytes) -> None:
        self.outcome.setback = 0
        try:
            self.outcome.torrent, self.outcome.state = metainfo.parse_as(info, self.job.infohash), State.STORED
            self.outcome.info = info if self.means.keep_info else b""
        except metainfo.Refused as refusal:
            self.outcome.state = refusal.state

    def _scrape(self) -> None:
        """Asked with `scrape`, most clients leave the peers out. So it takes queries of its own."""
        holders = self._holders[:SCRAPED] if self.outcome.torrent else []
        self._scrapes = len(holders) + 1
        for rpc, address in holders:
            self._queue_scrape(rpc, address)
        self._scraped(b"", None)

    def _queue_scrape(self, rpc: Rpc, address: bytes, waited: float = 0) -> None:
        def turn() -> bool:
            if (verdict := self.traffic.admit(address)) == ADMITTED:
                rpc.ask(address, self._form(rpc, scrape=True), self._scraped)
            elif verdict == RESTING and not self._filters and waited < SCRAPE_PATIENCE:
                self.traffic.loop.call_later(RECHECK, self._queue_scrape, rpc, address, waited + RECHECK)
            else:
                self._scraped(address, None)
            return verdict == ADMITTED

        self.traffic.queue(turn, urgent=True)

    def _scraped(self, _: bytes, body: Body | None) -> None:
        self._take_filters(body or {})
        self._scrapes -= 1
        if not self._scrapes:
            self._finish()

    def _take_filters(self, body: Body) -> None:
        pair = body.get(b"BFsd", b""), body.get(b"BFpe", b"")
        # Two empty filters come from a node that no longer holds the torrent.
        if all(map(swarm.is_filter, pair)) and any(map(any, pair)):
            self._filters.append(pair)

    def _finish(self) -> None:
        self.outcome.swarm = swarm.count(self._filters)
        self.means.on_end(self.outcome)
