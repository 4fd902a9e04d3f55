"""Where in the ID space nodes are still unknown, and what to ask a node to find them.

A reply lists the contacts that its node knows closest to the target, so it speaks for every ID
as close as the farthest of them: a ball. The share of the already known nodes in that ball that
it lists says how complete its view is. Each cell adds up, as evidence, -log of the chance that a
node in it would have been missed so far. A block's need is the sum of those chances.
"""

import math
from typing import Any

import numpy as np

from engine.counters import Count
from engine.sweep.board import MAX_DEPTH
from engine.sweep.state import ASKED_OWN, CLUSTERED, MAX_ANSWERS, State
from engine.sweep.table import inside, top_of
from storage.compiled import Array, inline, wide
from storage.machine import below, count_ones, prefetch, roll

EVIDENCE_UNIT = 1 / 16
MISSED = np.exp(-EVIDENCE_UNIT * np.arange(256))
BEST_VIEW = 0.85  # no routing table is trusted to hold more of its neighbourhood than this
PRIOR_NODES = 3.0  # the weight of expectation against the known nodes in a ball
WIDEST_BALL = 512  # cells; a wider ball says too little about any one of them

# Levels name a node's buckets by size: level k spans 2**k blocks, and OWN is the node's own block.
OWN, NEAR_LEVELS = -1, 5
NEAR_BLOCKS = 1 << NEAR_LEVELS
FULL_BUCKET_WORTH = 0.8  # for each doubling past a reply's size: full buckets repeat the same old nodes
FAR_WORTH = 0.4
FAR_SAMPLES = 4
SMALL_DEPTH = 14  # up to here, far blocks are weighed for every repeated query
CLAIM = 12  # of a query in flight: it about halves the need of the blocks that it asks for
SCRATCH = 2 * MAX_ANSWERS


@inline
def _block(depth: int, top: int) -> int:
    return (1 << depth - 3) + (top >> 35 - depth)


@inline
def warm_summaries(state: State, top: int) -> None:
    depth = state.orders[0].depth
    if depth:
        first = _block(depth, top) & -(1 << NEAR_LEVELS)
        for line in range(0, 1 << NEAR_LEVELS, 8):
            prefetch(state.atlas.summaries, first + line)


@inline
def warm_cells(state: State, top: int) -> None:
    depth = state.orders[0].depth
    if depth:
        block = _block(depth, top)
        prefetch(state.atlas.cells, 16 * block)
        prefetch(state.atlas.cells, 16 * (block ^ 4))
        prefetch(state.atlas.summaries, block)


@inline
def recall_answers(state: State, node: Any) -> int:
    """Put the balls of a node's earlier replies in `scratch`, and return how many there are."""
    count, at = 0, wide(node.answer)
    while at and count < MAX_ANSWERS:
        answer = state.answers[at]
        state.scratch[2 * count], state.scratch[2 * count + 1] = answer.target, answer.radius
        count, at = count + 1, wide(answer.previous)
    return count


@inline
def told_before(state: State, earlier: int, top: int) -> bool:
    for i in range(earlier):  # noqa: SIM110
        if top ^ state.scratch[2 * i] <= state.scratch[2 * i + 1]:
            return True
    return False


@inline
def _mark(cells: Array, depth: int, top: int) -> int:
    """Note a node in an eighth of a cell; 1 if one was known there."""
    at, bit = 16 * _block(depth, top) + 8 + (top >> 32 - depth & 7), top >> 29 - depth & 7
    known = cells[at] >> bit & 1
    cells[at] |= 1 << bit
    return int(known)


