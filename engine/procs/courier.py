"""Carries a sender's rows to the writer, and keeps them until the writer has committed them."""

import os
from collections import deque

from engine.procs.crew import Crew
from engine.procs.pipes import Head, Kind, Socket, connect, pack
from storage.compiled import Array
from storage.rows import cut

CHUNK_ROWS = 1 << 16
CHUNKS_AHEAD = 8


class Courier:
    def __init__(self, crew: Crew, sender: int) -> None:
        self.crew, self.sender = crew, sender
        self.since = 0.0  # when the oldest rows were handed over
        self._chunks: deque[tuple[int, Kind, int, Array]] = deque()  # receipt, kind, family, rows
        self._receipt = os.getpid() << 32  # an earlier life's receipts never match
        self._sent, self._writer = 0, -1
        self._pipe: Socket | None = None

    @property
    def rows(self) -> int:
        return sum(len(rows) for *_, rows in self._chunks)

    def add(self, family: int, rows: Array, edges: Array, now: float) -> None:
        self.since = self.since if self._chunks else now
        links = [edges[start : start + CHUNK_ROWS] for start in range(0, len(edges), CHUNK_ROWS)]
        for kind, chunks in ((Kind.ROWS, cut(rows, CHUNK_ROWS)), (Kind.EDGES, links)):
            for chunk in chunks:
                self._receipt += 1
                self._chunks.append((self._receipt, kind, family, chunk))

    def work(self) -> bool:
        """Send what the writer can take. True once it has committed everything."""
        receipt = int(self.crew.desks[self.sender]["receipt"])
        while self._chunks and self._chunks[0][0] <= receipt <= self._receipt:
            self._chunks.popleft()
            self._sent -= 1
        writer = int(self.crew.control["writer"])
        if self._pipe is None or writer != self._writer:  # what a dead writer held is sent again
            if self._pipe is not None:
                self._pipe.close()
            self._pipe = connect(self.crew.pipes.address("writer"), 4 * CHUNKS_AHEAD)
            self._sent, self._writer = 0, writer
        self._sent = max(0, self._sent)
        while self._sent < min(len(self._chunks), CHUNKS_AHEAD):
            receipt, kind, family, rows = self._chunks[self._sent]
            self._pipe.send(pack(Head(kind, family, writer, receipt, self.sender), rows), copy=False)
            self._sent += 1
        return not self._chunks
