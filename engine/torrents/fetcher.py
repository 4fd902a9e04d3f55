"""A fetcher: runs as many attempts as the rate and the processor allow."""

import asyncio
import gc
import socket
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvloop

from engine.torrents.attempt import Attempt, Means
from engine.torrents.dialer import Dialer
from engine.torrents.messages import Job, Outcome
from engine.torrents.rpc import Rpc
from engine.torrents.traffic import Traffic

MAX_ATTEMPTS = 8000  # running, or ended and not yet taken
STARTS_A_ROUND = 32  # of the event loop, so that a busy one starts fewer
BACKLOG = (16, 2000)  # jobs in hand
QUEUE_SECONDS = 0.25  # of the rate, that may be waiting for its turn when another attempt starts
RECEIVE_BUFFER = 16 << 20


class Fetcher:
    """`sockets` are bound UDP sockets, one for each family. Make it inside the event loop."""

    def __init__(
        self,
        traffic: Traffic,
        sockets: list[socket.socket],
        node_id: bytes,
        keep_info: bool,
        patience: float,
        routers: Iterable[bytes] = (),
    ) -> None:
        rpcs, parser = [Rpc(traffic, sock, node_id) for sock in sockets], ThreadPoolExecutor(1)
        self.means = Means(traffic, rpcs, Dialer(traffic), parser, self._ended, list(routers), keep_info, patience)
        self.traffic, self.running = traffic, 0
        self._jobs: deque[Job] = deque()
        self._outcomes: list[Outcome] = []
        self._wanted, self._starting = BACKLOG[0], False

    @property
    def idle(self) -> bool:
        return not (self.running or self._jobs or self._outcomes)

    @property
    def room(self) -> int:
        """Jobs in hand are kept few, or a popular hash would wait behind them."""
        self._wanted = max(BACKLOG[0], self._wanted * 9 // 10) if self._jobs else self._wanted
        return max(0, self._wanted - len(self._jobs))

    def add(self, jobs: list[Job]) -> None:
        if not self._jobs and len(jobs) >= self._wanted:
            self._wanted = min(2 * self._wanted, BACKLOG[1])
        self._jobs.extend(jobs)
        if not self._starting:
            self._start()

    def take_outcomes(self) -> list[Outcome]:
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def _start(self) -> None:
        traffic, dialer = self.traffic, self.means.dialer
        turns = min(QUEUE_SECONDS * traffic.rate + 1, 4 * STARTS_A_ROUND) - traffic.waiting
        free = min(MAX_ATTEMPTS - self.running - len(self._outcomes), dialer.limit * 3 // 4 - len(dialer.open))
        count = max(0, int(min(len(self._jobs), STARTS_A_ROUND, turns, free)))
        for _ in range(count):
            Attempt(self.means, self._jobs.popleft())
        self.running += count
        self._starting = bool(self._jobs)
        if self._starting:
            traffic.loop.call_later(0.001 if count == STARTS_A_ROUND else 0.02, self._start)

    def _ended(self, outcome: Outcome) -> None:
        self.running -= 1
        self._outcomes.append(outcome)


def run_loop(main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """An exception in a callback is a fault of ours: it ends the loop, and is raised here."""

    async def guarded() -> None:
        loop = asyncio.get_running_loop()
        fault: asyncio.Future[None] = loop.create_future()

        def on_fault(_: object, context: dict[str, Any]) -> None:
            if not fault.done():
                fault.set_exception(context.get("exception") or RuntimeError(context["message"]))

        loop.set_exception_handler(on_fault)
        done, _ = await asyncio.wait([fault, loop.create_task(main())], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    gc.freeze()  # or every full collection would walk the compiler's objects
    gc.set_threshold(20_000)
    uvloop.run(guarded())
