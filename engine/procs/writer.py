"""The writer: the one process that changes the store."""

import logging
import os
import time

import lmdb

from engine.procs.crew import Crew
from engine.procs.pipes import Socket, listen, unpack
from storage.keeper import Keeper, disk_full
from storage.rows import ROW
from storage.store import Meta, Store

COMMIT_SHARE = 16  # a commit takes at most this part of the store, so tidying can keep the file small
COMMIT_ROWS = (1 << 15, 1 << 18)
log = logging.getLogger("dhtsweep")


def publish(crew: Crew, meta: Meta) -> None:
    crew.ledger["stored"] = [shelf.census.total for shelf in meta.shelves]
    crew.ledger["added"] = [shelf.census.added for shelf in meta.shelves]
    crew.ledger["last_day"] = [shelf.census.last_day(int(time.time())) for shelf in meta.shelves]


def _commit(crew: Crew, keeper: Keeper, inbox: Socket, generation: int) -> None:
    chunks, receipts = [], {}
    room = min(max(crew.ledger["stored"][:, 0].sum() // COMMIT_SHARE, COMMIT_ROWS[0]), COMMIT_ROWS[1])
    while room > 0 and (message := unpack(inbox)):
        head, body = message
        if head.era == generation:
            chunks.append((head.family, body.view(ROW[head.family])))
            receipts[head.sender] = head.number
            room -= len(chunks[-1][1])
    if chunks:
        started = time.monotonic()
        keeper.add(chunks, int(time.time()))
        crew.ledger["flushes"] += 1
        crew.ledger["flush_seconds"] += time.monotonic() - started
        publish(crew, keeper.store.meta())
        for sender, receipt in receipts.items():
            crew.desks[sender]["receipt"] = receipt


def run_writer(crew: Crew) -> None:
    os.nice(5)  # its work can wait for a gap; the senders' cannot
    generation, inbox = int(crew.control["writer"]), listen(crew.pipes.address("writer"), 2)
    keeper = Keeper(
        Store(crew.folder, writable=True), crew.settings.expire_days * 86400, crew.settings.quota_mb * 10**6
    )
    busy = False
    while True:
        if reader := keeper.stuck_reader():
            log.warning("Process %d holds the store open and makes it grow. The crawl waits until it lets go.", reader)
            while keeper.stuck_reader():
                time.sleep(0.5)
        try:
            if inbox.poll(0 if busy else 1000):
                _commit(crew, keeper, inbox, generation)
                busy = True
            else:
                busy = keeper.maintain(int(time.time()))
                publish(crew, keeper.store.meta())
        except lmdb.Error as error:
            raise disk_full(keeper.store, error) from None
        crew.ledger["bytes"] = keeper.size
