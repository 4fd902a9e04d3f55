"""The dedup set: every address of a sender's share, and the rows that tell the store of them."""

from typing import Annotated, Any

from engine.counters import Count
from engine.net.gate import permits
from engine.net.shares import owner_of
from engine.sweep.state import (
    BY_WAVE,
    CLUSTERED,
    FAME,
    FRESH,
    FROM_AFAR,
    LATE,
    LODGER,
    MENTIONED,
    MOVED,
    QUEUED,
    SEED,
    SEEDS,
    SHARED,
    STALE,
    State,
    push,
    queue_slot,
)
from engine.wire.replies import CONTACT
from storage.census import PERIOD
from storage.compiled import READ_ONLY, Array, Bytes, Longs, Words, inline, kernel, wide
from storage.machine import leading_zeros, mix, prefetch, shift_right, swap32
from storage.rows import FAME_SHIFT, HAS_ID, MAX_DEGREE, NO_RTT, RESPONSIVE, ROUTER, UNCOUNTED, V4, WideRows

MAX_PER_HOST = 128  # nodes on one IPv4 address or in one IPv6 /64
LOOKAHEAD = 16  # items between asking for a cache line and using it
FrozenContacts = Annotated[Array, CONTACT, READ_ONLY]


@inline
def _tag(state: State, host: int) -> int:
    return int(shift_right(mix(host ^ state.secret[0]), 32))


@inline
def _home(index: Array, tag: int) -> int:
    return tag * len(index) >> 32


@inline
def low_of(state: State, number: int) -> int:
    return 0 if state.family == V4 else int(state.lows[number])


@inline
def top_of(node: Any) -> int:
    """The top 32 bits of a full ID."""
    return swap32(node.id0 & 0xFFFFFFFF)


@inline
def inside(state: State, top: int) -> bool:
    """Whether an ID is in the zone."""
    return bool(top & state.orders[0].zone_mask == state.orders[0].zone_prefix)


@inline
def warm_node(state: State, number: int) -> None:
    prefetch(state.nodes, number)
    prefetch(state.nodes, number + 1)  # half of all nodes reach into a second cache line


@inline
def warm(state: State, items: Array, at: int, whole: bool) -> None:
    """Fetch the index slot of a host well ahead, and the node in the slot of a nearer one."""
    if at + 2 * LOOKAHEAD < len(items):
        prefetch(state.slots, _home(state.slots, _tag(state, items[at + 2 * LOOKAHEAD].host)))
    if at + LOOKAHEAD < len(items):
        tag = _tag(state, items[at + LOOKAHEAD].host)
        slot = _home(state.slots, tag)
        while state.slots[slot] and shift_right(state.slots[slot], 32) != tag:
            slot = slot + 1 & len(state.slots) - 1
        entry = state.slots[slot]
        number = max(0, (entry & 0xFFFFFFFF) - 1)
        prefetch(state.nodes, number)
        prefetch(state.nodes, number + (whole or number & 3 == 1))  # one head in four crosses a line


@inline
def _search(state: State, host: int, low: int, port: int) -> tuple[int, int, int, int]:
    """The node's number or -1; and of the host, as far as searched: first node, nodes, next slot."""
    tag = _tag(state, host)
    slot, first, neighbours = _home(state.slots, tag), -1, 0
    while state.slots[slot]:
        entry = state.slots[slot]
        number = (entry & 0xFFFFFFFF) - 1
        if shift_right(entry, 32) == tag and state.nodes[number].host == host:
            if state.nodes[number].port == port and low_of(state, number) == low:
                return number, first, neighbours, slot
            first, neighbours = first if state.nodes[number].flags & LODGER else number, neighbours + 1
        slot = slot + 1 & len(state.slots) - 1
    return -1, first, neighbours, slot


@inline
def find(state: State, host: int, low: int, port: int) -> int:
    return _search(state, host, low, port)[0]


@inline
def account_of(state: State, number: int) -> Any:
    """The node that keeps the account of queries to this node's host."""
    node = state.nodes[number]
    return state.nodes[_search(state, node.host, 0, 0)[1] if node.flags & LODGER else number]


@inline
def _admit(state: State, address: Any, queue: int) -> int:
    """The number of an address, which is added and queued if it is new; -1 if it is refused."""
    number, first, neighbours, slot = _search(state, address.host, address.low, address.port)
    if number >= 0:
        return number
    counts, number = state.tally.counts, state.cursor[0].nodes
    if not permits(state.gate, address.host, address.low, address.port):
        counts[Count.FORBIDDEN_ADDRESS.value] += 1
        return -1
    if neighbours >= MAX_PER_HOST or number == len(state.nodes):
        counts[Count.CROWDED_HOST.value if neighbours >= MAX_PER_HOST else Count.TABLE_FULL.value] += 1
        return -1
    node = state.nodes[number]
    node.host, node.port, node.id = address.host, address.port, top_of(address)
    node.flags = LODGER if neighbours else 0
    if neighbours:
        state.nodes[first].flags |= SHARED
    if state.family != V4:
        state.lows[number] = address.low
    state.slots[slot] = _tag(state, address.host) << 32 | number + 1
    state.cursor[0].nodes += 1
    counts[Count.KNOWN.value] += 1
    push(state, queue, number)
    return int(number)


