"""Carries the count of queries to each IP from one zone to the next, which starts with an empty table."""

import numpy as np

from engine.sweep.asking import HOST_REST_MS
from engine.sweep.state import CLOCK_MASK, State

ACCOUNT = np.dtype([("host", "i8"), ("host_sent", "u4"), ("host_burst", "u1")])


class Accounts:
    """Of one sender and family. Times are milliseconds."""

    def __init__(self) -> None:
        self._hosts, self._open = np.zeros(0, np.int64), np.zeros(0, ACCOUNT)
        self._settled_at = self._restored = 0

    def keep(self, state: State, now: int) -> None:
        """Call it when a zone is over."""
        pieces = []
        for table in (state.nodes[: state.cursor[0]["nodes"]], self._open):
            recent = (table["host_burst"] > 0) & (np.uint32(now & CLOCK_MASK) - table["host_sent"] < HOST_REST_MS)
            pieces.append(table[list(ACCOUNT.names or ())][recent].astype(ACCOUNT))
        both = np.concatenate(pieces)
        self._hosts, first = np.unique(both["host"], return_index=True)  # a host's first node keeps its account
        self._open, self._restored, self._settled_at = both[first], 0, now + HOST_REST_MS

    def restore(self, state: State, now: int) -> None:
        """Call it before asking, for the nodes that are new in the table."""
        if now < self._settled_at and len(self._open):
            new = state.nodes[self._restored : state.cursor[0]["nodes"]]
            self._restored += len(new)
            at = self._hosts.searchsorted(new["host"]).clip(max=len(self._hosts) - 1)
            found = np.flatnonzero(self._hosts[at] == new["host"])
            for field in ("host_sent", "host_burst"):
                new[field][found] = self._open[field][at[found]]