@inline
def observe(state: State, node: Any, contacts: Array, radius: int, earlier: int) -> None:
    """Add the evidence of a reply to `node.target`."""
    depth, cells = state.orders[0].depth, state.atlas.cells
    if not depth:
        return
    shift, target = 32 - depth, wide(node.target)
    reach, centre = radius >> shift, (1 << depth) + (target >> shift)
    _mark(cells, depth, wide(node.id))
    listed = found = 0
    for i in range(len(contacts)):
        known = _mark(cells, depth, top_of(contacts[i]))
        if (top_of(contacts[i]) ^ target) >> shift < reach and top_of(contacts[i]) != node.id:
            listed, found = listed + 1, found + 1 - known
    if reach > WIDEST_BALL or not listed:
        return
    marked, unknown = -int((node.id ^ target) >> shift < reach), 0.0
    for distance in range(reach):
        cell = centre ^ distance
        at = 2 * (cell & -8) + (cell & 7)
        marked += count_ones(cells[at + 8])
        unknown += MISSED[cells[at]]
    known_before = max(0, marked - found)
    if node.flags & ASKED_OWN and not earlier and state.orders[0].tightest and reach < 32 * state.orders[0].ball:
        counts = state.tally.counts
        counts[Count.NEAR_CONTACTS.value] += len(contacts)
        counts[Count.NEAR_RADIUS.value] += radius
        counts[Count.NEAR_KNOWN.value] += known_before
        counts[Count.NEAR_RECAPTURED.value] += listed - found
    expected = listed / max(listed, marked, known_before + unknown * state.orders[0].density)
    recaptured = (listed - found + PRIOR_NODES * expected) / (known_before + PRIOR_NODES)
    evidence = int(-math.log(1 - min(expected, recaptured, BEST_VIEW)) / EVIDENCE_UNIT)
    for start in range(0, reach, 8):
        block, need = (centre ^ start) >> 3, 0.0
        for distance in range(start, start + 8):
            cell = centre ^ distance
            at = 16 * block + (cell & 7)
            if distance < reach and not told_before(state, earlier, cell - (1 << depth) << shift | 1 << shift - 1):
                cells[at] = min(cells[at] + evidence, 255)
            need += MISSED[cells[at]]
        state.atlas.summaries[block].covered = 8 - need


@inline
def _open_need(summary: Any) -> Any:
    """A block's need, less what queries in flight will meet."""
    claimed = np.float32(1) + np.float32(abs(summary.claims)) * np.float32(1 / 24)
    return (np.float32(8) - summary.covered) / (claimed * claimed)


@inline
def _need(state: State, depth: int, block: int, earlier: int) -> float:
    """What a node could still add about a block."""
    if earlier and told_before(state, earlier, (2 * (block - (1 << depth - 3)) + 1) << 34 - depth):
        return 0.0
    return float(_open_need(state.atlas.summaries[block]))


@inline
def _weigh_levels(state: State, depth: int, home: int, earlier: int) -> None:
    """Set needs[k + 1] to the need of level k, and needs[0] to that of the node's own block."""
    tree, first = state.tree, home & -NEAR_BLOCKS  # a binary tree of sums, with the blocks as leaves
    near, leaves = state.atlas.summaries[first : first + NEAR_BLOCKS], tree[NEAR_BLOCKS:]
    for i in range(NEAR_BLOCKS):
        leaves[i] = _open_need(near[i])
    shift = 35 - depth
    start = first - (1 << depth - 3) << shift | 1 << shift - 1
    for k in range(earlier):  # it has nothing to add where it has answered before
        target, radius = state.scratch[2 * k], state.scratch[2 * k + 1]
        for i in range(NEAR_BLOCKS):
            leaves[i] *= np.float32((start | i << shift) ^ target > radius)
    zone_mask = state.orders[0].zone_mask & -1 << shift
    for i in range(NEAR_BLOCKS if zone_mask >> shift & NEAR_BLOCKS - 1 else 0):
        leaves[i] *= np.float32(((start | i << shift) ^ state.orders[0].zone_prefix) & zone_mask == 0)
    for i in range(NEAR_BLOCKS - 1, 1, -1):
        tree[i] = tree[2 * i] + tree[2 * i + 1]
    leaf = NEAR_BLOCKS + home - first
    state.needs[0] = tree[leaf]
    for level in range(NEAR_LEVELS):
        state.needs[level + 1] = tree[leaf >> level ^ 1]


@inline
def far_target(state: State, node: Any, random: int) -> int:
    """Each further query to a node looks into its next bucket. One outside the zone is asked the way in."""
    orders = state.orders[0]
    if not inside(state, wide(node.id)):
        return int(orders.zone_prefix | random & ~orders.zone_mask & 0xFFFFFFFF)
    bit = 1 << 31 - orders.zone_bits - min(node.serial, 7)
    return int((node.id ^ bit) & -bit | random & bit - 1)


@inline
def _beside(node: Any, depth: int, random: int) -> int:
    """A target in the next cell. Any closer, and a true cluster would look like forged neighbours."""
    return wide(node.id) ^ (1 << 32 - depth | random & (1 << 32 - depth) - 1)


