"""A sender: owns a share of the addresses, asks them, and hears their replies."""

import functools
import math
import time
from collections import deque
from collections.abc import Iterator

import numpy as np
import zmq

from engine.counters import Count
from engine.net.pacing import Pacer
from engine.net.shares import places_of
from engine.net.udp import Batch, make_batch, send
from engine.procs.courier import Courier
from engine.procs.crew import LEISURELY_SECONDS, SEEN_AS, Crew
from engine.procs.pipes import Head, Kind, Socket, connect, listen, pack, unpack
from engine.sweep.seeds import Nursery, Seeds
from engine.sweep.shard import FORWARD_BATCH, NO_SAMPLER, SEND_BATCH, Shard, make_sampler
from engine.sweep.state import Sampler
from engine.torrents import messages
from engine.wire.replies import CONTACT, REPLY
from storage.compiled import Array
from storage.rows import V4, V6, converted
from storage.store import Store
from storage.torrents import rests
from storage.torrents.catalog import Catalog

FLUSH_SECONDS = 3.0  # the commit follows within the promised five
WRITER_PATIENCE = 5.0  # seconds without a commit before sending stops
DEGREES_A_FLUSH = 512  # keeps degrees current in a slow sweep; a fast one writes them at its end
PIPE_MESSAGES = 16
IDLE_MS = 50
LONGEST_FORWARD = 5.0  # seconds that contacts wait for their owner, if it has plenty to do
TOP_RATE = 500_000.0  # stands in for `max` when judging how long a backlog lasts


