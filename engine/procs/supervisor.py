"""The supervisor: starts the workers, takes them through sweep after sweep, and stops them."""

import errno
import functools
import gc
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from engine.counters import Count
from engine.memory import keep_freed_memory
from engine.net.allowance import HOST_REST_MS
from engine.net.host import Vantage
from engine.net.reach import Reach
from engine.net.udp import kernel_drops
from engine.procs.children import STOP_SIGNALS, Children
from engine.procs.chronicle import Chronicle
from engine.procs.crew import MAX_ROUTERS, Crew
from engine.procs.receiver import run_receiver
from engine.procs.sender import Sender
from engine.procs.writer import run_writer
from engine.sweep.conductor import Conductor
from engine.sweep.course import Plan
from engine.sweep.shard import router_rows
from engine.torrents.commons import FINISHING, STOPPING
from storage.errors import Failure
from storage.snapshots import Snapshot, describe
from storage.zone import Zone

if TYPE_CHECKING:
    from engine.procs.wing import Wing

TICK = 0.05  # seconds
SEED_PATIENCE, ENOUGH_SEEDS = 2.0, 50  # with fewer answers by then, the routers are asked
SILENCE_SECONDS = 8.5  # with a slow resolver, still inside 15 s of the launch
OUTAGE_SECONDS = 120.0  # without a reply, before --once gives up
LONGEST_RETRY = 300.0  # between sweeps that nobody answers
LATE_REPLIES, DEGREES_UNTIL, LAST_COMMIT = 1.0, 2.5, 4.3  # seconds after being told to stop
LONG_BACKLOG = 500_000
CLOCK_JUMP = 60.0
log = logging.getLogger("dhtsweep")


