"""One sender's share of a sweep, as flat arrays that the kernels work on."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from engine.net.gate import Gate
from engine.sweep.board import BINS, BINS_AN_OCTAVE, ORDERS, Atlas, Tally
from engine.wire.replies import Contacts
from storage.compiled import Array, Longs, Words, inline, wide
from storage.rows import V6, WideRows
from storage.snapshots import EDGE
from storage.torrents.rests import REST
from storage.torrents.sightings import SIGHTING

# A node's flags, beside the store's RESPONSIVE, ROUTER and FORGER.
MENTIONED = 1 << 4
QUEUED = 1 << 5
WAITING = 1 << 6  # its last query is neither answered nor timed out
STALE = 1 << 7  # named again since its last row was written
LODGER = 1 << 8  # an earlier node has the same host, and keeps the host's account
LATE = 1 << 9  # first named in a reply to a closing wave
PROBED = 1 << 10  # it had just answered, so the fate of its last query measures the link
ASKED_OWN = 1 << 11  # its last query was for its own neighbourhood
ANSWERED_IN_QUEUE = 1 << 12  # a late reply made its retry needless
SHARED = 1 << 13  # it keeps the account of a host with lodgers
RETRIED = 1 << 14
MOVED = 1 << 15  # named in a later period of the census than its last row

# A node's `fame`: a count of mentions from far buckets, and flags.
FAME, SEED, CLUSTERED = 7, 8, 16
SAMPLE_DUE, SAMPLE_ASKED, SAMPLING = 32, 64, 128  # the last says so of its latest query
# A contact's `traits`, beside CLUSTERED: its ID is far closer to others than chance allows.
FROM_AFAR, BY_WAVE = 1, 2

MAX_ANSWERS = 8  # replies asked of one node in a sweep
GIVEN_UP = 255
CLOCK_MASK = 0xFFFFFFFF  # nodes keep milliseconds in 32 bits

NODE = np.dtype(
    [
        ("host", "i8"),
        ("port", "u2"),
        ("flags", "u2"),
        ("degree", "u2"),
        ("fame", "u1"),
        ("strikes", "u1"),
        ("named", "u4"),  # when it was last mentioned, in seconds; a mention touches nothing below
        ("id", "u4"),  # this and `target` are top 32 bits
        ("target", "u4"),
        ("sent", "u4"),
        ("answer", "u4"),  # its latest entry in `answers`, or 0
        ("host_sent", "u4"),  # the host's account: last send, sends since a rest, and since a new node answered
        ("host_burst", "u1"),
        ("host_misses", "u1"),
        ("pending", "u2"),  # a bit for each serial that may still be answered
        ("serial", "u1"),
        ("answers", "u1"),
        ("hopeless", "u1"),  # -8 log2 of the most that another query could still find
        ("claim", "u1"),  # the depth and the level of its query in flight
    ]
)
# The part of the ID space that a reply spoke for: every ID within `radius` of `target`.
ANSWER = np.dtype([("target", "u4"), ("radius", "u4"), ("previous", "u4")])
FLIGHT = np.dtype([("node", "u4"), ("sent", "u4")])
CURSOR = np.dtype(
    [
        *(
            (name, "i8") for name in ("nodes", "answers", "journal", "edges", "recent", "sightings", "rests")
        ),  # entries so far
        *((name, "i8") for name in ("flights_in", "flights_out", "waiting")),
        ("spread", "i8"),  # the next entry of `recent` to ask again while spreading
        ("due_deferred", "i8"),  # deferred nodes to try again now
        *((name, "i8") for name in ("wave_left", "scan", "threshold", "lap_asked", "exhausted")),
        ("surveyed", "i8"),
        ("seeds_first", "i8"),  # else stored and new addresses take turns
        ("note", "i8"),  # the next node to check for a new degree
    ]
)
QUEUES = 5
FRESH, SEEDS, RETRY, DEFERRED, SAMPLES = range(QUEUES)


class Sampler(NamedTuple):
    """What --torrents adds to a sweep."""

    on: bool
    allowance: Longs
    directory: Longs
    resting: Annotated[Array, REST]  # as the sweep began
    rests: Annotated[Array, REST]  # these two are on their way to the indexer
    sightings: Annotated[Array, SIGHTING]


class State(NamedTuple):
    cursor: Annotated[Array, CURSOR]
    nodes: Annotated[Array, NODE]
    lows: Longs  # each node's `low`; never touched for IPv4
    slots: Longs  # open addressing by host: a 32-bit hash, then the node's number plus one
    answers: Annotated[Array, ANSWER]
    queues: Words  # a ring of len(nodes) for each queue; a node is in one at the most
    ends: Longs  # how many each queue has given out, and taken in
    flights: Annotated[Array, FLIGHT]  # a ring, in the order sent
    recent: Words  # a ring of the latest nodes to answer
    journal: WideRows  # rows on their way to the store
    edges: Annotated[Array, EDGE[V6]]
    guides: Longs
    outbox: Contacts  # an equal part for each sender
    outbox_used: Longs
    scratch: Longs
    needs: Annotated[Array, np.float64]
    tree: Annotated[Array, np.float32]
    histogram: Longs
    dice: Longs
    secret: Longs
    orders: Annotated[Array, ORDERS]
    tally: Tally
    atlas: Atlas
    gate: Gate
    sampler: Sampler
    family: int
    sweep: int


@inline
def queued(state: State, queue: int) -> int:
    return int(state.ends[2 * queue + 1] - state.ends[2 * queue])


@inline
def queue_slot(state: State, queue: int, position: int) -> int:
    return queue * len(state.nodes) + (position & len(state.nodes) - 1)


@inline
def push(state: State, queue: int, number: int) -> None:
    state.nodes[number].flags |= QUEUED
    state.queues[queue_slot(state, queue, state.ends[2 * queue + 1])] = number
    state.ends[2 * queue + 1] += 1


@inline
def pop(state: State, queue: int) -> int:
    state.ends[2 * queue] += 1
    return wide(state.queues[queue_slot(state, queue, state.ends[2 * queue] - 1)])


@inline
def since(now: int, then: Any) -> int:
    return int(now - wide(then) & CLOCK_MASK)


@inline
def record(histogram: Array, value: float) -> None:
    histogram[min(int(BINS_AN_OCTAVE * math.log2(max(value, 1.0))), BINS - 1)] += 1
