"""Picks the next nodes to ask, writes their queries, and gives up on the silent ones.

Order of service: probes of the link, samples, new and stored addresses in turn, addresses that waited for
their host, repeats while spreading, the closing wave, the retries, and last the survey.
"""

import math
from typing import Any

import numpy as np

from engine.counters import Count
from engine.net.allowance import HOST_BURST, HOST_REST_MS, spend
from engine.net.gate import permits
from engine.sweep.board import COHORT_MS, COHORTS, PROBES, SENT
from engine.sweep.idspace import NEAR_LEVELS, aim, choose, far_target, release_claim, warm_claim, warm_summaries
from engine.sweep.sampling import note_query, queue_if_due
from engine.sweep.state import (
    ANSWERED_IN_QUEUE,
    DEFERRED,
    FRESH,
    GIVEN_UP,
    LODGER,
    MAX_ANSWERS,
    PROBED,
    QUEUED,
    RETRIED,
    RETRY,
    SAMPLE_DUE,
    SAMPLES,
    SAMPLING,
    SEEDS,
    SHARED,
    WAITING,
    State,
    pop,
    push,
    queue_slot,
    queued,
    since,
)
from engine.sweep.table import LOOKAHEAD, account_of, low_of, warm_node
from engine.wire.packets import Packets, make_packets
from engine.wire.queries import find_node, query
from engine.wire.tid import SERIALS, make_tid, query_hash, target_of
from storage.compiled import Longs, inline, kernel, wide
from storage.machine import below, prefetch, roll, store32, store64, swap
from storage.rows import FORGER, RESPONSIVE, ROUTER

MAX_HOST_MISSES = 4  # with so many misses in a row, a host that must rest is not waited for,
VOUCHERS = 3  # unless this many nodes name an address there that is still untried
ROUTER_ATTEMPTS = 5
PLAIN, PROBE, WAVE, SURVEY = range(4)  # why a node is picked
SCOUTS = 3
SPREAD_ANSWERS = 4
PROBE_AGE_MS = 60_000  # a node that answered longer ago may have left
SHUFFLE = 1 << 17  # neighbours are named together; asked apart, each can use what the last one found
LAST_THRESHOLD = 160  # in units of `hopeless`: a millionth of a node
THRESHOLD_STEP, THRESHOLD_SAMPLES = 8, 2048
SCAN_STEP = 8192  # nodes weighed in one call, so that replies do not wait

# The two queries differ only from the method on, and end alike.
_FIND = find_node(b"I" * 20, b"T" * 20, b"XXXX")
_SAMPLE = query("sample_infohashes", {"id": b"I" * 20, "target": b"T" * 20}, b"XXXX")
_TARGET_AT, _METHOD_AT, _TID_FROM_END = _FIND.index(b"TTTT"), _FIND.index(b"9:find"), len(_FIND) - _FIND.index(b"XXXX")
_SIZE, _SAMPLE_SIZE = len(_FIND), len(_SAMPLE)
_FORMS = np.frombuffer(_FIND.ljust(_SAMPLE_SIZE) + _SAMPLE, np.uint8)


def make_queries(count: int, family: int, node_id: bytes) -> Packets:
    """A batch of queries in which only the address, the target and the transaction id are left to fill."""
    packets = make_packets(count, family, slot=128)
    packets.data.reshape(count, -1)[:, :_SIZE] = np.frombuffer(find_node(node_id, bytes(20), bytes(4)), np.uint8)
    packets.envelopes["size"] = _SIZE
    return packets


@inline
def _askable_again(node: Any) -> bool:
    return bool(node.flags & (RESPONSIVE | FORGER | QUEUED | WAITING) == RESPONSIVE and node.strikes < 2)


@inline
def _attempts(state: State, node: Any) -> int:
    return int(max(state.orders[0].attempts, ROUTER_ATTEMPTS if node.flags & ROUTER else 0))


@inline
def _pick_fresh(state: State) -> int:
    head = state.ends[2 * FRESH]
    near = queue_slot(state, FRESH, head)
    far = queue_slot(state, FRESH, head + below(roll(state.dice), min(queued(state, FRESH), SHUFFLE)))
    state.queues[near], state.queues[far] = state.queues[far], state.queues[near]
    return pop(state, FRESH)


@inline
def _pick_to_spread(state: State) -> int:
    cursor = state.cursor[0]
    cursor.spread = max(cursor.spread, cursor.recent - len(state.recent))
    while cursor.spread < cursor.recent:
        number = wide(state.recent[cursor.spread % len(state.recent)])
        cursor.spread += 1
        if _askable_again(state.nodes[number]) and state.nodes[number].answers < SPREAD_ANSWERS:
            state.nodes[number].flags |= QUEUED
            return int(number)
    return -1


