"""What the senders and the conductor share in memory: orders one way, tallies the other."""

import os
from typing import Annotated, NamedTuple

import numpy as np

from engine.counters import Count
from engine.memory import private, shared
from storage.compiled import Array, Bytes, Longs
from storage.rows import FAMILIES

MIN_DEPTH, MAX_DEPTH = 8, 27  # the map has 2**depth cells, of about half a node each
_BLOCKS = 2 << MAX_DEPTH - 3
BINS, BINS_AN_OCTAVE = 132, 4  # of the logarithmic histograms
ROLL_HEAD, ROLL_BINS = 16, 4096
COHORTS, COHORT_MS = 1024, 100  # queries are grouped by when they were sent
SENT, PROBES, PROBES_ANSWERED = range(3)

ORDERS = np.dtype(
    [
        ("sweep", "i8"),
        ("zone_bits", "i8"),
        ("zone_prefix", "i8"),
        ("zone_mask", "i8"),
        ("guides", "i8"),  # nodes outside the zone that a sender may ask the way, for each length of shared prefix
        ("edges", "i8"),
        ("survey", "i8"),  # so many of each sender's first nodes get a far query, to learn which nodes last
        ("depth", "i8"),  # 0 until the first estimate of the network's size
        ("density", "f8"),  # nodes in a cell
        ("ball", "f8"),  # blocks of 8 cells that a reply usually covers
        ("tightest", "f8"),  # contacts spaced closer than this around a target are forged
        ("spreading", "i8"),  # so few nodes are known that any far target finds new ones
        ("sparse", "i8"),  # a sender with fewer nodes asks them again when it has nothing else to do
        ("own_share", "f8"),  # of queries while spreading, to measure the density
        ("scouted", "i8"),  # the first nodes of each sender get extra queries: only round trips limit the start
        ("expected", "i8"),  # nodes for each sender, once that can be guessed
        ("timeout", "i8"),  # milliseconds
        ("attempts", "i8"),  # unanswered queries before an address counts as silent
        ("wave", "i8"),
        ("wave_size", "i8"),  # for each sender
        ("review", "i8"),  # rises when silent addresses deserve another look
        ("pardon_from", "i8"),  # if not 0, queries sent since then may have been lost on our own link
    ]
)
STANDING = np.dtype(
    [
        ("sweep", "i8"),
        ("backlog", "i8"),  # addresses not yet asked
        ("retries", "i8"),
        ("deferred", "i8"),
        ("in_flight", "i8"),
        ("busy", "i8"),  # has something to send or to take in
        ("wave", "i8"),  # the last one completed
        ("exhausted", "i8"),  # that wave found nothing left to ask
        ("review", "i8"),
    ]
)
SUMMARY = np.dtype([("covered", "f4"), ("claims", "i4")])


class Tally(NamedTuple):
    counts: Longs
    rtts: Longs
    spacings: Longs  # distance between contacts, from replies about a node's own neighbourhood
    cohorts: Longs


class Atlas(NamedTuple):
    """What is known of the ID space, in blocks of 8 cells. Each depth has a part of its own.

    All senders write to it without locks: a lost update costs a query at the most.
    """

    summaries: Annotated[Array, SUMMARY]
    cells: Bytes  # for each block, 8 bytes of evidence and 8 of marks


class Board:
    def __init__(self, senders: int) -> None:
        self.senders = senders
        self.secret = np.frombuffer(os.urandom(16), np.int64).copy()
        self.orders = shared((2,), ORDERS)
        self.standings = shared((2, senders), STANDING)
        # Every writer has a row of its own: first the senders, then their sockets.
        self.counts = shared((2, 2 * senders, -(-len(Count) // 8) * 8), np.int64)
        self.rtts = shared((2, senders, BINS), np.int64)
        self.spacings = shared((2, senders, BINS), np.int64)
        self.rolls = shared((2, senders, ROLL_HEAD + ROLL_BINS), np.int64)
        self.cohorts = shared((senders, COHORTS, 3), np.int64)
        self.shared_atlases = [
            Atlas(shared((_BLOCKS,), SUMMARY), shared((16 * _BLOCKS,), np.uint8)) for _ in FAMILIES if senders > 1
        ]

    def atlas(self, family: int) -> Atlas:
        """A lone sender gets a private one: only private memory has huge pages by default."""
        if self.shared_atlases:
            return self.shared_atlases[family]
        return Atlas(private(_BLOCKS, SUMMARY), private(16 * _BLOCKS, np.uint8))

    def tally(self, family: int, sender: int) -> Tally:
        at = family, sender
        return Tally(self.counts[at], self.rtts[at], self.spacings[at], self.cohorts[sender].ravel())

    def socket_counts(self, family: int, sender: int) -> Array:
        return np.asarray(self.counts[family, self.senders + sender])

    def totals(self) -> Array:
        """Counts by family."""
        return np.asarray(self.counts.sum(axis=1))


def quantile(histogram: Array, share: float) -> float:
    """The value under which `share` of a logarithmic histogram lies."""
    running = histogram.cumsum()
    wanted = share * running[-1]
    found = int(running.searchsorted(wanted))
    return float(2 ** ((found + 1 - (running[found] - wanted) / histogram[found]) / BINS_AN_OCTAVE))
