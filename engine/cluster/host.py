"""The engine of one host: the ordinary crawl, zone after zone, with the driver in place of the stores."""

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
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from engine.cluster.messages import GUIDES, Job, News, Orders, Setup
from engine.cluster.sender import ZoneSender, leave_seeds
from engine.crawl import announce, open_sockets
from engine.net.addresses import system_resolver
from engine.net.allowance import make_allowance
from engine.net.host import own_addresses
from engine.net.reach import Reach, plan_reach
from engine.procs.crew import Crew
from engine.procs.pipes import Head, Socket, listen, unpack
from engine.procs.supervisor import Supervisor
from engine.sweep.seeds import Seeds
from engine.torrents.directory import enter_rows
from engine.watch.figures import Observer
from storage.compiled import Array
from storage.errors import Failure
from storage.rows import FAMILY_NAMES, ROW, joined
from storage.snapshots import Part

if TYPE_CHECKING:
    from engine.cluster.relay import Relay

LEASE_SECONDS = 60.0  # without word from the driver; the senders have stopped long before, for want of receipts
NEWS_ROWS = 1 << 18
log = logging.getLogger("dhtsweep")
_records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()


class ZoneSupervisor(Supervisor):
    """Each zone is a crawl with --once. The sockets, the rate and what is known of the link stay.

    A second thread answers the driver, and stands in for the writer.
    """

    def __init__(self, crew: Crew, reach: Reach, name: str, relay: "Relay | None") -> None:
        super().__init__(crew, reach, 0, True, math.inf, lambda: self._exclude, relay)
        self.name, self.relay, self._exclude = name, relay, crew.settings.exclude
        self._allowance, self._observer = make_allowance(), Observer(self)
        self._part: Part | None = None
        self._snapshot, self._begun = 0, False
        self._guides = [(0, np.zeros(0, row)) for row in ROW]  # by family: a snapshot, and nodes that answered in it

    def work(self, post: Connection, jobs: Connection) -> None:
        self._start_workers()
        self._on_tick = self._refresh
        threading.Thread(target=self._serve_driver, args=(post,), daemon=True).start()
        while True:
            self._tick()
            if self._begun and not self._stopping() and jobs.poll():
                jobs.send_bytes(pickle.dumps(self._do(pickle.loads(jobs.recv_bytes()))))

    def _run_sender(self, index: int) -> None:
        ZoneSender(self.crew, index, self._allowance).run()

    def _refresh(self) -> None:
        if self._observer.due:
            self._observer.take()
            self._part = self._part and self._count()
            if self.relay:
                self.relay.file()

    def _do(self, job: Job) -> Part:
        crew, self._part = self.crew, Part(job.zone, self.name)
        if self._snapshot not in (0, job.snapshot):
            threading.Thread(target=self.reach.resolve_again, daemon=True).start()
        if self.relay:
            self.relay.file()
        for family, seeds in enumerate(job.seeds):
            guides = self._guides_of(job.snapshot, family)
            ranks = np.concatenate([np.zeros(len(guides), np.uint8), seeds.ranks])
            leave_seeds(crew, family, Seeds(joined([guides, seeds.rows], family), ranks))
            crew.ledger["stored"][family] = len(ranks)  # with enough of them, the routers are left alone
        crew.settings = msgspec.structs.replace(crew.settings, zone=job.zone)
        self._snapshot, self.control["seeds_first"] = job.snapshot, job.seeds_first
        self._open_sweep()
        self._observer.take()
        self._sweep_on()
        part = self._count()
        part.complete = self._chronicle.snapshot.complete
        for course in self.conductor.courses if part.complete else ():
            part.estimates[FAMILY_NAMES[course.family]] = course.estimate(complete=True, scaled=False)
        self._part = None
        return part

    def _guides_of(self, snapshot: int, family: int) -> Array:
        number, rows = self._guides[family]
        return rows if number == snapshot else rows[:0]

    def _count(self) -> Part:
        now = self._chronicle.snapshot
        counts = now.mentioned, now.responsive, now.queries
        return Part(now.zone, self.name, False, *counts, round(self.crew.now() - self._opened, 1), now.loss)

    def _serve_driver(self, post: Connection) -> None:
        try:
            inbox = listen(self.crew.pipes.address("writer"), 8)
            while post.poll(LEASE_SECONDS):
                self._obey(pickle.loads(post.recv_bytes()))
                post.send_bytes(pickle.dumps(self._news(inbox)))
            _leave(f"it heard nothing from the driver for {LEASE_SECONDS:.0f} s.")
        except Exception as error:  # mostly EOFError: the agent has ended with its driver
            _leave(repr(error))

    def _obey(self, orders: Orders) -> None:
        for snapshot, family, rows in orders.alive:
            self._guides[family] = snapshot, joined([rows, self._guides_of(snapshot, family)], family)[:GUIDES]
            if self.crew.commons:
                enter_rows(self.crew.commons.directories[family], rows)
        if self.relay:
            self.relay.obey(orders.torrents)
        for sender, receipt in orders.receipts.items():
            self.crew.desks[sender]["receipt"] = receipt
        if orders.exclude is not None:
            self._exclude = orders.exclude
            self._reload_exclusions()
        if orders.stop:
            self._on_stop()
        self._begun |= orders.begin

    def _news(self, inbox: Socket) -> News:
        concluded, part = int(self.control["concluded"]), self._part
        rows: list[tuple[Head, Array]] = []
        while sum(len(chunk) for _, chunk in rows) < NEWS_ROWS and (message := unpack(inbox)):
            rows.append((message[0], message[1].view(ROW[message[0].family])))
        torrents = self.relay.take() if self.relay else ([], [])
        if not self.relay or self.relay.drained:  # the next zone must know of this one's rests
            self.crew.ledger["concluded"] = concluded
        lines = [(record.levelno, record.getMessage()) for record in (_records.get() for _ in range(_records.qsize()))]
        stopped = self._stopping() and not part
        return News(rows, *torrents, self._observer.counters(), self._observer.latest, part, stopped, lines)


def _leave(cause: str) -> None:
    """The agent passes on the last line. A plain exit would wait for the workers, which end only after us."""
    print(cause, flush=True)
    os._exit(1)


def main(folder: str, post: Connection, jobs: Connection) -> None:
    log.handlers, log.propagate = [logging.handlers.QueueHandler(_records)], False
    log.setLevel(logging.INFO)
    setup: Setup = pickle.loads(post.recv_bytes())
    settings, stack = msgspec.structs.replace(setup.settings, data=folder), contextlib.ExitStack()
    reach = plan_reach(settings, system_resolver, own_addresses())
    crew, relay = Crew(settings, setup.node_id, open_sockets(stack, settings, reach)), None
    if settings.torrents:
        from engine.cluster.relay import Relay

        relay = Relay(crew, stack, reach.own_ips)
    announce(crew, relay.listener_ports if relay else [], "the driver's store")
    ZoneSupervisor(crew, reach, setup.name, relay).work(post, jobs)


if __name__ == "__main__":
    try:
        main(sys.argv[1], Connection(int(sys.argv[2])), Connection(int(sys.argv[3])))
    except Failure as failure:
        _leave(str(failure))
    except Exception as error:
        logging.exception("Internal error.")
        _leave(f"internal error: {error!r}")
