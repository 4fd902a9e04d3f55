"""The engine of one host: the ordinary crawl, zone after zone, with the driver in place of a store."""

import contextlib
import logging
import logging.handlers
import math
import os
import pickle
import queue
import sys
import threading
from multiprocessing.connection import Connection

import msgspec
import numpy as np

from engine.cluster.messages import GUIDES, Job, News, Orders, Setup
from engine.cluster.sender import ZoneSender, leave_seeds
from engine.crawl import open_sockets
from engine.net.addresses import system_resolver
from engine.net.host import own_addresses
from engine.net.reach import Reach, plan_reach
from engine.procs.crew import Crew
from engine.procs.pipes import Head, Socket, listen, unpack
from engine.procs.supervisor import Supervisor
from engine.sweep.seeds import Seeds
from engine.watch.figures import Observer
from storage.compiled import Array
from storage.errors import Failure
from storage.rows import FAMILIES, FAMILY_NAMES, FORGER, RESPONSIVE, ROUTER, ROW, joined, selected
from storage.snapshots import Part

LEASE_SECONDS = 60.0  # without word from the driver; the senders have stopped long before, for want of receipts
NEWS_ROWS = 1 << 18
log = logging.getLogger("dhtsweep")
_records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()


class ZoneSupervisor(Supervisor):
    """Each zone is a crawl with --once. The sockets, the rate and what is known of the link stay."""

    sender_class = ZoneSender

    def __init__(self, crew: Crew, reach: Reach, name: str) -> None:
        super().__init__(crew, reach, 0, True, math.inf, lambda: self._exclude)
        self.name, self._exclude = name, crew.settings.exclude
        self._part: Part | None = None
        self._snapshot, self._guides = 0, [np.zeros(0, row) for row in ROW]
        self._observer = Observer(self)

    def work(self, post: Connection, jobs: Connection) -> None:
        self.start_workers()
        threading.Thread(target=self._serve_driver, args=(post,), daemon=True).start()
        self._on_tick = self._refresh
        while True:
            self._tick()
            if not self._stopping() and jobs.poll():
                jobs.send_bytes(pickle.dumps(self._do(pickle.loads(jobs.recv_bytes()))))

    def _refresh(self) -> None:
        if self.crew.now() - self.started >= self._observer.latest.seconds + 1:
            self._observer.take()

    def _do(self, job: Job) -> Part:
        crew = self.crew
        if job.snapshot != self._snapshot:
            self._snapshot, self._guides = job.snapshot, [guides[:0] for guides in self._guides]
            threading.Thread(target=self.reach.resolve_again, daemon=True).start()
        for family, seeds, guides in zip(FAMILIES, job.seeds, self._guides, strict=True):
            ranks = np.concatenate([np.zeros(len(guides), np.uint8), seeds.ranks])
            leave_seeds(crew, family, Seeds(joined([guides, seeds.rows], family), ranks))
            crew.ledger["stored"][family] = len(ranks)  # with enough of them, the routers are left alone
        crew.settings = msgspec.structs.replace(crew.settings, zone=job.zone, start="ranked")
        self.control["seeds_first"] = job.seeds_first
        self._open_sweep()
        self._part = Part(job.zone, self.name)
        self.run(self._refresh)
        part, self._part = self._progress(self._part), None
        part.complete = self._chronicle.snapshot.complete
        for course in self.conductor.courses if part.complete else ():
            part.estimates[FAMILY_NAMES[course.family]] = course.estimate(complete=True, scaled=False)
        return part

    def _progress(self, part: Part) -> Part:
        now = self._chronicle.snapshot
        counts = {name: getattr(now, name) for name in ("mentioned", "responsive", "queries", "loss")}
        return msgspec.structs.replace(part, seconds=round(self.crew.now() - self._opened, 1), **counts)

    def _serve_driver(self, post: Connection) -> None:
        try:
            inbox = listen(self.crew.pipes.address("writer"), 8)
            with contextlib.suppress(EOFError, OSError):
                while post.poll(LEASE_SECONDS):
                    self._obey(pickle.loads(post.recv_bytes()))
                    post.send_bytes(pickle.dumps(self._news(inbox)))
            self.crew.pipes.remove()
        finally:
            os._exit(0)

    def _obey(self, orders: Orders) -> None:
        for sender, receipt in orders.receipts.items():
            self.crew.desks[sender]["receipt"] = receipt
        if orders.exclude is not None:
            self._exclude = orders.exclude
            self._on_hangup()
        if orders.stop:
            self._on_stop()

    def _news(self, inbox: Socket) -> News:
        self.crew.ledger["concluded"] = self.control["sweep"]  # the driver keeps the snapshot
        rows: list[tuple[Head, Array]] = []
        while sum(len(chunk) for _, chunk in rows) < NEWS_ROWS and (message := unpack(inbox)):
            head, chunk = message[0], message[1].view(ROW[message[0].family])
            rows.append((head, chunk))
            alive = np.flatnonzero(chunk["flags"] & (RESPONSIVE | ROUTER | FORGER) == RESPONSIVE)[:GUIDES]
            self._guides[head.family] = joined([selected(chunk, alive), self._guides[head.family]], head.family)[
                :GUIDES
            ]
        lines = [(record.levelno, record.getMessage()) for record in (_records.get() for _ in range(_records.qsize()))]
        part = self._part and self._progress(self._part)
        return News(rows, self.crew.board.totals(), self._observer.latest, part, self._stopping(), lines)


def main(folder: str, post: Connection, jobs: Connection) -> None:
    log.handlers, log.propagate = [logging.handlers.QueueHandler(_records)], False
    log.setLevel(logging.INFO)
    setup: Setup = pickle.loads(post.recv_bytes())
    settings = msgspec.structs.replace(setup.settings, data=folder)
    reach = plan_reach(settings, system_resolver, own_addresses())
    crew = Crew(settings, setup.node_id, open_sockets(contextlib.ExitStack(), settings, reach))
    ZoneSupervisor(crew, reach, setup.name).work(post, jobs)


if __name__ == "__main__":
    try:
        main(sys.argv[1], Connection(int(sys.argv[2])), Connection(int(sys.argv[3])))
    except Failure as failure:
        print(failure, flush=True)
    except Exception as error:
        logging.exception("Internal error: %r", error)
    os._exit(1)  # a plain exit would wait for the workers, which end only after us