class Sender:
    def __init__(self, crew: Crew, index: int) -> None:
        self.crew, self.index = crew, index
        self.control, self.desk = crew.control, crew.desks[index]
        self.inbox = listen(crew.inbox(index), PIPE_MESSAGES)
        self.peers = {peer: connect(crew.inbox(peer), PIPE_MESSAGES) for peer in range(crew.senders) if peer != index}
        self.courier, self.pacer = Courier(crew, index), Pacer(crew.timetable, SEND_BATCH)
        self.tips = connect(crew.pipes.address("tips"), PIPE_MESSAGES) if crew.commons else None
        self.shards: dict[int, Shard] = {}
        self._batches: dict[int, Batch] = {}
        self._seeds: dict[int, Iterator[bool]] = {}
        self._unsent: deque[tuple[Socket, bytes]] = deque()  # for pipes that are full
        self._degrees_left: list[Shard] | None = None
        self._sweep = self._gates = self._turn = self._flush = self._reports = 0
        self._router_calls = [0, 0]
        self._forward_at = 0.0
        self._trouble = np.zeros(1, np.int64)

    @functools.cached_property
    def store(self) -> Store:
        return Store(self.crew.folder)

    def run(self) -> None:
        poller = zmq.Poller()
        poller.register(self.inbox, zmq.POLLIN)
        while True:
            wait = self._step()
            if self._journal_full():
                time.sleep(0.005)
            elif wait > 0 and self.crew.leisurely and self.pacer.due < math.inf:
                time.sleep(min(wait, 2 * LEISURELY_SECONDS))  # replies carry their own time, so they can wait too
            elif wait > 0:
                poller.poll(math.ceil(min(1000 * wait, IDLE_MS)))

    def _step(self) -> float:
        """One round of everything. Returns the seconds until there may be more to do."""
        self._follow_orders()
        written = self.courier.work()
        caught_up = self._hear()
        now = self.crew.now()
        if self.control["closing"] >= self._sweep:
            return self._close(now, written)
        ripe = any(shard.journal_rows >= shard.flush_rows for shard in self.shards.values())
        if written and (ripe or int(now / FLUSH_SECONDS) != self._flush):
            self._flush = int(now / FLUSH_SECONDS)
            for shard in self.shards.values():
                shard.write_degrees(DEGREES_A_FLUSH)
            self._hand_over(now)
        self.desk["held_up"] = held_up = not written and (
            now > self.courier.since + WRITER_PATIENCE or self._journal_full(0.75)
        )
        wait = min(self._forward(now), math.inf if written else LEISURELY_SECONDS if self.crew.leisurely else 0.01)
        if caught_up:
            for shard in self.shards.values():
                shard.advance(int(1000 * now))
            if self.control["sending"] and not held_up and not self._unsent:
                wait = min(wait, self._send(now))
        self._seeds = {family: steps for family, steps in self._seeds.items() if next(steps, False)}
        for family, shard in self.shards.items():
            shard.report(family in self._seeds or held_up or not caught_up)
        self.desk["unwritten"] = self.courier.rows + sum(shard.journal_rows for shard in self.shards.values())
        return wait if caught_up and not self._seeds else 0

    def _follow_orders(self) -> None:
        crew, control = self.crew, self.control
        if control["gates"] != self._gates:
            self._gates, crew.gates = int(control["gates"]), crew.published_gates()
            for family, shard in self.shards.items():
                shard.set_gate(crew.gates[family])
        if control["sweep"] != self._sweep:
            self._sweep, self._degrees_left = int(control["sweep"]), None
            samplers = self._samplers() if control["closing"] < self._sweep else {}
            for family, sampler in samplers.items():
                self.shards[family] = Shard(crew.board, family, self.index, crew.gates[family], crew.node_id, sampler)
                if crew.settings.start != "cold":
                    self._seeds[family] = self._plant(self.shards[family])
            self._batches = {family: make_batch(shard.queries) for family, shard in self.shards.items()}
        for family, shard in self.shards.items():
            if control["router_calls"][family] == self._sweep != self._router_calls[family]:
                self._router_calls[family] = self._sweep
                shard.plant(crew.routers[family, : control["routers"][family]])

    def _samplers(self) -> dict[int, Sampler]:
        if not (commons := self.crew.commons):
            return dict.fromkeys(self.crew.sockets, NO_SAMPLER)
        resting = self._resting(places_of(self.index, self.crew.senders))
        return {
            family: make_sampler(commons.allowance, commons.directories[family], resting)
            for family in self.crew.sockets
        }

    def _resting(self, places: tuple[int, int]) -> Array:
        with Catalog(self.crew.folder) as catalog:
            return rests.running(catalog, int(time.time()), places)

    def _plant(self, shard: Shard) -> Iterator[bool]:
        """Queue the stored nodes a slice at a time, so that replies and orders never wait long."""
        for seeds in self._find_seeds(shard):
            shard.plant(converted(seeds.rows, V6), seeds.ranks)
            yield True
        shard.rank_seeds()

    def _find_seeds(self, shard: Shard) -> Iterator[Seeds]:
        nursery = Nursery(self.store, self.crew.settings.zone, self.crew.settings.start)
        if nursery.seeds_first:
            shard.put_seeds_first()
        return nursery.seeds(shard.family, places_of(self.index, self.crew.senders))

    def _journal_full(self, share: float = 1.0) -> bool:
        return any(shard.journal_rows >= share * shard.journal_limit for shard in self.shards.values())

    def _hear(self) -> bool:
        """Take in what has arrived; False if more is waiting."""
        wall = int(time.time())
        for _ in range(PIPE_MESSAGES * self.crew.senders):
            if self._journal_full():
                return False
            if (message := unpack(self.inbox)) is None:
                return True
            head, body = message
            if head.era != self._sweep or head.family not in self.shards:
                continue
            shard = self.shards[head.family]
            contacts = body[head.number * REPLY.itemsize :].view(CONTACT)
            if head.kind == Kind.CONTACTS:
                shard.take(contacts, wall)
                shard.state.tally.counts[Count.TAKEN] += len(contacts)
                continue
            replies = body[: head.number * REPLY.itemsize].view(REPLY)
            shard.hear(replies, contacts, wall)
            shard.state.tally.counts[Count.HEARD] += len(replies)
            if head.family == V4 and (seen_as := replies["seen_as"][0]):
                self.desk["seen_as"][self._reports % SEEN_AS] = seen_as
                self._reports += 1
            self._empty_outboxes(shard, FORWARD_BATCH)
            if self.tips and any(sampled := shard.empty_sampler()):
                self._unsent.append((self.tips, messages.encode(messages.Tips(*sampled))))
        return False

    def _empty_outboxes(self, shard: Shard, at_least: int) -> None:
        for peer, used in enumerate(shard.state.outbox_used.tolist()):
            if used >= at_least:
                shard.state.tally.counts[Count.FORWARDED] += used
                message = pack(Head(Kind.CONTACTS, shard.family, self._sweep), shard.empty_outbox(peer))
                self._unsent.append((self.peers[peer], message))

    def _forward(self, now: float) -> float:
        """Pass contacts to their owners: soon while they are short of work, else in larger batches."""
        if self.peers and now >= self._forward_at:
            backlog = self.crew.senders * sum(shard.backlog for shard in self.shards.values())
            lasts = backlog / min(float(self.control["rate"]), TOP_RATE)
            self._forward_at = now + min(max(lasts / 4, 0.002 * self.crew.senders), LONGEST_FORWARD)
            for shard in self.shards.values():
                self._empty_outboxes(shard, 1)
        if not self._post():
            return 0.005
        waiting = self.peers and any(shard.state.outbox_used.any() for shard in self.shards.values())
        return self._forward_at - now if waiting else math.inf

    def _post(self) -> bool:
        """False if a pipe is full."""
        while self._unsent:
            try:
                self._unsent[0][0].send(self._unsent[0][1], zmq.NOBLOCK)
            except zmq.Again:
                return False
            self._unsent.popleft()
        return True

    def _send(self, now: float) -> float:
        rate, probing = float(self.control["rate"]), int(self.control["probing"])
        wanted = {family: count for family, shard in self.shards.items() if (count := shard.wanted() or probing)}
        if not wanted:
            return 0 if any(shard.prepare() for shard in self.shards.values()) else math.inf
        self._turn += 1
        family = list(wanted)[self._turn % len(wanted)]
        if budget := self.pacer.take(self.crew.now(), rate, wanted[family]):
            shard = self.shards[family]
            count = shard.ask(int(1000 * now), budget, rate)
            if failed := send(
                self.crew.sockets[family][self.index].fileno(), self._batches[family], count, self._trouble
            ):
                shard.state.tally.counts[Count.SEND_ERRORS] += failed
                self.desk["errno"] = self._trouble[0]
            return 0 if count or shard.wanted() else math.inf
        self._turn -= 1
        return self.pacer.due - now

    def _hand_over(self, now: float) -> None:
        for family, shard in self.shards.items():
            self.courier.add(family, shard.empty_journal(), shard.empty_edges(), now)
        self.courier.work()

    def _close(self, now: float, written: bool) -> float:
        """Write out the rest of the sweep, then let go of its memory."""
        self._seeds.clear()
        self._unsent = deque(letter for letter in self._unsent if letter[0] is self.tips)
        written = self._post() and written
        if self._degrees_left is None:
            self._degrees_left = list(self.shards.values())
            for shard in self._degrees_left:
                shard.call_roll()
                shard.rewind_degrees()
        if written and self.shards:
            in_time = now < self.control["degrees_until"]
            self._degrees_left = [s for s in self._degrees_left if in_time and not s.write_degrees(s.flush_rows)]
            self._hand_over(now)
            if not self._degrees_left:
                self.shards, self._batches = {}, {}
            return 0
        if written:
            self.desk["closed"], self.desk["unwritten"], self.desk["held_up"] = self._sweep, 0, 0
        return math.inf if written else 0.005
