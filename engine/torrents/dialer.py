"""TCP connections to peers, thousands at a time. A dead peer costs one socket, once."""

import errno
import resource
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
READ_SIZE = 1 << 17
_RESET = struct.pack("ii", 1, 0)  # closing leaves no TIME_WAIT, which would use up ports
OnEnd = Callable[["Connection", bytes | Setback], None]  # with verified metadata, or the reason for none


class Dialer:
    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.open: set[Connection] = set()
        self.held = 0
        self._shunned: OrderedDict[bytes, float] = OrderedDict()
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.limit = min(MAX_CONNECTIONS, max(most - 200, most // 2))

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
        self.exchange, self.loop = Exchange(infohash), dialer.traffic.loop
        self.connected, self.piece_at = False, -PIECE_SECONDS
        self._dialed_at, self._held, self._sock = dialer.traffic.clock(), 0, None
        dialer.open.add(self)
        dialer.traffic.counts[Funnel.DIALS] += 1
        try:
            self._sock = socket.socket(DOMAINS[family_of(address)], socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
            dialing = self._sock.connect_ex(socket_address(address)) in (0, errno.EINPROGRESS)
        except OSError:
            dialing = False
        self._timer = self.loop.call_later(CONNECT_SECONDS if dialing else 0, self._check_time)
        if dialing and self._sock:
            self.loop.add_writer(self._sock.fileno(), self._greet, self._sock)

    def close(self) -> None:
        self._timer.cancel()
        self.dialer.open.discard(self)
        self.dialer.held -= self._held
        if self._sock:
            (self.loop.remove_reader if self.connected else self.loop.remove_writer)(self._sock.fileno())
            self._sock.close()
        self._sock, self._held = None, 0

    def _end(self, result: bytes | Setback) -> None:
        self.close()
        if result is Setback.UNREACHABLE:
            self.dialer.shun(self.address)
        self.on_end(self, result)

    def _greet(self, sock: socket.socket) -> None:
        try:
            sock.send(handshake(self.exchange.infohash))
        except OSError:
            return self._end(Setback.UNREACHABLE)
        self.loop.remove_writer(sock.fileno())
        self.loop.add_reader(sock.fileno(), self._read, sock)
        self.connected = True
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
                return self._end(error.setback if isinstance(error, Broken) else Setback.REFUSED)
        if self.exchange.info:
            return self._end(self.exchange.info)
        if (held := PIECE * len(self.exchange.pieces)) > self._held:
            self.dialer.held += held - self._held
            self._held, self.piece_at = held, self.dialer.traffic.clock()
            if self.dialer.held > MAX_HELD:
                max(self.dialer.open, key=lambda other: other._held)._end(Setback.STALLED)
        return None

    def _check_time(self) -> None:
        by_piece = max(self._dialed_at, self.piece_at) + PIECE_SECONDS
        left = min(by_piece, self._dialed_at + 3 * PIECE_SECONDS + self._held / SLOWEST) - self.dialer.traffic.clock()
        if self.connected and left > 0:
            self._timer = self.loop.call_later(left + 0.01, self._check_time)
        else:
            self._end(Setback.STALLED if self.connected else Setback.UNREACHABLE)
