"""Takes in replies: credits the node, judges what it says, and sorts its contacts by owner."""

from typing import Annotated, Any

from engine.counters import Count
from engine.net.gate import permits
from engine.net.shares import owner_of
from engine.sweep.asking import land
from engine.sweep.board import COHORT_MS, COHORTS, PROBES_ANSWERED
from engine.sweep.idspace import WIDEST_BALL, observe, recall_answers, told_before, warm_cells
from engine.sweep.sampling import note_answer, queue_if_due, take_samples, welcome
from engine.sweep.state import (
    ANSWERED_IN_QUEUE,
    ASKED_OWN,
    BY_WAVE,
    CLUSTERED,
    FROM_AFAR,
    LATE,
    MENTIONED,
    PROBED,
    QUEUED,
    RETRIED,
    WAITING,
    State,
    record,
    since,
)
from engine.sweep.table import FrozenContacts, account_of, find, inside, top_of, warm, write_sighting
from engine.wire.replies import REPLY
from engine.wire.tid import target_of
from storage.compiled import READ_ONLY, Array, inline, kernel, wide
from storage.machine import swap
from storage.rows import FORGER, NO_RTT, RESPONSIVE, ROUTER, same_node

FORGED_BITS = -1 << 8  # no honest ID shares its first 56 bits with a random target, or with ours
MIN_BALL_CONTACTS = 4
CLUSTER_PAIRS = 4  # of neighbours in a reply that share an eighth of a cell


@inline
def _beside(node: Any, top: int, bits: int) -> bool:
    return bool((swap(node.id0) ^ top) & bits == 0)


@inline
def _credit(state: State, number: int, reply: Any, rtt: int, forged: bool, wall: int) -> None:
    node, counts = state.nodes[number], state.tally.counts
    counts[Count.REPLIES.value] += 1
    first, in_zone = not node.flags & RESPONSIVE, inside(state, top_of(reply))
    if first:
        account_of(state, number).host_misses = 0
        counts[Count.RESPONSIVE.value] += in_zone
        counts[Count.LATE_FINDS.value] += node.flags & LATE != 0 and not forged
        node.flags |= RESPONSIVE | (ANSWERED_IN_QUEUE if node.flags & QUEUED else 0)
        if state.sampler.on and not forged:
            welcome(state, node, reply, wall)
    # A node that is asked again has news for the store only if it changed, or much time has passed.
    news = first or forged or node.id != top_of(reply) or node.flags & RETRIED or wall > node.named + 60
    if news and (in_zone or node.flags & MENTIONED):
        row = write_sighting(state, number, wall, reply)
        row.flags |= node.flags & (RESPONSIVE | ROUTER) | (FORGER if forged else 0)
        row.client, row.rtt_ms = reply.client, min(rtt, NO_RTT - 1) if rtt >= 0 else NO_RTT
    node.id, node.strikes, node.answers = top_of(reply), 0, min(node.answers + 1, 255)
    node.flags |= FORGER if forged else 0
    state.recent[state.cursor[0].recent % len(state.recent)] = number
    state.cursor[0].recent += 1


@inline
def _write_edge(state: State, source: Any, target: Any) -> None:
    in_zone = inside(state, top_of(source)) and inside(state, top_of(target))
    if in_zone and permits(state.gate, target.host, target.low, target.port):
        edge = state.edges[state.cursor[0].edges]
        edge.source_host, edge.source_low, edge.source_port = source.host, source.low, source.port
        edge.target_host, edge.target_low, edge.target_port = target.host, target.low, target.port
        state.cursor[0].edges += 1


@inline
def _traits(state: State, contacts: Array, radius: int, earlier: int) -> int:
    orders, close = state.orders[0], 0
    for i in range(1, len(contacts) if orders.depth else 0):
        close += (top_of(contacts[i]) ^ top_of(contacts[i - 1])) >> 29 - orders.depth == 0
    far = bool(radius >> 32 - orders.depth > WIDEST_BALL)
    return (CLUSTERED if close >= CLUSTER_PAIRS else 0) | far * FROM_AFAR | (BY_WAVE if orders.wave and earlier else 0)


