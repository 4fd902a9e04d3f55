"""TCP connections to peers, thousands at a time. A dead peer costs one socket, once."""

import contextlib
import errno
import resource
import select
import socket
import struct
from collections import OrderedDict
from collections.abc import Callable

from engine.net.udp import DOMAINS
from engine.torrents.exchange import PIECE, Broken, Exchange, handshake
from engine.torrents.messages import Funnel
from engine.torrents.traffic import Traffic, family_of, socket_address
from storage.torrents.record import Setback

MAX_CONNECTIONS = 12_000
MAX_HELD = 512 << 20  # bytes of unverified metadata; past it, the peer that has sent the most is dropped
MAX_SHUNNED, SHUNNED_SECONDS = 200_000, 600.0
CONNECT_SECONDS = 3.5  # the kernel has then sent its SYN three times
PIECE_SECONDS = 8.0  # until the first piece, and for each of the next
SLOWEST = 32_000  # bytes a second, over a whole transfer
READ_SIZE, READY_AT_ONCE, CHECK_SECONDS = 1 << 17, 256, 0.1
_STREAM = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
_RESET = struct.pack("ii", 1, 0)  # closing leaves no TIME_WAIT, which would use up ports
OnEnd = Callable[["Connection", bytes | Setback], None]  # with verified metadata, or the reason for none


class Dialer:
    """One poller and one timer serve all its connections: the event loop's own cost a tenth of a fetch."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.open: set[Connection] = set()
        self.held = 0
        self._shunned: OrderedDict[bytes, float] = OrderedDict()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.limit = min(MAX_CONNECTIONS, max(most - 200, most // 2))
        self.poller, self.by_number, self._checking = select.epoll(), dict[int, Connection](), False
        traffic.loop.add_reader(self.poller.fileno(), self._serve)

    def add(self, connection: "Connection") -> None:
        self.open.add(connection)
        self.traffic.counts[Funnel.DIALS] += 1
        self._check_later()

    def _serve(self) -> None:
        for number, _ in self.poller.poll(0, READY_AT_ONCE):
            if connection := self.by_number.get(number):  # or an earlier one has just won its race
                connection.serve()

    def _check_later(self) -> None:
        if self.open and not self._checking:
            self._checking = True
            self.traffic.loop.call_later(CHECK_SECONDS, self._check_times)

    def _check_times(self) -> None:
        self._serve()  # after a busy moment, an answer may be waiting
        self._checking, now = False, self.traffic.clock()
        for connection in [each for each in self.open if each.deadline < now]:
            connection.end(Setback.STALLED if connection.connected else Setback.UNREACHABLE)
        self._check_later()

    def shuns(self, address: bytes) -> bool:
        return self._shunned.get(address, 0) > self.traffic.clock()

    def shun(self, address: bytes) -> None:
        self._shunned[address] = self.traffic.clock() + SHUNNED_SECONDS
        if len(self._shunned) > MAX_SHUNNED:
            self._shunned.popitem(last=False)


class Connection:
    """The address must just have been admitted. `on_end` is called once, and never from the constructor."""

    def __init__(self, dialer: Dialer, address: bytes, infohash: bytes, on_end: OnEnd) -> None:
        self.dialer, self.address, self.on_end = dialer, address, on_end
        self.exchange, self.connected, self.piece_at = Exchange(infohash), False, -PIECE_SECONDS
        self._dialed_at, self._held, self._sock = dialer.traffic.clock(), 0, None
        self.deadline = 0.0
        dialer.add(self)
        with contextlib.suppress(OSError):
            self._sock = socket.socket(DOMAINS[family_of(address)], _STREAM)
            dialer.by_number[self._sock.fileno()] = self
            self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            if self._sock.connect_ex(socket_address(address)) in (0, errno.EINPROGRESS):
                dialer.poller.register(self._sock, select.EPOLLOUT)
                self.deadline = self._dialed_at + CONNECT_SECONDS

    def close(self) -> None:
        self.dialer.open.discard(self)
        self.dialer.held -= self._held
        if self._sock:
            del self.dialer.by_number[self._sock.fileno()]
            self._sock.close()  # which also takes it out of the poller
        self._sock, self._held = None, 0

    def end(self, result: bytes | Setback) -> None:
        self.close()
        if result is Setback.UNREACHABLE:
            self.dialer.shun(self.address)
        self.on_end(self, result)

    def serve(self) -> None:
        assert self._sock
        (self._read if self.connected else self._greet)(self._sock)

    def _greet(self, sock: socket.socket) -> None:
        try:
            sock.send(handshake(self.exchange.infohash))
        except OSError:
            return self.end(Setback.UNREACHABLE)
        self.dialer.poller.modify(sock, select.EPOLLIN)
        self.connected, self.deadline = True, self._dialed_at + PIECE_SECONDS
        return None

    def _read(self, sock: socket.socket) -> None:
        try:
            if not (data := sock.recv(READ_SIZE)):
                raise Broken(Setback.REFUSED)
            # Our requests are tiny, so a full buffer means that the peer reads nothing.
            if (reply := self.exchange.feed(data)) and sock.send(reply) < len(reply):
                raise Broken(Setback.STALLED)
        except BlockingIOError:
            return None
        except (Broken, OSError) as error:
            if not self.exchange.info:
                return self.end(error.setback if isinstance(error, Broken) else Setback.REFUSED)
        if self.exchange.info:
            return self.end(self.exchange.info)
        if (held := PIECE * len(self.exchange.pieces)) > self._held:
            self.dialer.held += held - self._held
            self._held, self.piece_at = held, self.dialer.traffic.clock()
            self.deadline = PIECE_SECONDS + min(self.piece_at, self._dialed_at + 2 * PIECE_SECONDS + held / SLOWEST)
            if self.dialer.held > MAX_HELD:
                max(self.dialer.open, key=lambda other: other._held).end(Setback.STALLED)
        return None