@inline
def write_row(state: State, number: int, seen: int, flags: int) -> Any:
    """Start a row about a node in the journal; the caller adds what it knows."""
    node, row = state.nodes[number], state.journal[state.cursor[0].journal]
    state.cursor[0].journal += 1
    node.flags &= ~(STALE | MOVED)
    row.host, row.low, row.port, row.degree = node.host, low_of(state, number), node.port, node.degree
    row.first_seen = row.last_seen = seen
    row.id0 = row.id1 = row.id2 = row.client = 0
    row.rtt_ms, row.flags = NO_RTT, flags | (node.fame & FAME) << FAME_SHIFT
    return row


@inline
def write_sighting(state: State, number: int, seen: int, source: Any) -> Any:
    if not state.nodes[number].flags & MENTIONED:
        state.nodes[number].flags |= MENTIONED
        state.tally.counts[Count.MENTIONED.value] += 1
    row = write_row(state, number, seen, HAS_ID)
    row.id0, row.id1, row.id2 = source.id0, source.id1, source.id2
    return row


@inline
def _take_guide(state: State, address: Any) -> None:
    """A few nodes outside the zone show the way to it. They are neither counted nor stored."""
    level = leading_zeros(top_of(address) ^ state.orders[0].zone_prefix) - 32
    if state.guides[level] < state.orders[0].guides:
        before = state.cursor[0].nodes
        _admit(state, address, FRESH)
        state.guides[level] += state.cursor[0].nodes - before


@kernel
def take_contacts(state: State, contacts: FrozenContacts, wall: int) -> None:
    for i in range(len(contacts)):
        warm(state, contacts, i, False)
        if not inside(state, top_of(contacts[i])):
            _take_guide(state, contacts[i])
            continue
        number = _admit(state, contacts[i], FRESH)
        if number < 0:
            continue
        node = state.nodes[number]
        traits = contacts[i].traits
        node.fame = (node.fame | traits & CLUSTERED) + (traits & FROM_AFAR and node.fame & FAME < FAME)
        moved = wall // PERIOD != node.named // PERIOD
        node.degree, node.named = min(node.degree + contacts[i].votes, MAX_DEGREE), wall
        if node.flags & MENTIONED:
            node.flags |= STALE | MOVED if moved else STALE if contacts[i].votes else 0
        else:
            node.id, node.flags = top_of(contacts[i]), node.flags | (LATE if traits & BY_WAVE else 0)
            write_sighting(state, number, wall, contacts[i]).degree = 1


@kernel
def plant(state: State, seeds: WideRows, ranks: Bytes, sender: int) -> None:
    """Queue a sender's share of stored nodes or routers. They count only once they are named or answer."""
    for i in range(len(seeds)):
        warm(state, seeds, i, False)
        if owner_of(seeds[i].host, len(state.outbox_used)) != sender:
            continue
        router = seeds[i].flags & ROUTER
        if not router and not inside(state, top_of(seeds[i])):
            _take_guide(state, seeds[i])
            continue
        number = _admit(state, seeds[i], FRESH if router else SEEDS)
        if number >= 0:
            node = state.nodes[number]
            node.flags |= router
            node.fame, node.hopeless = node.fame | (0 if router else SEED), ranks[i]  # see `rank_seeds`
            if router and not node.flags & (QUEUED | RESPONSIVE):
                push(state, FRESH, number)


@kernel
def rank_seeds(state: State, spare: Words) -> None:
    """Sort the waiting seeds by the ranks that `plant` left in `hopeless`, best first."""
    first, starts = queue_slot(state, SEEDS, state.ends[2 * SEEDS]), state.histogram
    waiting = state.queues[first : first + len(spare)]
    starts[:] = 0
    for i in range(len(spare)):
        spare[i] = waiting[i]
        starts[256 - wide(state.nodes[spare[i]].hopeless)] += 1
    for rank in range(256):
        starts[rank + 1] += starts[rank]
    for number in spare:
        place = 255 - wide(state.nodes[number].hopeless)
        waiting[starts[place]] = number
        starts[place] += 1
    for number in range(state.cursor[0].nodes):
        state.nodes[number].hopeless = 0


@kernel
def write_degrees(state: State, most_rows: int) -> bool:
    """Carry on through the table, writing the nodes that were named again. True at its end."""
    cursor = state.cursor[0]
    limit = cursor.journal + most_rows
    while cursor.note < cursor.nodes:
        if cursor.journal >= limit:
            return False
        node = state.nodes[cursor.note]
        if node.flags & STALE:
            flags = 0 if node.flags & (MOVED | RESPONSIVE) == MOVED else UNCOUNTED
            write_row(state, cursor.note, wide(node.named), flags)
        cursor.note += 1
    cursor.note = 0
    return True


@kernel
def rehash(old: Longs, new: Longs) -> None:
    for entry in old:
        if entry:
            slot = _home(new, shift_right(entry, 32))
            while new[slot]:
                slot = slot + 1 & len(new) - 1
            new[slot] = entry
