"""The simulated nodes: their IDs, addresses and Kademlia tables. Tables are computed, not stored."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from engine.sim.scenario import Scenario
from storage.compiled import Array, Bytes, Longs, Words, inline, kernel, wide
from storage.machine import below, leading_zeros, mix
from storage.rows import V4

SILENT, HONEST, POLLUTER, BROKEN = range(4)
ID_BITS = 62  # kept of each ID; the rest follows from them
BUCKET = 8
PORTS = 4
HOSTS = 16_646_099  # a prime: addresses are scattered over 127.1.0.0 to 127.254.255.255
_SCATTER = 10_287_867
_GATHER = pow(_SCATTER, -1, HOSTS)
FIRST_HOST = (0x7F010000, -0x02D2_0000_0000_0000)  # for IPv6, a /64 each in fd2e::/16
ROUTER_HOST = -0xFFFE  # relative to the first host: 127.0.0.2
SYBIL_PREFIX = 0x5A5A5A5A5A << ID_BITS - 40
YOUNG = 64  # nodes under this age come and go between epochs


class Population(NamedTuple):
    ids: Longs  # in order
    directory: Words  # the first node for each value of an ID's top bits
    kinds: Bytes
    ages: Bytes
    found: Longs  # scratch for one reply
    stride: int  # node number to seat: seats decide addresses
    unstride: int
    lodgers: int  # seats that share a host in fours
    directory_shift: int
    seed: int
    know: int  # of 2**16
    family: int


def populate(scenario: Scenario) -> Population:
    count, random = scenario.nodes, np.random.default_rng(scenario.seed)
    ids = random.integers(0, 1 << ID_BITS, count)
    ids[: scenario.sybils] = SYBIL_PREFIX + random.choice(1 << ID_BITS - 40, scenario.sybils, replace=False)
    ids.sort()
    ages = np.minimum(random.weibull(0.7, count) * 45, 255).astype(np.uint8)
    old_draw = random.random(count, np.float32)
    young_draw = np.random.default_rng([scenario.seed, scenario.epoch]).random(count, np.float32)
    weights = np.where(ages < YOUNG, np.float32(1), np.float32(0.6))  # old nodes are more often reachable
    silent = np.where(ages < YOUNG, young_draw, old_draw) < scenario.silent * weights / weights.mean()
    role = random.random(count, np.float32)
    kinds = np.full(count, HONEST, np.uint8)
    kinds[role < scenario.polluters + scenario.broken] = BROKEN
    kinds[role < scenario.polluters] = POLLUTER
    kinds[silent] = SILENT
    kinds[ids.searchsorted(SYBIL_PREFIX) :][: scenario.sybils] = HONEST
    bits = count.bit_length()
    directory = np.searchsorted(ids, np.arange((1 << bits) + 1) << ID_BITS - bits).astype(np.uint32)
    stride = next(s for s in range(int(0.618 * count), 2 * count) if math.gcd(s, count) == 1)
    lodgers = max(count // 50, (count - HOSTS * 3 // 4) * 4 // 3) // PORTS * PORTS
    numbers = stride, pow(stride, -1, count), lodgers, ID_BITS - bits, scenario.seed, int(scenario.know * 65536)
    return Population(ids, directory, kinds, ages, np.zeros(64, np.int64), *numbers, scenario.family)


@inline
def trait(people: Population, node: int, which: int) -> int:
    """Fixed random bits about a node."""
    return mix(mix(node + (people.seed << 40)) + which) & (1 << 62) - 1


@inline
def host_numbered(people: Population, number: int) -> tuple[int, int]:
    offset = number * _SCATTER % HOSTS if number >= 0 else ROUTER_HOST
    return FIRST_HOST[people.family] + offset, 0 if people.family == V4 else mix(offset) | 1


@inline
def hosts_in_use(people: Population) -> int:
    return len(people.ids) - people.lodgers + people.lodgers // PORTS


@inline
def address_of(people: Population, node: int) -> tuple[int, int, int]:
    """Host, low, and which of the ports."""
    seat = node * people.stride % len(people.ids)
    host, low = host_numbered(people, seat // PORTS if seat < people.lodgers else seat - people.lodgers // PORTS * 3)
    return host, low, seat % PORTS


@inline
def node_at(people: Population, host: int, port: int) -> int:
    """The node at an address, or -1."""
    offset = host - FIRST_HOST[people.family]
    if not 0 <= offset < HOSTS:
        return -1
    number = offset * _GATHER % HOSTS
    seat = number * PORTS + port if number < people.lodgers // PORTS else number + people.lodgers // PORTS * 3
    return seat * people.unstride % len(people.ids) if seat < len(people.ids) and seat % PORTS == port else -1


@kernel
def addresses(people: Population, hosts: Longs, lows: Longs, ports: Annotated[Array, np.uint16]) -> None:
    for node in range(len(people.ids)):
        hosts[node], lows[node], ports[node] = address_of(people, node)


@inline
def _first_from(people: Population, key: int) -> int:
    node = wide(people.directory[key >> people.directory_shift])
    while node < len(people.ids) and people.ids[node] < key:
        node += 1
    return int(node)


@inline
def _add_bucket(people: Population, node: int, bit: int, target: int, count: int) -> int:
    """Append, nearest to the target first, the contacts whose IDs first differ from the node's at `bit`."""
    start = (people.ids[node] ^ 1 << bit) >> bit << bit
    first = _first_from(people, start)
    size, dice, end = _first_from(people, start + (1 << bit)) - first, trait(people, node, 100 + bit), count
    for turn in range(size if size <= 2 * BUCKET else 40 * BUCKET):
        draw = mix(dice + turn)
        other = first + ((dice + turn) % size if size <= 2 * BUCKET else below(draw, size))
        # With room to spare a node holds most neighbours, the newest less often. Old nodes win full buckets.
        chance = people.know * min(240 + wide(people.ages[other]), 264) >> 8
        if size > 2 * BUCKET:
            chance = (48 + wide(people.ages[other])) * 216
        at, wanted = end, draw >> 40 & 0xFFFF < chance
        for i in range(count, end):
            wanted = wanted and people.found[i] != other
        if wanted:
            while at > count and people.ids[people.found[at - 1]] ^ target > people.ids[other] ^ target:
                people.found[at], at = people.found[at - 1], at - 1
            people.found[at], end = other, end + 1
            if end == count + BUCKET:
                break
    return end


@inline
def closest(people: Population, node: int, target: int, wanted: int) -> int:
    """Put the node's contacts closest to the target in `found`, and return how many there are."""
    ids, distance, count = people.ids, people.ids[node] ^ target, 0
    before, after = ids[node - 1] ^ ids[node], ids[(node + 1) % len(ids)] ^ ids[node]
    lowest = 63 - leading_zeros(min(before, after) | 1)  # nearer buckets are empty
    for bit in range(63 - leading_zeros(distance | 1), lowest - 1, -1):
        if distance >> bit & 1 and count < wanted:
            count = _add_bucket(people, node, bit, target, count)
    for bit in range(lowest, ID_BITS):
        if count >= wanted:
            break
        if not distance >> bit & 1:
            count = _add_bucket(people, node, bit, target, count)
    return min(count, wanted)
