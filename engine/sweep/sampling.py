"""BEP 51 inside the sweep. A node is first crawled with find_node, which every client answers.

Its next query is then sample_infohashes, with a target that the sweep chose, and is repeated once if
no reply comes. A client that ignores it has already been counted, and earns no strike.
"""

from typing import Any

from engine.sweep.state import (
    ANSWERED_IN_QUEUE,
    QUEUED,
    SAMPLE_ASKED,
    SAMPLE_DUE,
    SAMPLES,
    SAMPLING,
    WAITING,
    State,
    push,
)
from engine.torrents.directory import enter
from engine.wire.replies import NO_INTERVAL
from storage.compiled import Array, inline
from storage.machine import swap
from storage.torrents.record import Source
from storage.torrents.rests import rest_key

LONGEST_INTERVAL = 21_600  # BEP 51; also the rest of a node that answers without one
_SAMPLED = Source.SAMPLED.value


@inline
def _resting(rests: Array, key: int, wall: int) -> bool:
    first, last = 0, len(rests)
    while first < last:
        middle = (first + last) >> 1
        first, last = (middle + 1, last) if rests[middle].key < key else (first, middle)
    return bool(first < len(rests) and rests[first].key == key and rests[first].until > wall)


@inline
def welcome(state: State, node: Any, reply: Any, wall: int) -> None:
    """A node has given its first honest reply."""
    enter(state.sampler.directory, swap(reply.id0), reply.host, reply.low, reply.port)
    if not _resting(state.sampler.resting, rest_key(reply.host, reply.low, reply.port), wall):
        node.fame |= SAMPLE_DUE


@inline
def queue_if_due(state: State, number: int) -> None:
    node = state.nodes[number]
    if node.fame & SAMPLE_DUE and not node.flags & (QUEUED | WAITING):
        push(state, SAMPLES, number)


@inline
def note_query(node: Any, sampling: bool) -> None:
    last_try = sampling and node.fame & SAMPLE_ASKED
    node.fame = node.fame & ~(SAMPLING | (SAMPLE_DUE if last_try else 0)) | (SAMPLING | SAMPLE_ASKED) * sampling


@inline
def note_answer(state: State, node: Any, reply: Any, latest: bool, wall: int) -> bool:
    """True if the reply answers a sample query, in which case the node rests."""
    if not node.fame & SAMPLE_ASKED or not (reply.samples >= 0 or (latest and node.fame & SAMPLING)):
        return False
    node.flags |= ANSWERED_IN_QUEUE if node.fame & SAMPLE_DUE and node.flags & QUEUED else 0
    node.fame &= ~(SAMPLE_DUE | SAMPLE_ASKED)
    rest = state.sampler.rests[state.cursor[0].rests]
    rest.key = rest_key(reply.host, reply.low, reply.port)
    rest.until = wall + 1 + (LONGEST_INTERVAL if reply.interval == NO_INTERVAL else reply.interval)
    state.cursor[0].rests += 1
    return True


@inline
def take_samples(state: State, reply: Any, samples: Array) -> None:
    for i in range(len(samples)):
        sample, sighting = samples[i], state.sampler.sightings[state.cursor[0].sightings]
        sighting.id0, sighting.id1, sighting.id2 = sample.id0, sample.id1, sample.id2
        sighting.source, sighting.witness = _SAMPLED, reply.host
        state.cursor[0].sightings += sample.id0 | sample.id1 | sample.id2 != 0