class Supervisor:
    def __init__(
        self,
        crew: Crew,
        reach: Reach,
        snapshots: int,
        once: bool,
        duration: float,
        reread: Callable[[], tuple[str, ...]],
        wing: "Wing | None" = None,
    ) -> None:
        self.crew, self.reach, self.once, self.reread, self.wing = crew, reach, once, reread, wing
        self.control = crew.control
        self.children = Children()
        self._vantage = Vantage(crew.settings.rate, reach.loopback)
        self.ceiling = self._vantage.ceiling(crew.now(), [])
        self.conductor = Conductor(crew.board, reach.families, self.ceiling.rate)
        self.started = crew.now()
        self.sweeps_done = 0
        self.best: Snapshot | None = None  # of this run: a complete one if there is any, with the most answers
        self.best_counts = self.conductor.counts()
        self._snapshots = snapshots
        self._on_tick: Callable[[], None] = lambda: None
        self._stop_at = self.started + duration
        self._reload = self._broken = self._told_of_outage = False
        self._checked_at = 0.0
        self._clock_lead = time.time() - time.monotonic()

    def start(self) -> None:
        self._open_sweep()
        self._start_workers()
        self.children.start("writer", functools.partial(run_writer, self.crew))

    def _start_workers(self) -> None:
        crew = self.crew
        crew.gates = self.reach.gates
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_stop)
        signal.signal(signal.SIGHUP, self._on_hangup)
        keep_freed_memory()
        gc.freeze()  # or the children's collectors would copy every inherited page
        receivers = [functools.partial(run_receiver, crew, index) for index in range(crew.receivers)]
        threads = [receivers.pop()] if crew.settings.workers == 1 else []
        for index in range(crew.senders):
            self.children.start(f"sender-{index}", functools.partial(self._run_sender, index), *threads)
        for index, job in enumerate(receivers):
            self.children.start(f"receiver-{index}", job)
        for name, work in self.wing.jobs(self.once).items() if self.wing else ():
            self.children.start(name, work)

    def run(self, on_tick: Callable[[], None]) -> None:
        """Sweep until told to stop. Raises `Failure` if the crawl cannot go on."""
        self._on_tick = on_tick
        self._sweep_on()
        if self.wing:
            while not self._stopping() and not self.wing.reach(FINISHING):
                self._tick()
            # What there is no time to fold stays in the journal, for the next run.
            deadline = min(self._stop_at, self.crew.now()) + LAST_COMMIT
            while not self.wing.reach(STOPPING) and self.crew.now() < deadline:
                self._tick(TICK / 5)

    def _sweep_on(self) -> None:
        failures = 0
        while True:
            answered = self._sweep()
            self._close_sweep()
            if self._stopping() or (self.once and not self._broken and answered):
                return
            failures = 0 if answered or self._broken else failures + 1
            # The next sweep knows nothing of this one's queries, so every host gets its rest first.
            rest = min(HOST_REST_MS / 1000 * 2 ** min(failures, 10), LONGEST_RETRY)
            if failures:
                self._report_silence(f"Trying again in {rest:.0f} s.")
            threading.Thread(target=self.reach.resolve_again, daemon=True).start()
            scheduled = 0 if failures or self._broken else self._opened + self.crew.settings.interval
            resume = max(self.crew.now() + rest, scheduled)
            while self.crew.now() < resume:
                self._tick()
                if self._stopping():
                    return
            self._open_sweep()

    def _run_sender(self, index: int) -> None:
        Sender(self.crew, index).run()

    def _on_stop(self, *_: object) -> None:
        self._stop_at = min(self._stop_at, self.crew.now())
        self.control["sending"] = 0

    def _on_hangup(self, *_: object) -> None:
        self._reload = True

    def _stopping(self) -> bool:
        return self.crew.now() >= self._stop_at

    def _open_sweep(self) -> None:
        settings = self.crew.settings
        cold = settings.start == "cold" or self.crew.ledger["stored"][:, 1].sum() < ENOUGH_SEEDS
        self.conductor.start_sweep(Plan(Zone.of(settings.zone), settings.edges, cold))
        self._chronicle = Chronicle(self.crew, self.conductor, self._snapshots + 1)
        self._broken, self._opened = False, self.crew.now()
        self._errors_before = self.crew.board.totals()[:, Count.SEND_ERRORS].sum()
        self._share_rate()
        self.control["degrees_until"] = math.inf
        self.control["sending"], self.control["sweep"] = 1, self.conductor.sweep
        for course in self.conductor.courses:
            course.on_hold = True
        self._consider_routers()

    def _consider_routers(self) -> None:
        for course in self.conductor.courses:
            family, answers = course.family, course.counts()[Count.REPLIES]
            no_seeds = course.plan.cold or self.crew.ledger["stored"][family, 1] < ENOUGH_SEEDS
            if course.on_hold and answers >= ENOUGH_SEEDS:
                course.on_hold = False
            elif course.on_hold and (no_seeds or self.crew.now() > self._opened + SEED_PATIENCE):
                rows = router_rows([router for router in self.reach.routers if router.family == family][:MAX_ROUTERS])
                self.crew.routers[family, : len(rows)], self.control["routers"][family] = rows, len(rows)
                self.control["router_calls"][family] = self.conductor.sweep
                course.on_hold = False

    def _sweep(self) -> bool:
        """Run the open sweep to its end; False if nobody answered."""
        answered = False
        while not self.conductor.done and not self._broken and not self._stopping():
            # With a long backlog there is little to decide.
            backlog = self.crew.board.standings["backlog"].sum()
            self._tick(TICK * (5 if self.crew.leisurely and backlog else 2 if backlog > LONG_BACKLOG else 1))
            self._consider_routers()
            self.conductor.steer(self.crew.now())
            self._share_rate()
            self.control["probing"] = self.conductor.governor.in_doubt
            answered = answered or bool(self.conductor.counts()[:, Count.REPLIES].any())
            if not answered and self.crew.now() > self._opened + SILENCE_SECONDS:
                break
            self._watch_outage()
        self.control["sending"] = 0
        while self._stopping() and self.crew.now() < self._stop_at + LATE_REPLIES and self._in_flight():
            self._tick()
        return answered

    def _share_rate(self) -> None:
        rate = self.conductor.governor.rate
        if self.wing:
            if self._stopping():
                self.wing.reach(STOPPING)
            rate = self.wing.share(rate, bool(self.control["sending"] and self.crew.board.standings["busy"].any()))
        self.control["rate"] = rate

    def _in_flight(self) -> bool:
        return bool(self.crew.board.standings["in_flight"].any())

    def _close_sweep(self) -> None:
        sweep, snapshot = self.conductor.sweep, self._chronicle.snapshot
        self._chronicle.update()
        self.control["closing"] = sweep
        self._await_store(lambda: bool((self.crew.desks["closed"] == sweep).all()))
        counts = self.conductor.counts()
        if not counts[:, Count.REPLIES].any():
            return
        self._chronicle.conclude(self.conductor.done and not self._broken, intact=not self._broken)
        self._await_store(lambda: bool(self.crew.ledger["concluded"] == sweep))
        self._snapshots += 1
        self.sweeps_done += snapshot.complete
        if not self.best or (snapshot.complete, snapshot.responsive) >= (self.best.complete, self.best.responsive):
            self.best, self.best_counts = snapshot, counts
        if snapshot.complete and not self.once:
            log.info("Snapshot %d is done. %s", snapshot.number, describe(snapshot))

    def _await_store(self, ready: Callable[[], bool]) -> None:
        while not ready():
            self.control["degrees_until"], self.control["hurry"] = self._stop_at + DEGREES_UNTIL, self._stopping()
            if self.crew.now() > self._stop_at + LAST_COMMIT:
                unwritten = self.crew.desks["unwritten"].sum()
                raise Failure(f"the store did not take the last {unwritten:,} rows in time. Earlier data is intact.")
            self._tick(TICK / 5)

    def _report_silence(self, sequel: str) -> None:
        failed = self.crew.board.totals()[:, Count.SEND_ERRORS].sum() > self._errors_before
        message = f"no node answered: {self.reach.silence_cause(self._send_error() if failed else '')}."
        if self.once:
            raise Failure(message)
        log.warning("%s %s", message[0].upper() + message[1:], sequel)

    def _send_error(self) -> str:
        number = int(self.crew.desks["errno"].max())
        return f"{errno.errorcode[number]} ({os.strerror(number)})" if number else ""

    def _watch_outage(self) -> None:
        silent_for = self.crew.now() - self.conductor.governor.blackout_since
        if (silent_for > 0) != self._told_of_outage:
            self._told_of_outage = silent_for > 0
            cause = f"sending fails with {self._send_error()}" if self._send_error() else "the network may be down"
            self.crew.desks["errno"] = 0
            log.warning("%s", f"Replies have stopped: {cause}. Waiting." if silent_for > 0 else "Replies are back.")
        if self.once and silent_for > OUTAGE_SECONDS:
            self._close_sweep()
            raise Failure(f"no reply for {OUTAGE_SECONDS:.0f} s, so the sweep is cut short. What it found is stored.")

    def _tick(self, seconds: float = TICK) -> None:
        for name in self.children.watch(seconds):
            if name == "writer":
                self.control["writer"] += 1
            elif name.startswith("sender") and self.control["closing"] < self.conductor.sweep:
                # Its share of the sweep is gone, so the sweep starts again from the store.
                self._broken, self.control["closing"] = True, self.conductor.sweep
            self.children.restart(name)
        for family, group in self.crew.sockets.items():
            for sender, sock in enumerate(group):
                self.crew.board.socket_counts(family, sender)[Count.KERNEL] = kernel_drops(sock)
        if self._reload:
            self._reload = False
            threading.Thread(target=self._reload_exclusions, daemon=True).start()
        if self.crew.now() > self._checked_at + 1:
            self._checked_at = self.crew.now()
            self.ceiling = self._vantage.ceiling(self.crew.now(), self.crew.desks["seen_as"].ravel().tolist())
            self.conductor.governor.ceiling = self.ceiling.rate
            self._watch_clock()
            if self.control["sending"]:
                self._chronicle.update()
        if not self.control["sending"]:
            self._share_rate()
        self._on_tick()

    def _watch_clock(self) -> None:
        before, self._clock_lead = self._clock_lead, time.time() - time.monotonic()
        if abs(self._clock_lead - before) > CLOCK_JUMP:
            log.warning(
                "The clock jumped by %+.0f s. Pacing is unaffected; stored times follow it.", self._clock_lead - before
            )

    def _reload_exclusions(self) -> None:
        with _RELOADING:
            try:
                self.reach.read_exclusions(self.reread())
                self.crew.publish_gates(self.reach.gates)
                log.info("Read the exclusions again.")
            except (Failure, OSError) as failure:
                log.warning("The exclusions stay as they were: %s", failure)


_RELOADING = threading.Lock()
