"""The writer: the one process that changes the store."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lmdb
import msgspec

from engine.procs.crew import Crew
from engine.procs.pipes import Kind, Socket, listen, unpack
from engine.settings import Settings
from storage.keeper import Chunk, Keeper, disk_full
from storage.rows import ROW
from storage.snapshots import EDGE, EDGES, Snapshot
from storage.store import Meta, Store

COMMIT_SHARE = 3  # a commit takes at most this part of the store, so tidying can keep the file small
COMMIT_ROWS = (1 << 17, 1 << 18)
IDLE_MS, GATHER_MS = 100, 10  # each commit also rewrites part of the tree, so wait for the rest of a flush
log = logging.getLogger("dhtsweep")


def publish(ledger: Any, meta: Meta) -> None:
    ledger["stored"] = [shelf.census.total for shelf in meta.shelves]
    ledger["added"] = [shelf.census.added for shelf in meta.shelves]
    ledger["last_day"] = [shelf.census.last_day(int(time.time())) for shelf in meta.shelves]


@contextlib.contextmanager
def flushing(ledger: Any, keeper: Keeper) -> Iterator[None]:
    started = time.monotonic()
    yield
    ledger["flushes"] += 1
    ledger["flush_seconds"] += time.monotonic() - started
    publish(ledger, keeper.store.meta())


def keeper_for(settings: Settings) -> Keeper:
    return Keeper(Store(Path(settings.data), writable=True), settings.expire_days * 86400, settings.quota_mb * 10**6)


def wait_for_readers(keeper: Keeper) -> None:
    if reader := keeper.stuck_reader():
        log.warning("Process %d holds the store open and makes it grow. The crawl waits until it lets go.", reader)
        while keeper.stuck_reader():
            time.sleep(0.5)


def _snapshot(crew: Crew) -> Snapshot:
    return msgspec.json.decode(crew.posted(), type=Snapshot)


def _commit(crew: Crew, keeper: Keeper, inbox: Socket, generation: int) -> None:
    chunks: dict[int, list[Chunk]] = {Kind.ROWS: [], Kind.EDGES: []}
    receipts = {}
    room = min(max(crew.ledger["stored"][:, 0].sum() // COMMIT_SHARE, COMMIT_ROWS[0]), COMMIT_ROWS[1])
    while room > 0 and inbox.poll(GATHER_MS) and (message := unpack(inbox)):
        head, body = message
        if head.era == generation:
            items = body.view((ROW if head.kind == Kind.ROWS else EDGE)[head.family])
            chunks[head.kind].append((head.family, items))
            receipts[head.sender], room = head.number, room - len(items)
    if receipts:
        edges = [(EDGES, *chunk) for chunk in chunks[Kind.EDGES]]
        with flushing(crew.ledger, keeper):
            keeper.add(chunks[Kind.ROWS], int(time.time()), _snapshot(crew), edges)
        for sender, receipt in receipts.items():
            crew.desks[sender]["receipt"] = receipt


def run_writer(crew: Crew) -> None:
    os.nice(5)  # its work can wait for a gap; the senders' cannot
    generation, inbox = int(crew.control["writer"]), listen(crew.pipes.address("writer"), 2)
    keeper, busy = keeper_for(crew.settings), False
    while True:
        wait_for_readers(keeper)
        keeper.hurried = bool(crew.control["hurry"])
        try:
            if inbox.poll(0 if busy else IDLE_MS * (5 if crew.leisurely else 1)):
                _commit(crew, keeper, inbox, generation)
                busy = True
            elif (concluded := int(crew.control["concluded"])) > crew.ledger["concluded"]:
                keeper.add([], int(time.time()), _snapshot(crew))
                crew.ledger["concluded"] = concluded
            else:
                busy = keeper.maintain(int(time.time()))
                publish(crew.ledger, keeper.store.meta())
        except lmdb.Error as error:
            raise disk_full(keeper.store, error) from None
        crew.ledger["bytes"] = keeper.size
