"""One sender's share of one sweep of one address family."""

import math
import os

import numpy as np

from engine.memory import private
from engine.net.addresses import Endpoint
from engine.net.gate import Gate
from engine.sweep.asking import SCOUTS, ask, expire, make_queries, review, set_threshold
from engine.sweep.board import Board
from engine.sweep.estimate import call_roll
from engine.sweep.governor import EARLY_QUERIES, EARLY_SHARE, probe_share
from engine.sweep.hearing import hear
from engine.sweep.idspace import NEAR_BLOCKS, NEAR_LEVELS, SCRATCH
from engine.sweep.state import ANSWER, CURSOR, DEFERRED, FLIGHT, NODE, QUEUES, SEEDS, Sampler, State
from engine.sweep.table import plant, rank_seeds, rehash, take_contacts, write_degrees
from engine.wire.replies import CONTACT, MAX_CONTACTS, MAX_SAMPLES
from storage.compiled import Array
from storage.rows import ROUTER, ROW6, V6, converted, ordered
from storage.snapshots import EDGE
from storage.torrents.rests import REST
from storage.torrents.sightings import SIGHTING

MAX_NODES = 1 << 26  # in one sweep of one family; further addresses are counted and dropped
MAX_IN_FLIGHT = 1 << 21
SEND_BATCH = 4096
MAX_REPLIES = 3072  # in one call of `hear`
MAX_NEWS = MAX_REPLIES * (1 + MAX_CONTACTS)  # rows or contacts that one call can bring
FORWARD_BATCH = 4096
FLUSH_ROWS = 1 << 18, 3 << 18  # for all senders together: a large sweep flushes in larger pieces
LEAST_FLUSH_ROWS = 1 << 15  # for each sender
JOURNAL_ROWS = 1 << 20
PREPARED_NODES, PREPARE_STEP = 1 << 20, 1 << 15
RECENT = 4096
DEFERRED_EVERY_MS = 1000
INDEX_LOAD = 0.7


def _power_of_two(at_least: float) -> int:
    return 1 << math.ceil(math.log2(at_least))


def router_rows(routers: list[Endpoint]) -> Array:
    rows = np.zeros(len(routers), ROW6)
    for row, router in zip(rows, routers, strict=True):
        (row["host"], row["low"]), row["port"], row["flags"] = router.halves, router.port, ROUTER
    return rows


def make_sampler(allowance: Array, directory: Array, resting: Array) -> Sampler:
    outputs = private(MAX_REPLIES, REST), private(MAX_REPLIES * MAX_SAMPLES + 1, SIGHTING)
    return Sampler(bool(len(directory)), allowance, directory, resting, *outputs)


NO_SAMPLER = make_sampler(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, REST))