@inline
def choose(state: State, node: Any) -> tuple[int, int, float]:
    """The target with the most unknown nodes that `node` may know, its level, and their number."""
    orders, needs, random = state.orders[0], state.needs, roll(state.dice)
    depth, ball = orders.depth, orders.ball
    if not inside(state, wide(node.id)):
        return far_target(state, node, random), NEAR_LEVELS, 1.0 if orders.guides and node.answers < 3 else 0.0
    if node.fame & CLUSTERED and depth and not node.answers:  # only its own neighbours can list a Sybil cluster
        return _beside(node, depth, random), NEAR_LEVELS, 8.0
    if orders.spreading or not depth:
        if not node.answers and below(random >> 32, 1024) < 1024 * orders.own_share:
            return _beside(node, depth or MAX_DEPTH, random), OWN, 8.0
        return far_target(state, node, random), NEAR_LEVELS, 8.0
    earlier, home = recall_answers(state, node), _block(depth, wide(node.id))
    _weigh_levels(state, depth, home, earlier)

    best, best_level, nearer, worth = -1.0, OWN, 0.0, 1.0
    for level in range(OWN, NEAR_LEVELS):
        size = 1 << max(level, 0)
        gain, left = needs[level + 1] * min(1.0, ball / size), ball - size
        if left <= 0:
            gain, worth = gain * worth, worth * FULL_BUCKET_WORTH
        elif level != OWN:  # a short bucket is filled up from the nearer ones, then the farther
            gain, left = gain + nearer * min(1.0, left / size), left - size
        farther = level + 1
        while left > 0 and farther < NEAR_LEVELS:
            gain, left = gain + needs[farther + 1] * min(1.0, left / (1 << farther)), left - (1 << farther)
            farther += 1
        if gain > best and needs[level + 1] > 0:
            best, best_level = gain, level
        nearer += needs[level + 1]

    block, most = home, -1.0
    if best_level != OWN:
        for distance in range(1 << best_level, 2 << best_level):
            candidate = home ^ distance ^ random >> 40 & (1 << best_level) - 1
            need = state.tree[NEAR_BLOCKS + (candidate & NEAR_BLOCKS - 1)]
            block, most = candidate if need > most else block, max(need, most)
    # A whole region may have been passed over, so look at far blocks when little is left nearby.
    far_levels = depth - 3 - NEAR_LEVELS - orders.zone_bits
    if (
        far_levels > 0
        and best < FAR_WORTH * 8 * ball / 2
        and random >> 60 & (3 if earlier and depth > SMALL_DEPTH else 0 if earlier else 15) == 0
    ):
        for _ in range(FAR_SAMPLES if earlier and depth <= SMALL_DEPTH else 1):
            draw = roll(state.dice)
            level = NEAR_LEVELS + below(draw, far_levels) * below(draw >> 20, 256) // 192 % far_levels
            sample = home ^ (1 << level | draw >> 40 & (1 << level) - 1)
            gain = FAR_WORTH * ball * _far_need(state, depth, sample, level, earlier)
            if gain > best:
                best, best_level, block = gain, NEAR_LEVELS, sample
    shift = 35 - depth
    return block - (1 << depth - 3) << shift | random & (1 << shift) - 1, best_level, max(best, 0.0) * orders.density


@inline
def _far_need(state: State, depth: int, sample: int, level: int, earlier: int) -> float:
    """The need of a far bucket's blocks. A reply may come from anywhere in it, so the lesser of two counts."""
    other = sample ^ (1 << level - 1) ^ 1
    return min(_need(state, depth, sample, earlier), _need(state, depth, other, earlier))


@inline
def _claim(state: State, node: Any, sign: int) -> None:
    level = node.claim & 7
    first = _block(node.claim >> 3, wide(node.target)) >> level << level
    for block in range(first, first + (1 << level)):
        state.atlas.summaries[block].claims += sign * (CLAIM >> max(0, level - 2))


@inline
def aim(state: State, node: Any, target: int, level: int) -> None:
    """Record a query, and keep others from asking the same while it is in flight."""
    node.target = target
    node.flags = node.flags & ~ASKED_OWN | (ASKED_OWN if level == OWN else 0)
    if level < NEAR_LEVELS and state.orders[0].depth:
        node.claim = state.orders[0].depth << 3 | max(level, 1 + (state.orders[0].ball > 3))
        _claim(state, node, 1)


@inline
def warm_claim(state: State, node: Any) -> None:
    if node.claim:
        prefetch(state.atlas.summaries, _block(node.claim >> 3, wide(node.target)))


@inline
def release_claim(state: State, node: Any) -> None:
    if node.claim:
        _claim(state, node, -1)
        node.claim = 0
