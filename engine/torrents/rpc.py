"""KRPC over one UDP socket in an event loop: sends queries, and matches replies to them."""

import os
import socket
from collections import deque
from collections.abc import Callable
from typing import Any, TypeGuard

from engine.torrents.messages import Funnel
from engine.torrents.traffic import Traffic, compact, socket_address
from storage import bencoding

TIMEOUT, CHECK_SECONDS = 2.0, 0.1  # 99.75% of live replies come within a second
MAX_DATAGRAM = 2048
READ_BATCH = 512
Body = dict[bytes, Any]
OnReply = Callable[[bytes, Body | None], None]  # the address asked; None for silence or an error


class Rpc:
    """With `on_query`, the socket is a full node. Without, it says that it is read-only (BEP 43)."""

    def __init__(
        self,
        traffic: Traffic,
        sock: socket.socket,
        node_id: bytes,
        on_query: Callable[[Body, bytes], None] | None = None,
    ) -> None:
        self.traffic, self.sock, self.node_id, self.on_query = traffic, sock, node_id, on_query
        self.family = int(sock.family == socket.AF_INET6)
        self._pending: dict[bytes, tuple[bytes, OnReply]] = {}
        self._deadlines: deque[tuple[float, bytes]] = deque()
        sock.setblocking(False)
        traffic.loop.add_reader(sock.fileno(), self._read)

    def form(self, method: str, arguments: dict[str, object]) -> bytes:
        """A query up to its transaction id, which is all that differs between the nodes that are asked."""
        whole = {"a": {"id": self.node_id, **arguments}, "q": method} | ({} if self.on_query else {"ro": 1})
        return bencoding.encode(whole)[:-1]

    def ask(self, address: bytes, form: bytes, on_reply: OnReply) -> None:
        """The address must just have been admitted."""
        while (tid := os.urandom(4)) in self._pending:
            pass
        self._pending[tid] = address, on_reply
        if not self._deadlines:
            self.traffic.loop.call_later(TIMEOUT, self._expire)
        self._deadlines.append((self.traffic.clock() + TIMEOUT, tid))
        self.traffic.counts[Funnel.LOOKUP_QUERIES] += 1
        self.send(address, b"%b1:t4:%b1:y1:qe" % (form, tid))

    def send(self, address: bytes, datagram: bytes) -> None:
        try:  # noqa: SIM105
            self.sock.sendto(datagram, socket_address(address))
        except OSError:  # as if it were lost on the way
            pass

    def _read(self) -> None:
        for _ in range(READ_BATCH):
            try:
                datagram, source = self.sock.recvfrom(MAX_DATAGRAM)
                message = bencoding.decode(datagram)
            except BlockingIOError:
                return
            except bencoding.DecodeError:
                continue
            if isinstance(message, dict) and isinstance(message.get(b"t"), bytes):
                self._take(message, compact(*source[:2]))

    def _take(self, message: Body, source: bytes) -> None:
        if (kind := message.get(b"y")) == b"q":
            if self.on_query:
                self.on_query(message, source)
        elif (asked := self._pending.get(message[b"t"])) and asked[0][:-2] == source[:-2]:  # a NAT may change the port
            del self._pending[message[b"t"]]
            body = message.get(b"r")
            asked[1](asked[0], body if kind == b"r" and isinstance(body, dict) and is_id(body.get(b"id")) else None)

    def _expire(self) -> None:
        self._read()  # after a busy moment, a reply may be waiting
        now, overdue = self.traffic.clock(), []
        while self._deadlines and self._deadlines[0][0] <= now:
            deadline, tid = self._deadlines.popleft()
            overdue.append(self._pending.pop(tid, None))
            self.traffic.backoff.judge(deadline, answered=not overdue[-1])
        if self._deadlines:
            self.traffic.loop.call_later(max(CHECK_SECONDS, self._deadlines[0][0] - now), self._expire)
        for address, on_reply in filter(None, overdue):
            on_reply(address, None)


def is_id(value: object) -> TypeGuard[bytes]:
    return isinstance(value, bytes) and len(value) == 20