@inline
def _pick_probe(state: State) -> int:
    for _ in range(8 if state.cursor[0].recent else 0):
        number = wide(state.recent[below(roll(state.dice), min(state.cursor[0].recent, len(state.recent)))])
        node = state.nodes[number]
        # Strikes do not bar a probe: while the link is down, every one of them is lost.
        if not node.flags & (FORGER | ROUTER | QUEUED | WAITING) and node.answers < MAX_ANSWERS:
            node.flags |= QUEUED
            return int(number)
    return -1


@inline
def _pick_for_survey(state: State) -> int:
    cursor = state.cursor[0]
    while cursor.surveyed < min(state.orders[0].survey, cursor.nodes):
        node = state.nodes[cursor.surveyed]
        cursor.surveyed += 1
        if _askable_again(node) and node.serial < SPREAD_ANSWERS and not node.flags & ROUTER:
            node.flags |= QUEUED
            return int(cursor.surveyed - 1)
    return -1


@inline
def _pick_for_wave(state: State) -> int:
    """The next node that is worth the current threshold. The threshold halves with each lap."""
    cursor = state.cursor[0]
    for _ in range(SCAN_STEP):
        if cursor.scan == cursor.nodes:
            if cursor.threshold >= LAST_THRESHOLD and not cursor.lap_asked:
                cursor.wave_left, cursor.exhausted = 0, 1
                return -1
            cursor.scan, cursor.lap_asked = 0, 0
            cursor.threshold = min(cursor.threshold + THRESHOLD_STEP, LAST_THRESHOLD)
            continue
        number = cursor.scan
        cursor.scan += 1
        if number + 4 * LOOKAHEAD < cursor.nodes:
            ahead = state.nodes[number + 4 * LOOKAHEAD]
            if ahead.flags & RESPONSIVE and ahead.hopeless <= cursor.threshold:
                warm_summaries(state, wide(ahead.id))
                prefetch(state.answers, wide(ahead.answer))
        node = state.nodes[number]
        # Needs only fall, so a node that was not worth a higher threshold can be passed over.
        if node.hopeless <= cursor.threshold and _askable_again(node) and node.answers < MAX_ANSWERS:
            node.flags |= QUEUED
            return int(number)
    return -1


@inline
def _hopelessness(gain: float) -> float:
    return -8 * math.log2(min(gain, 1.0) + 1e-12)


@kernel
def set_threshold(state: State) -> None:
    """From a sample, set the threshold so that one lap of the table can fill the wave twice over."""
    cursor, counts = state.cursor[0], state.histogram
    samples = min(cursor.nodes, THRESHOLD_SAMPLES)
    counts[:] = 0
    for _ in range(samples):
        node = state.nodes[below(roll(state.dice), cursor.nodes)]
        if _askable_again(node) and node.answers < MAX_ANSWERS:
            counts[min(int(_hopelessness(choose(state, node)[2])), LAST_THRESHOLD)] += 1
    threshold, found = 0, counts[0]
    while threshold < LAST_THRESHOLD and found * cursor.nodes < 2 * cursor.wave_left * samples:
        threshold += 1
        found += counts[threshold]
    cursor.threshold = threshold


@inline
def _worth_a_wave(state: State, node: Any, gain: float) -> bool:
    hopeless = _hopelessness(gain)
    node.hopeless = min(hopeless, LAST_THRESHOLD)
    if hopeless > state.cursor[0].threshold:
        return False
    state.cursor[0].wave_left -= 1
    state.cursor[0].lap_asked += 1
    return True


@inline
def _pick(state: State, turn: int, wave: bool) -> int:
    cursor = state.cursor[0]
    if queued(state, SAMPLES):
        return pop(state, SAMPLES)
    if queued(state, SEEDS) and (cursor.seeds_first or turn & 1 or not queued(state, FRESH)):
        return pop(state, SEEDS)
    if queued(state, FRESH):
        return _pick_fresh(state)
    if cursor.due_deferred:
        cursor.due_deferred -= 1
        return pop(state, DEFERRED)
    number = _pick_to_spread(state) if cursor.nodes < state.orders[0].sparse else -1
    return pop(state, RETRY) if number < 0 and queued(state, RETRY) and not wave else number


