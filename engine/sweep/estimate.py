"""Estimates how many nodes are live, from a whole sweep, a zone, or a sweep that was cut short."""

import math
from typing import Any

import numpy as np

from engine.counters import Count
from engine.sweep.board import ROLL_BINS, ROLL_HEAD
from engine.sweep.state import FAME, MENTIONED, RETRIED, SEED, WAITING, State
from engine.sweep.table import inside
from storage.compiled import Array, Longs, inline, kernel, wide
from storage.rows import FORGER, RESPONSIVE, ROUTER
from storage.snapshots import Estimate

# How a node came to be known says much about its chance to be live, so each group is counted apart.
PLAIN, FAMOUS, STORED = range(3)
UNASKED, ASKED, FIRST_TIME, ANSWERED = range(4)  # FIRST_TIME: answered without a retry
NAMED_ONCE, NAMED_TWICE = 12, 13
Z = 1.96
DENSITY_ERROR = 0.05  # nodes are not all equally well known, as recapture assumes
MODEL_ERROR = 0.0012  # the loss is itself estimated, and not every address has had the same attempts
NODES_A_BIN = 16


@inline
def _count(roll: Array, node: Any) -> None:
    group = STORED if node.fame & SEED else FAMOUS if node.fame & FAME else PLAIN
    answered = node.flags & (RESPONSIVE | FORGER) == RESPONSIVE
    pending = not node.flags & RESPONSIVE and not node.strikes and (node.flags & WAITING or not node.pending)
    roll[4 * group + (UNASKED if pending else ASKED)] += 1
    roll[4 * group + ANSWERED] += answered
    roll[4 * group + FIRST_TIME] += answered and not node.flags & RETRIED
    if answered and group != STORED and node.degree <= 2:
        roll[NAMED_TWICE if node.degree == 2 else NAMED_ONCE] += 1


@kernel
def call_roll(state: State, roll: Longs) -> None:
    """Count a sender's nodes in the zone by group and outcome, and its responsive ones by ID."""
    roll[:] = 0
    for number in range(state.cursor[0].nodes):
        node = state.nodes[number]
        if inside(state, wide(node.id)) and (node.flags & MENTIONED or node.fame & SEED) and not node.flags & ROUTER:
            _count(roll, node)
            if node.flags & (RESPONSIVE | FORGER) == RESPONSIVE:
                roll[ROLL_HEAD + ((node.id << state.orders[0].zone_bits & 0xFFFFFFFF) * ROLL_BINS >> 32)] += 1


def _without_clusters(bins: Array) -> tuple[float, float]:
    """The share of nodes that is left when crowded bins count as usual ones, and the variance of a count."""
    while len(bins) > 16 and bins.mean() < NODES_A_BIN:
        bins = bins.reshape(-1, 2).sum(axis=1)
    usual, spread = np.median(bins), 1.48 * np.median(abs(bins - np.median(bins)))
    honest = bins[bins <= usual + 6 * max(spread, math.sqrt(usual + 1)) + 4]
    kept = honest.mean() * len(bins) / bins.sum()
    return float(kept), max(1.0, float(honest.var() / max(honest.mean(), 1e-9)))


def _complete(roll: Array, missed: float) -> tuple[float, float]:
    """Live nodes in the zone, and the variance of that."""
    answered = roll[ANSWERED:12:4].sum()
    # Chao's estimate of those never named, from those named once and twice. The sweep evens out how
    # often nodes are named, which makes it an upper bound; so half is taken, and all is possible.
    unnamed = roll[NAMED_ONCE] * (roll[NAMED_ONCE] - 1) / (2 * roll[NAMED_TWICE] + 2)
    lost = answered * missed / (1 - missed)
    doubt = (lost / 2) ** 2 + (unnamed / 2 / Z) ** 2 + (MODEL_ERROR * answered) ** 2
    return answered + lost + unnamed / 2, lost + unnamed / 2 + doubt


def _partial(roll: Array, counts: Array, loss: float, bits: int) -> tuple[float, float]:
    groups = roll[:12].reshape(3, 4).astype(float)
    shares = ((groups[:, FIRST_TIME] + 0.5) / (groups[:, ASKED] + 1) / (1 - loss)).clip(max=1)
    known = groups[:, UNASKED] + groups[:, ASKED]
    # Lincoln-Petersen: replies about a node's own neighbourhood list this share of the nodes known there.
    view = (counts[Count.NEAR_RECAPTURED] + 0.8) / (counts[Count.NEAR_KNOWN] + 1)
    size = 2 ** (32 - bits) * counts[Count.NEAR_CONTACTS] / max(counts[Count.NEAR_RADIUS], 1) / min(view, 1)
    error = DENSITY_ERROR**2 + 1 / (counts[Count.NEAR_CONTACTS] + 1) + 0.2 / (counts[Count.NEAR_KNOWN] + 4)
    unknown = max(0, size - known.sum())
    known[PLAIN] += unknown
    variance = (known**2 * 0.3 / (groups[:, ASKED] + 3)).sum() + error * (size * shares[PLAIN]) ** 2
    return max(float(known @ shares), groups[:, ANSWERED].sum()), variance


def estimate(roll: Array, counts: Array, bits: int, loss: float, attempts: int | None) -> Estimate:
    """`attempts` is None if the sweep was cut short."""
    answered = roll[ANSWERED:12:4].sum()
    if not answered:
        # In an empty zone, three nodes would have been missed one time in twenty.
        return Estimate(high=3 << bits if bits else 0)
    live, variance = _complete(roll, loss**attempts) if attempts else _partial(roll, counts, loss, bits)
    kept, dispersion = _without_clusters(roll[ROLL_HEAD:])
    size, scale = live * kept, 2**bits
    sampling = dispersion * size * (1 - 1 / scale)
    margin = Z * math.sqrt(variance * kept**2 + sampling)
    low = max(size - margin, answered * kept / scale)
    return Estimate(
        round(size * scale),
        math.floor(low * scale),
        math.ceil((size + margin) * scale),
        round(float(answered / live), 4),
    )


def combined(parts: list[Estimate]) -> Estimate:
    """Address families or zones together. Their errors have the same causes, so they add up."""
    size, low, high = (sum(getattr(part, field) for part in parts) for field in ("size", "low", "high"))
    return Estimate(size, low, high, round(sum(part.coverage * part.size for part in parts) / max(size, 1), 4))


def scaled_up(zones: Estimate, share: float) -> Estimate:
    """The whole network, from the zones that hold a share of its IDs."""
    sampling = Z * math.sqrt((zones.size + 1) * (1 - share))
    low, high = (math.hypot(end - zones.size, sampling) for end in (zones.low, zones.high))
    ends = max(0, math.floor((zones.size - low) / share)), math.ceil((zones.size + high) / share)
    return Estimate(round(zones.size / share), *ends, zones.coverage)
