"""The driver's side of Ray: an agent on every host, and a task for every zone."""

import contextlib
import hashlib
import logging
import os
import pickle
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from engine.cluster.messages import Job, News, Orders, Setup
from engine.cluster.remote import Agent, release, sit_out, sweep_zone
from engine.net.addresses import split_host_port
from engine.settings import Settings
from engine.watch.figures import NO_COUNTS, Counters
from storage.errors import Failure, UsageError
from storage.snapshots import Part

# Every node has one of each resource that is named so. Ray Serve limits its replicas by it.
ONE_A_NODE = ray._raylet.IMPLICIT_RESOURCE_PREFIX  # type: ignore[attr-defined]
POLL_SECONDS, LOOK_SECONDS = 0.1, 1.0
PAUSES = (10, 300)  # seconds that a failed host sits out: the first time, and at the most
log = logging.getLogger("dhtsweep")


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    try:
        if address != "auto":  # Ray would try a wrong address for minutes
            socket.create_connection(split_host_port(address), 5).close()
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except ValueError:
        raise UsageError(f"--cluster cannot be {address!r}. Allowed: the HOST:PORT of Ray's head, or auto.") from None
    except (OSError, RuntimeError, RayError) as error:
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        raise Failure(f"cannot join Ray at {address}: {cause}. Run `ray start` here first.") from None
    try:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):  # Ray prints its events there
            yield
    finally:
        ray.shutdown()


@dataclass
class Host:
    name: str
    node: str
    founding: bool  # it was there at the start, and has not been heard yet
    agent: Any = None  # None while it sits out
    call: Any = None
    due: float = 0.0
    pause: float = PAUSES[0]
    orders: Orders = field(default_factory=Orders)
    news: News | None = None