@inline
def _pass_gate(state: State, number: int, now: int) -> bool:
    """The traffic rules for one query. An address whose host must rest waits its turn."""
    node = state.nodes[number]
    if not permits(state.gate, node.host, low_of(state, number), node.port):
        node.strikes = GIVEN_UP
        return False
    account = account_of(state, number)
    rested, repeat = since(now, account.host_sent), node.flags & RESPONSIVE != 0
    if rested >= HOST_REST_MS:
        account.host_burst = 0
    # Repeats leave half of a shared host's allowance to the nodes that have not answered yet.
    allowed = account.host_burst < (HOST_BURST // 2 if repeat and account.flags & SHARED else HOST_BURST)
    if allowed and (not len(state.sampler.allowance) or spend(state.sampler.allowance, node.host, now, HOST_BURST)):
        account.host_burst, account.host_sent = account.host_burst + 1, now
        account.host_misses = min(account.host_misses + (not repeat), MAX_HOST_MISSES)
        return True
    barren = not allowed and account.host_misses == MAX_HOST_MISSES and rested > state.orders[0].timeout
    vouched_for = node.flags & ROUTER or (node.degree >= VOUCHERS and not node.strikes)
    if barren and not repeat and not vouched_for:
        node.strikes = GIVEN_UP
        state.tally.counts[Count.CROWDED_HOST.value] += 1
    elif not repeat or node.fame & SAMPLE_DUE:
        push(state, DEFERRED, number)
    return False


@inline
def _await_reply(state: State, number: int, now: int, probe: bool) -> None:
    node, cursor = state.nodes[number], state.cursor[0]
    cohort = 3 * (now // COHORT_MS % COHORTS)
    if node.flags & (RESPONSIVE | ROUTER) == RESPONSIVE and not node.strikes:
        probe = probe or since(now, node.sent) < PROBE_AGE_MS
    probe = probe and not node.fame & SAMPLING  # some clients ignore it
    node.flags = node.flags & ~PROBED | (PROBED if probe else 0)
    state.tally.cohorts[cohort + SENT] += 1
    state.tally.cohorts[cohort + PROBES] += probe
    node.flags, node.sent = node.flags | WAITING | (RETRIED if node.strikes else 0), now
    flight = state.flights[cursor.flights_in & len(state.flights) - 1]
    flight.node, flight.sent = number, now
    cursor.flights_in, cursor.waiting = cursor.flights_in + 1, cursor.waiting + 1


@inline
def _write_query(state: State, number: int, target: int, packets: Packets, slot: int) -> None:
    node, envelope, at = state.nodes[number], packets.envelopes[slot], slot * packets.slot
    serial = (node.serial + 1) % SERIALS
    node.serial, node.pending = serial, node.pending | 1 << serial
    state.tally.counts[Count.QUERIES.value] += 1
    envelope.host, envelope.low, envelope.port = node.host, low_of(state, number), node.port
    hashed = query_hash(state.secret, state.sweep, envelope.host, envelope.low, serial)
    if state.sampler.on:
        sampling = node.fame & SAMPLE_DUE != 0
        note_query(node, sampling)
        envelope.size = _SAMPLE_SIZE if sampling else _SIZE
        for i in range(_METHOD_AT, envelope.size):
            packets.data[at + i] = _FORMS[sampling * _SAMPLE_SIZE + i]
    store64(packets.data, at + _TARGET_AT, swap(target_of(target, hashed)))
    store64(packets.data, at + _TARGET_AT + 8, roll(state.dice))
    store32(packets.data, at + _TARGET_AT + 16, roll(state.dice))
    store32(packets.data, at + envelope.size - _TID_FROM_END, make_tid(hashed, serial, node.port))


@inline
def _ask_one(state: State, number: int, now: int, purpose: int, spare: int, packets: Packets, slot: int) -> int:
    """Write the queries for one picked node, `spare` extra ones at the most, and return their number."""
    node, counts = state.nodes[number], state.tally.counts
    needless = node.flags & (WAITING | ANSWERED_IN_QUEUE)
    node.flags &= ~(QUEUED | ANSWERED_IN_QUEUE)
    if needless or (not node.answers and node.strikes >= _attempts(state, node)):
        queue_if_due(state, number)
        return 0
    first = not node.pending and not node.answers
    # Scouts are not waited for. They go ahead of the query that is, which has to be the latest.
    scouted = first and number < state.orders[0].scouted and not node.flags & (SHARED | LODGER)
    scouts = min(SCOUTS, spare) if scouted else 0
    for written in range(scouts + 1):
        level, gain = NEAR_LEVELS, 0.0
        if written < scouts or purpose == SURVEY:
            target = far_target(state, node, roll(state.dice))
        elif node.strikes and not node.answers:  # most retries go unanswered, so they are not worth a choice
            target = wide(node.target)
        else:
            target, level, gain = choose(state, node)
        if (purpose == WAVE and not _worth_a_wave(state, node, gain)) or not _pass_gate(state, number, now):
            return written
        _write_query(state, number, target, packets, slot + written)
    counts[Count.FIRST_QUERIES.value] += first
    counts[Count.WAVE_QUERIES.value] += purpose == WAVE
    aim(state, node, target, level)
    _await_reply(state, number, now, purpose == PROBE)
    return scouts + 1


@inline
def _swap_packets(packets: Packets, first: int, second: int) -> None:
    a, b = packets.envelopes[first], packets.envelopes[second]
    a.host, a.low, a.port, b.host, b.low, b.port = b.host, b.low, b.port, a.host, a.low, a.port
    a.size, b.size = b.size, a.size
    for at in range(max(a.size, b.size)):
        here, there = first * packets.slot + at, second * packets.slot + at
        packets.data[here], packets.data[there] = packets.data[there], packets.data[here]


@kernel
def ask(state: State, now: int, budget: int, probes: int, picks: Longs, packets: Packets) -> int:
    """Write up to `budget` queries, `probes` of them to test the link, and return their number."""
    cursor = state.cursor[0]
    budget = min(budget, len(state.flights) - cursor.flights_in + cursor.flights_out)
    count = picked = 0
    for _ in range(min(probes, budget)):
        picks[picked] = _pick_probe(state)
        picked += picks[picked] >= 0
    probes = probed = picked
    for _ in range(SCAN_STEP):
        wave = cursor.wave_left > 0
        while count + picked < budget:
            picks[picked] = _pick(state, cursor.flights_in + picked, wave)
            if picks[picked] < 0:
                break
            warm_node(state, picks[picked])
            picked += 1
        purpose = PLAIN if picked or count == budget else WAVE if wave else SURVEY
        if purpose != PLAIN:
            picks[0] = _pick_for_wave(state) if wave else _pick_for_survey(state)
            picked += picks[0] >= 0
        if not picked:
            break
        for i in range(picked):
            if i + LOOKAHEAD < picked and not state.nodes[picks[i + LOOKAHEAD]].strikes:
                warm_summaries(state, wide(state.nodes[picks[i + LOOKAHEAD]].id))
            count += _ask_one(
                state, picks[i], now, PROBE if i < probes else purpose, budget - count - picked + i, packets, count
            )
        picked = probes = 0
    for slot in range(min(probed, count)):  # a full queue drops the end of a burst, so probes must not always lead
        _swap_packets(packets, slot, below(roll(state.dice), count))
    return count


@inline
def land(state: State, node: Any) -> None:
    """End the wait for a node's last query."""
    node.flags &= ~WAITING
    state.cursor[0].waiting -= 1
    release_claim(state, node)


@inline
def _retry_if_due(state: State, number: int) -> None:
    node = state.nodes[number]
    if not node.flags & (RESPONSIVE | QUEUED | WAITING) and node.strikes < _attempts(state, node):
        push(state, RETRY, number)


@kernel
def expire(state: State, now: int) -> None:
    """Count the queries that have timed out, and queue their retries."""
    cursor, mask = state.cursor[0], len(state.flights) - 1
    while cursor.flights_out < cursor.flights_in:
        flight = state.flights[cursor.flights_out & mask]
        if since(now, flight.sent) < state.orders[0].timeout:
            break
        warm_node(state, wide(state.flights[cursor.flights_out + 2 * LOOKAHEAD & mask].node))
        warm_claim(state, state.nodes[state.flights[cursor.flights_out + LOOKAHEAD & mask].node])
        cursor.flights_out += 1
        node = state.nodes[flight.node]
        if node.flags & WAITING and node.sent == flight.sent:
            land(state, node)
            node.strikes = min(node.strikes + (node.fame & SAMPLING == 0), GIVEN_UP - 1)
            state.tally.counts[Count.TIMEOUTS.value] += 1
            _retry_if_due(state, wide(flight.node))
            queue_if_due(state, wide(flight.node))


@kernel
def review(state: State, pardon_from: int, now: int) -> None:
    """Forget the strikes that our own link caused, and queue every address that has attempts left."""
    for number in range(state.cursor[0].nodes):
        node = state.nodes[number]
        # Only the last query's time is known, so a later retry is pardoned too.
        if since(now, node.sent) <= now - pardon_from and 0 < node.strikes < GIVEN_UP:
            node.strikes, node.host_misses = 0 if node.answers else node.strikes - 1, 0
        _retry_if_due(state, number)