@inline
def _forward(state: State, reply: Any, contacts: Array, earlier: int, latest: bool, traits: int, own_id: int) -> None:
    senders = len(state.outbox_used)
    room = len(state.outbox) // senders
    for i in range(len(contacts)):
        contact = contacts[i]
        repeated = same_node(contact, reply) or _beside(contact, own_id, FORGED_BITS)
        for k in range(i):
            repeated = repeated or same_node(contact, contacts[k])
        if not repeated:
            owner = owner_of(contact.host, senders)
            at = owner * room + state.outbox_used[owner]
            state.outbox[at] = contact
            state.outbox[at].votes = latest and not told_before(state, earlier, top_of(contact))
            state.outbox[at].traits = traits
            if state.orders[0].edges and state.outbox[at].votes:
                _write_edge(state, reply, contact)
            state.outbox_used[owner] += 1


@inline
def _remember(state: State, node: Any, radius: int) -> None:
    cursor = state.cursor[0]
    if cursor.answers + 1 < len(state.answers):
        cursor.answers += 1
        answer = state.answers[cursor.answers]
        answer.target, answer.radius, answer.previous = node.target, radius, node.answer
        node.answer = cursor.answers


@inline
def _hear_one(state: State, number: int, reply: Any, listed: Array, own_id: int, wall: int) -> None:
    node, tally, contacts = state.nodes[number], state.tally, listed[: max(reply.contacts, 0)]
    node.pending &= ~(1 << reply.serial)
    # Only the last query's target and time are kept. A reply to an earlier one still counts.
    latest, rtt = reply.serial == node.serial, since(reply.arrived, node.sent)
    rtt = rtt if rtt < 1 << 31 else 0
    if latest:
        if node.flags & PROBED:
            tally.cohorts[3 * (node.sent // COHORT_MS % COHORTS) + PROBES_ANSWERED] += 1
        if node.flags & WAITING:
            land(state, node)
    elif node.flags & RETRIED:
        rtt += state.orders[0].timeout
    sampled = note_answer(state, node, reply, latest, wall)
    if reply.contacts < 0:
        tally.counts[Count.ERROR_REPLIES.value] += 1
        return
    record(tally.rtts, rtt)
    tally.counts[Count.RTT_TOTAL_MS.value] += rtt

    target, radius = target_of(wide(node.target), reply.hashed), 0
    bits = FORGED_BITS if latest else FORGED_BITS & 0xFFFFFFFF  # the part of an earlier target that its id gives
    forged = node.flags & FORGER != 0 or _beside(reply, target, bits) or _beside(reply, own_id, FORGED_BITS)
    for i in range(len(contacts)):
        radius = max(radius, top_of(contacts[i]) ^ node.target)
        forged = forged or _beside(contacts[i], target, bits)
    if latest and len(contacts) >= MIN_BALL_CONTACTS and not forged:
        if node.flags & ASKED_OWN and node.id == top_of(reply):
            record(tally.spacings, radius / len(contacts))
        # A crowd around the node's own, known ID is a real cluster, however close the target fell.
        at_home = node.id == top_of(reply) and (node.id ^ node.target) <= 2 * radius
        forged = radius < len(contacts) * state.orders[0].tightest and not at_home
    _credit(state, number, reply, rtt if latest else -1, forged, wall)
    if forged:
        tally.counts[Count.FORGED_IDS.value] += 1
        return
    if sampled:
        take_samples(state, reply, listed[len(contacts) :])
    earlier = recall_answers(state, node)
    _forward(
        state, reply, contacts, earlier, latest, _traits(state, contacts, radius if latest else 0, earlier), own_id
    )
    if latest:
        observe(state, node, contacts, radius, earlier)
        _remember(state, node, radius if len(contacts) else 0xFFFFFFFF)


@kernel
def hear(
    state: State, replies: Annotated[Array, REPLY, READ_ONLY], contacts: FrozenContacts, own_id: int, wall: int
) -> None:
    """The journal, the sampler and each part of the outbox must have room for all of it."""
    end = 0
    for i in range(len(replies)):
        warm(state, replies, i, True)
        coming = replies[min(i + 6, len(replies) - 1)]
        warm_cells(state, wide(state.nodes[max(0, find(state, coming.host, coming.low, coming.port))].target))
        reply = replies[i]
        start, end = end, end + max(reply.contacts, 0) + max(reply.samples, 0)
        number = find(state, reply.host, reply.low, reply.port)
        if number >= 0 and state.nodes[number].pending >> reply.serial & 1:
            _hear_one(state, number, reply, contacts[start:end], own_id, wall)
            queue_if_due(state, number)
        else:
            state.tally.counts[Count.REPLAYED.value] += 1