class Fleet:
    def __init__(self, settings: Settings, node_id: bytes) -> None:
        self.settings, self.node_id = settings, node_id
        self.hosts: dict[str, Host] = {}  # by Ray's node ID
        self.trouble = ""  # of the last host that failed
        self._past = NO_COUNTS  # of the engines that have ended
        self._release, self._looked = release(), 0.0
        self._tasks: list[Any] = []
        # One zone at a time on a host. A CPU is asked for only so that nodes with --num-cpus=0 stay out.
        self._slot = {"resources": {f"{ONE_A_NODE}zone-{os.urandom(8).hex()}": 1}, "num_cpus": 0.01}
        self._agent, self._sweep = ray.remote(Agent), ray.remote(sweep_zone)
        self._sit_out = ray.remote(sit_out)
        self._look(founding=True)
        if not self.hosts:
            raise Failure("every node of the cluster has --num-cpus=0, so none may sweep.")

    @property
    def working(self) -> list[Host]:
        return [host for host in self.hosts.values() if host.agent]

    @property
    def heard(self) -> list[Host]:
        return [host for host in self.hosts.values() if host.news]

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    def counters(self) -> Counters:
        return _total(self._past, *(host.news.counters for host in self.hosts.values() if host.news))

    def submit(self, job: Job, hosts: list[Host] | None = None) -> None:
        """To whichever host is free, until one has done it; or once to each of `hosts`."""
        stored = [ray.put(pickle.dumps(job))]
        anywhere = [{"max_retries": -1, "retry_exceptions": True}]
        for place in anywhere if hosts is None else [_on(host) | {"max_retries": 0} for host in hosts]:
            self._tasks.append(self._sweep.options(**self._slot, **place).remote(stored))

    def finished(self) -> Iterator[Part]:
        done, self._tasks = ray.wait(self._tasks, num_returns=len(self._tasks), timeout=0)
        for task in done:
            with contextlib.suppress(RayError):  # only a task that is tied to its host can fail
                yield pickle.loads(ray.get(task))

    def exclude(self, ranges: tuple[str, ...]) -> None:
        self.settings = msgspec.structs.replace(self.settings, exclude=ranges)
        for host in self.working:
            host.orders.exclude = ranges

    def exchange(self, seconds: float) -> Iterator[tuple[Host, News]]:
        """Send the orders that are due, and wait for news."""
        now = time.monotonic()
        if now > self._looked + LOOK_SECONDS:
            self._look()
        for host in self.working:
            if host.call is None and (now >= host.due or host.orders.urgent):
                host.call, host.orders = host.agent.exchange.remote(pickle.dumps(host.orders)), Orders()
                host.due = now + POLL_SECONDS
        calls = {host.call: host for host in self.working if host.call}
        if not calls:
            time.sleep(seconds)
        elif ray.wait(list(calls), timeout=seconds)[0]:
            for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                if news := self._receive(calls[call]):
                    yield calls[call], news

    def _receive(self, host: Host) -> News | None:
        try:
            news: News = pickle.loads(ray.get(host.call))
        except RayError as error:
            self._fail(host, error)
            return None
        host.orders.begin, host.pause = not host.news, PAUSES[0] if news.rows else host.pause
        host.news, host.call, host.founding = news, None, False
        for level, text in news.log:
            log.log(level, "%s: %s", host.name, text)
        return news

    def _look(self, founding: bool = False) -> None:
        self._looked = time.monotonic()
        listed = ray.nodes()  # type: ignore[no-untyped-call]
        nodes = {n["NodeID"]: n["NodeName"] for n in listed if n["Alive"] and n["Resources"].get("CPU")}
        for node in self.hosts.keys() - nodes.keys():
            log.warning("Host %s has left the cluster.", self.hosts[node].name)
            self._dismiss(self.hosts.pop(node))
        for node, name in nodes.items():
            if node not in self.hosts:
                taken = any(host.name == name for host in self.hosts.values())
                self.hosts[node] = Host(f"{name}-{node[:6]}" if taken else name, node, founding)
            if not self.hosts[node].agent and self._looked >= self.hosts[node].due:
                self._enlist(self.hosts[node])

    def _enlist(self, host: Host) -> None:
        node_id = hashlib.sha256(self.node_id + host.name.encode()).digest()[:20]
        setup = pickle.dumps(Setup(self.settings, node_id, host.name))
        alone = {f"{ONE_A_NODE}dhtsweep": 1}  # a second crawl would double the host's rate, so it waits
        agent = self._agent.options(name=host.node, num_cpus=0, resources=alone, max_concurrency=4, **_on(host))
        host.agent, host.orders = agent.remote(self._release, setup), Orders()

    def _fail(self, host: Host, error: RayError) -> None:
        cause = _cause(error)
        if cause and host.founding:
            raise Failure(f"host {host.name}: {cause}")
        cause = cause or "Ray has lost its worker."
        log.warning("Host %s sits out for %d s: %s", host.name, host.pause, cause)
        self._dismiss(host)
        self._sit_out.options(**self._slot, **_on(host), max_retries=0).remote(host.pause)
        self.trouble = f"{host.name}: {cause}"
        host.due, host.pause = time.monotonic() + host.pause, min(2 * host.pause, PAUSES[1])

    def _dismiss(self, host: Host) -> None:
        if host.agent:
            ray.kill(host.agent)
        self._past = _total(self._past, host.news.counters) if host.news else self._past
        host.agent = host.call = host.news = None


def _total(*counters: Counters) -> Counters:
    return Counters(*(np.sum(each, axis=0) for each in zip(*counters, strict=True)))


def _on(host: Host) -> dict[str, Any]:
    return {"scheduling_strategy": ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(host.node, soft=False)}


def _cause(error: RayError) -> str:
    if isinstance(error, RayTaskError) and isinstance(error.cause, Failure):
        return str(error.cause)
    if "ModuleNotFoundError" in str(error):
        return "dhtsweep is not installed where Ray runs. Install the same version as the driver's."
    return ""
