"""Serves a simulated network over loopback UDP, from a process of its own."""

import contextlib
import errno
import multiprocessing
import select
import socket
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self

import numpy as np

from engine.net.addresses import Endpoint
from engine.net.udp import IP_PKTINFO, make_batch, open_socket, receive, send
from engine.procs.children import fork
from engine.sim.library import invent
from engine.sim.network import Network, Score, accept, emit
from engine.sim.population import PORTS
from engine.sim.scenario import Scenario
from engine.wire.packets import make_packets
from storage.compiled import Array
from storage.errors import Failure
from storage.rows import V4

FIRST_PORTS = range(21880, 22880, PORTS)  # the first free ones, so a later run meets the same addresses
BATCH = 256
IPV6_FREEBIND = 78
CURVE_SECONDS, CURVE_POINTS = 0.02, 200_000
Curve = list[tuple[float, int, int]]  # time.monotonic(), queries, honest nodes that have answered


def _bind(family: int, port: int) -> socket.socket:
    sock = open_socket(family, 128 << 20)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")  # every address, but only of loopback
    if family == V4:
        sock.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)
    else:
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        sock.setsockopt(socket.IPPROTO_IPV6, IPV6_FREEBIND, 1)
    sock.bind(("", port))
    return sock


def _bind_ports(family: int) -> list[socket.socket]:
    for first in FIRST_PORTS:
        try:
            return [_bind(family, first + offset) for offset in range(PORTS)]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise Failure(f"cannot start the simulated network: {error.strerror}.") from None
    raise Failure("cannot start the simulated network: all of its ports are taken.")


def _serve(
    scenario: Scenario, sockets: list[socket.socket], pipe: Connection, hashes: list[bytes], peer_ports: list[int]
) -> None:
    network = Network(scenario, sockets[0].getsockname()[1], hashes, peer_ports)
    world, trouble, curve = network.world, np.zeros(1, np.int64), Curve()
    inbox, outbox = (make_batch(make_packets(BATCH, scenario.family), many_addresses=True) for _ in range(2))
    commands: dict[str, Callable[..., Any]] = {
        "router": lambda: network.router,
        "score": network.score,
        "truth": network.truth,
        "curve": lambda: curve,
        "epoch": network.move_to,
        "forget": curve.clear,
        "link": network.link.__setitem__,
    }
    started, orders = time.monotonic(), select.poll()
    orders.register(pipe, select.POLLIN)
    while True:
        now, busy = int(1000 * (time.monotonic() - started)), False
        for port, sock in enumerate(sockets):
            count = receive(sock.fileno(), inbox)
            accept(world, inbox.packets, count, port, now)
            busy = busy or count == BATCH
            count = BATCH
            while count == BATCH:
                count = emit(world, outbox.packets, port, now)
                send(sock.fileno(), outbox, count, trouble)
        point = time.monotonic(), int(world.score[Score.QUERIES]), int(world.score[Score.ANSWERED])
        news = point[1:] != curve[-1][1:] and point[0] > curve[-1][0] + CURVE_SECONDS if curve else point[1]
        if news and len(curve) < CURVE_POINTS:
            curve.append(point)
        if orders.poll(0 if busy else 2):
            name, *arguments = pipe.recv()
            pipe.send(commands[name](*arguments))


class Simulation:
    def __init__(self, scenario: Scenario) -> None:
        self.infos = invent(scenario.torrents, scenario.seed)
        self._stack, peer_ports = contextlib.ExitStack(), []
        if self.infos:
            from engine.sim.peers import Peers

            peer_ports = self._stack.enter_context(Peers(self.infos)).ports
        sockets = _bind_ports(scenario.family)
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = fork("network", lambda: _serve(scenario, sockets, theirs, list(self.infos), peer_ports))
        theirs.close()
        for sock in sockets:
            sock.close()
        self.router: Endpoint = self._call("router")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self._stack.close()

    def score(self) -> dict[str, int]:
        return dict(self._call("score"))

    def truth(self) -> dict[str, Array]:
        return dict(self._call("truth"))

    def curve(self) -> Curve:
        return list(self._call("curve"))

    def move_to(self, epoch: int) -> None:
        self._call("epoch", epoch)
        self._call("forget")

    def set_link(self, field: str, value: float) -> None:
        self._call("link", field, value)

    def _call(self, *command: object) -> Any:
        self._pipe.send(command)
        return self._pipe.recv()
