"""A whole sweep in memory: the real kernels and conductor, a simulated network and a fake clock."""

import math

import numpy as np

from engine.counters import Count
from engine.net.gate import build_gates
from engine.net.pacing import Pacer
from engine.net.ranges import parse_range
from engine.sim.network import Network, accept, emit
from engine.sim.population import PORTS
from engine.sweep.board import Board
from engine.sweep.conductor import Conductor
from engine.sweep.course import Plan
from engine.sweep.shard import NO_SAMPLER, SEND_BATCH, Shard, make_sampler, router_rows
from engine.torrents.commons import Commons
from engine.wire.packets import make_packets
from engine.wire.replies import gather, make_harvest
from storage.rows import joined, ordered
from storage.torrents.rests import REST
from storage.torrents.sightings import SIGHTING, hashes_in
from storage.zone import Zone

FIRST_PORT = 21881
NODE_ID = bytes(range(100, 120))
WALL = 1_800_000_000


class Rig:
    def __init__(self, scenario, rate=200_000, senders=1, exclude=(), step=0.005, record=False, zone="", hashes=()):
        self.network, self.family = Network(scenario, FIRST_PORT, hashes, [1] * 4), scenario.family
        self.board = Board(senders)
        self.board.secret[:] = scenario.seed
        self.conductor = Conductor(self.board, [self.family], rate)
        allow = [parse_range("fd00::/8")]
        self.gate = build_gates(not self.family, allow, map(parse_range, exclude))[self.family]
        self.now, self.step = 20.0, step
        self.sent = [] if record else None  # the recording transport: (time, host, low, port)
        self.milestones = {}
        self._wire, self._harvest = make_packets(SEND_BATCH, self.family), make_harvest(SEND_BATCH)
        self._replies = make_packets(1024, self.family)
        timetable = np.zeros(1, np.int64)
        self._pacers = [Pacer(timetable, SEND_BATCH) for _ in range(senders)]
        self._steered = 0.0
        self.commons, self.sampled, self.rests = Commons() if hashes else None, set(), b""
        self.plan = Plan(Zone.of(zone))
        self.start_sweep()

    def start_sweep(self):
        self.conductor.start_sweep(self.plan)
        self.started, self.pieces = self.now, []
        sampler, resting = NO_SAMPLER, np.sort(np.frombuffer(self.rests, REST))
        if self.commons:
            sampler = make_sampler(self.commons.allowance, self.commons.directories[self.family], resting)
        self.shards = [
            Shard(self.board, self.family, i, self.gate, NODE_ID, sampler) for i in range(self.board.senders)
        ]
        for shard in self.shards:
            shard.state.dice[:] = 1000 * self.network.scenario.seed + shard.sender
            shard.plant(router_rows([self.network.router]))

    def owner(self, host):
        return ((host ^ host >> 32) * 0x9E3779B1 % 2**32 >> 16) * len(self.shards) >> 16

    def run(self, seconds=math.inf, limit=3000):
        """Until the sweep is done, or for so many seconds."""
        end = self.now + min(seconds, limit)
        while not self.conductor.done and self.now < end:
            self.tick()
        assert self.conductor.done or seconds < limit, "the sweep did not end"
        return self

    def tick(self):
        self.now += self.step
        ms, rate = int(1000 * self.now), self.conductor.governor.rate
        for port in range(PORTS):
            while count := emit(self.network.world, self._replies, port, ms):
                envelopes = self._replies.envelopes
                envelopes["host"], envelopes["low"] = envelopes["own_host"], envelopes["own_low"]
                self.deliver(self._replies, count)
        for shard, pacer in zip(self.shards, self._pacers, strict=True):
            shard.advance(ms)
            while budget := pacer.take(self.now, rate, shard.wanted() or self.conductor.governor.in_doubt):
                self._send(shard, shard.ask(ms, budget, rate), ms)
            if shard.journal_rows > shard.journal_limit:
                self.pieces.append(shard.empty_journal())
            shard.report(False)
        if self.now >= self._steered + 0.05:
            self._steered = self.now
            self.conductor.steer(self.now)
        for mark in (0.5, 0.8, 0.99, 0.995):
            if mark not in self.milestones and self.coverage >= mark:
                self.milestones[mark] = (round(self.now - self.started, 2), round(self.queries_a_node, 3))

    def deliver(self, packets, count):
        """Hand datagrams to the receivers."""
        harvest, counts = self._harvest, self.board.socket_counts(self.family, 0)
        harvest.used[:] = 0
        gather(packets, count, self.board.secret, self.conductor.sweep, int(1000 * self.now), harvest, counts)
        replies, contacts = harvest.replies[: harvest.used[0]], harvest.contacts[: harvest.used[1]]
        owners = self.owner(replies["host"]) if len(self.shards) > 1 else None
        for i, shard in enumerate(self.shards):
            if owners is None:
                shard.hear(replies, contacts, WALL)
                sightings, rests = shard.empty_sampler()
                self.sampled.update(hashes_in(np.frombuffer(sightings, SIGHTING)) if sightings else ())
                self.rests += rests
                continue
            shard.hear(replies[owners == i], contacts[np.repeat(owners, replies["contacts"].clip(0)) == i], WALL)
            for k, other in enumerate(self.shards):
                other.take(shard.empty_outbox(k), WALL)

    def _send(self, shard, count, ms):
        queries, wire = shard.queries, self._wire
        envelopes = queries.envelopes[:count]
        if self.sent is not None:
            self.sent += [(self.now, *to) for to in envelopes[["host", "low", "port"]].tolist()]
        ports = envelopes["port"] - FIRST_PORT
        ports[(ports < 0) | (ports >= PORTS)] = -1
        for port in np.unique(ports).tolist():
            chosen = np.flatnonzero(ports == port)
            wire.data.reshape(-1, wire.slot)[: len(chosen), : queries.slot] = queries.data.reshape(-1, queries.slot)[
                chosen
            ]
            out = wire.envelopes[: len(chosen)]
            out["own_host"], out["size"], out["host"], out["port"] = (
                envelopes["host"][chosen],
                envelopes["size"][chosen],
                1,
                1,
            )
            accept(self.network.world, wire, len(chosen), port, ms)

    def rows(self):
        """What the store would hold."""
        for shard in self.shards:
            self.pieces.append(shard.empty_journal())
            shard.rewind_degrees()
            while not shard.write_degrees(1 << 30):
                self.pieces.append(shard.empty_journal())
            self.pieces.append(shard.empty_journal())
        return ordered(joined(self.pieces, self.family))

    def estimate(self):
        for shard in self.shards:
            shard.call_roll()
        return self.conductor.courses[0].estimate(self.conductor.done)

    def count(self, which: Count):
        return int(self.board.totals()[self.family, which])

    @property
    def coverage(self):
        return self.network.world.score[1] / self.network.live

    @property
    def queries_a_node(self):
        return float(self.network.world.score[0] / self.network.scenario.nodes)