class Shard:
    def __init__(
        self, board: Board, family: int, sender: int, gate: Gate, node_id: bytes, sampler: Sampler = NO_SAMPLER
    ) -> None:
        self.family, self.sender = family, sender
        self.queries = make_queries(SEND_BATCH, family, node_id)
        self._flush_rows = [max(rows // board.senders, LEAST_FLUSH_ROWS) for rows in FLUSH_ROWS]
        self.journal_limit = max(JOURNAL_ROWS // board.senders, 2 * LEAST_FLUSH_ROWS)
        self._own_id = int.from_bytes(node_id[:8], signed=True)
        self._standing = board.standings[family, sender : sender + 1]
        self._roll = board.rolls[family, sender]
        self._picks = np.zeros(SEND_BATCH, np.int64)
        self._wave = self._deferred_at = self._prepared = 0
        self._probe_credit = 0.0
        self._review = int(board.orders[family]["review"])
        capacity = _power_of_two(MAX_NODES / board.senders)
        self.state = State(
            cursor=np.zeros(1, CURSOR),
            nodes=private(capacity, NODE),
            lows=private(capacity, np.int64),
            slots=private(1 << 16, np.int64),
            answers=private(4 * capacity, ANSWER),
            queues=private(QUEUES * capacity, np.uint32),
            ends=np.zeros(2 * QUEUES, np.int64),
            flights=private(_power_of_two(MAX_IN_FLIGHT / board.senders), FLIGHT),
            recent=np.zeros(RECENT, np.uint32),
            journal=private(self.journal_limit + 2 * MAX_NEWS, ROW6),
            edges=private(self.journal_limit + 2 * MAX_NEWS, EDGE[V6]),
            guides=np.zeros(33, np.int64),
            outbox=private(board.senders * (FORWARD_BATCH + MAX_NEWS), CONTACT),
            outbox_used=np.zeros(board.senders, np.int64),
            scratch=np.zeros(SCRATCH, np.int64),
            needs=np.zeros(NEAR_LEVELS + 1),
            tree=np.zeros(2 * NEAR_BLOCKS, np.float32),
            histogram=np.zeros(257, np.int64),
            dice=np.frombuffer(os.urandom(8), np.int64).copy(),
            secret=board.secret,
            orders=board.orders[family : family + 1],
            tally=board.tally(family, sender),
            atlas=board.atlas(family),
            gate=gate,
            sampler=sampler,
            family=family,
            sweep=int(board.orders[family]["sweep"]),
        )
        self._cursor, self._orders = self.state.cursor[0], self.state.orders[0]

    def set_gate(self, gate: Gate) -> None:
        self.state = self.state._replace(gate=gate)

    def plant(self, seeds: Array, ranks: Array | None = None) -> None:
        self._make_room(len(seeds))
        plant(self.state, seeds, np.zeros(len(seeds), np.uint8) if ranks is None else ranks, self.sender)

    def rank_seeds(self) -> None:
        """Call it once all stored nodes are planted."""
        rank_seeds(self.state, np.empty(self._queued()[SEEDS], np.uint32))

    def put_seeds_first(self) -> None:
        self._cursor["seeds_first"] = 1

    def call_roll(self) -> None:
        call_roll(self.state, self._roll)

    def hear(self, replies: Array, contacts: Array, wall: int) -> None:
        """Afterwards, the other senders' contacts wait in the outbox."""
        hear(self.state, replies, contacts, self._own_id, wall)
        self.take(self.empty_outbox(self.sender), wall)

    def empty_sampler(self) -> tuple[bytes, bytes]:
        """Sightings and rests. Call it after each `hear`."""
        sampler, cursor = self.state.sampler, self._cursor
        found = sampler.sightings[: cursor["sightings"]].tobytes(), sampler.rests[: cursor["rests"]].tobytes()
        cursor["sightings"] = cursor["rests"] = 0
        return found

    def take(self, contacts: Array, wall: int) -> None:
        self._make_room(len(contacts))
        take_contacts(self.state, contacts, wall)

    def empty_outbox(self, owner: int) -> Array:
        """The contacts for a sender, valid until the next call of `hear`."""
        used, self.state.outbox_used[owner] = self.state.outbox_used[owner], 0
        start = owner * (FORWARD_BATCH + MAX_NEWS)
        return self.state.outbox[start : start + used]

    def advance(self, now: int) -> None:
        """Time out queries and follow new orders."""
        cursor, orders = self._cursor, self._orders
        expire(self.state, now)
        if orders["review"] != self._review:
            self._review = int(orders["review"])
            review(self.state, int(orders["pardon_from"]) or now + 1, now)
        if orders["wave"] != self._wave:
            self._wave = int(orders["wave"])
            cursor["wave_left"], cursor["exhausted"] = orders["wave_size"], 0
            set_threshold(self.state)
        if now >= self._deferred_at:
            self._deferred_at = now + DEFERRED_EVERY_MS
            cursor["due_deferred"] = self._queued()[DEFERRED]

    def prepare(self) -> bool:
        """Use an idle moment while spreading to fault in memory that will be needed. False if there is none."""
        expected = min(int(self._orders["expected"]), PREPARED_NODES)
        if not self._orders["spreading"] or self._prepared >= expected:
            return False
        start = max(self._prepared, int(self._cursor["nodes"]))
        self._prepared = start + PREPARE_STEP
        self.state.nodes["host"][start : self._prepared : 64] = 0
        self.state.journal["host"][self.journal_rows + start // 2 : self._prepared // 2 : 64] = 0
        self._make_room(self._prepared - int(self._cursor["nodes"]))
        return True

    def wanted(self) -> int:
        """About how many queries could go out now."""
        cursor = self._cursor
        spread = cursor["recent"] - cursor["spread"] if cursor["nodes"] < self._orders["sparse"] else 0
        survey = min(self._orders["survey"], cursor["nodes"]) - cursor["surveyed"]
        fresh, seeds, retries, _, samples = self._queued()
        first = (fresh + seeds) * (1 + SCOUTS if cursor["nodes"] - fresh - seeds < self._orders["scouted"] else 1)
        return int(first + retries + samples + cursor["due_deferred"] + cursor["wave_left"] + spread + survey)

    @property
    def backlog(self) -> int:
        return sum(self._queued()[:2])

    def ask(self, now: int, budget: int, rate: float) -> int:
        """Fill the first packets of `queries`, and return their number."""
        early = self._cursor["flights_in"] * len(self.state.outbox_used) < EARLY_QUERIES
        share = max(probe_share(rate), EARLY_SHARE * early)
        probes, self._probe_credit = divmod(self._probe_credit + budget * share, 1)
        return ask(self.state, now, budget, int(probes) if self.wanted() else budget, self._picks, self.queries)

    def report(self, occupied: bool) -> None:
        """`occupied` says that the sender has work that the shard cannot see."""
        cursor = self._cursor
        fresh, seeds, retries, deferred, samples = self._queued()
        busy = self.wanted() > cursor["due_deferred"] or occupied or self.state.outbox_used.any()
        self._standing[0] = (
            self.state.sweep,
            fresh + seeds,
            retries + samples,
            deferred,
            cursor["waiting"],
            busy,
            self._wave - (cursor["wave_left"] > 0),
            cursor["exhausted"],
            self._review,
        )

    @property
    def journal_rows(self) -> int:
        return int(max(self._cursor["journal"], self._cursor["edges"]))

    @property
    def flush_rows(self) -> int:
        """Rows that are worth a flush of their own."""
        return min(max(int(self._cursor["nodes"]) // 4, self._flush_rows[0]), self._flush_rows[1])

    def write_degrees(self, most_rows: int) -> bool:
        """Add nodes that were named again to the journal, as far as it has room. True at the table's end."""
        return write_degrees(self.state, min(most_rows, self.journal_limit - self.journal_rows))

    def rewind_degrees(self) -> None:
        self._cursor["note"] = 0

    def empty_journal(self) -> Array:
        """The journal's rows as the store takes them."""
        rows = ordered(converted(self.state.journal[: self._cursor["journal"]], self.family))
        self._cursor["journal"] = 0
        return rows

    def empty_edges(self) -> Array:
        edges = self.state.edges[: self._cursor["edges"]].astype(EDGE[self.family])
        self._cursor["edges"] = 0
        return edges

    def _queued(self) -> list[int]:
        ends = self.state.ends.tolist()
        return [ends[i + 1] - ends[i] for i in range(0, 2 * QUEUES, 2)]

    def _make_room(self, extra: int) -> None:
        needed = (self._cursor["nodes"] + extra) / INDEX_LOAD
        if needed > len(self.state.slots):
            index = private(_power_of_two(needed), np.int64, dense=True)
            rehash(self.state.slots, index)
            self.state = self.state._replace(slots=index)
