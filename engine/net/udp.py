"""UDP sockets that move whole batches with sendmmsg and recvmmsg (64-bit Linux)."""

import contextlib
import errno
import socket
import struct
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types

from engine.net.shares import steer
from engine.wire.packets import Packets, read_address, read_port, write_address, write_port
from storage.compiled import Array, Bytes, Longs, kernel, wide
from storage.errors import Failure
from storage.machine import store16, store32, store64
from storage.rows import V4

DOMAINS = (socket.AF_INET, socket.AF_INET6)
RECEIVE_BUFFER = 64 << 20  # for all sockets of a family together
SO_RCVBUFFORCE, SO_MEMINFO = 33, 55
IP_PKTINFO, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE = 8, 10, 3
_AF_INET, _AF_INET6, _IPV6, _IPV6_PKTINFO = map(int, (*DOMAINS, socket.IPPROTO_IPV6, socket.IPV6_PKTINFO))
_RECEIVE_FLAGS = int(socket.MSG_DONTWAIT | socket.MSG_TRUNC)
_HEADER_FIELDS = ("name", "name_size", "vector", "vectors", "control", "control_size", "flags", "size")
HEADER = np.dtype([(field, "i8") for field in _HEADER_FIELDS])  # struct mmsghdr, padding and all
_EXTRA, _NAME, _CONTROL = 96, 16, 48  # beside each header: an iovec, a sockaddr and one cmsghdr

_sendmmsg: Any = types.ExternalFunction("sendmmsg", types.intc(types.intc, types.int64, types.intc, types.intc))
_recvmmsg: Any = types.ExternalFunction(
    "recvmmsg", types.intc(types.intc, types.int64, types.intc, types.intc, types.int64)
)
_errno: Any = types.ExternalFunction("__errno_location", types.CPointer(types.intc)())


class Batch(NamedTuple):
    """Packets with the structures that the kernel needs to move them."""

    packets: Packets
    headers: Annotated[Array, HEADER]
    extras: Bytes
    many_addresses: bool  # the socket stands for many local addresses, as the simulator's does


def make_batch(packets: Packets, many_addresses: bool = False) -> Batch:
    steps = np.arange(len(packets.envelopes))
    headers, extras = np.zeros(len(steps), HEADER), np.zeros((len(steps), _EXTRA // 8), np.int64)
    extras[:, 0], extras[:, 1] = packets.data.ctypes.data + steps * packets.slot, packets.slot
    headers["vector"], headers["vectors"] = extras.ctypes.data + steps * _EXTRA, 1
    headers["name"], headers["name_size"] = headers["vector"] + _NAME, 16 if packets.family == V4 else 28
    if many_addresses:
        headers["control"], headers["control_size"] = headers["vector"] + _CONTROL, 32 if packets.family == V4 else 40
    return Batch(packets, headers, extras.view(np.uint8).ravel(), many_addresses)


@kernel
def send(fd: int, batch: Batch, count: int, trouble: Longs) -> int:
    """Send `count` packets and return how many failed, with the last errno in trouble[0]."""
    family, extras = batch.packets.family, batch.extras
    for i in range(count):
        envelope, at = batch.packets.envelopes[i], i * _EXTRA
        store64(extras, at + 8, envelope.size)
        store16(extras, at + _NAME, _AF_INET if family == V4 else _AF_INET6)
        write_port(extras, at + _NAME + 2, envelope.port)
        write_address(extras, at + _NAME + (4 if family == V4 else 8), family, envelope.host, envelope.low)
        if batch.many_addresses:
            store64(extras, at + _CONTROL, 28 if family == V4 else 36)
            store32(extras, at + _CONTROL + 8, 0 if family == V4 else _IPV6)
            store32(extras, at + _CONTROL + 12, IP_PKTINFO if family == V4 else _IPV6_PKTINFO)
            write_address(
                extras, at + _CONTROL + (20 if family == V4 else 16), family, envelope.own_host, envelope.own_low
            )
    done = failed = 0
    while done < count:
        sent = _sendmmsg(fd, wide(batch.headers[done:].ctypes.data), count - done, 0)
        if sent > 0:
            done += sent
            continue
        cause = _errno()[0]
        if cause != errno.EINTR:
            # A full send buffer has already been waited for; any other error is one packet's own.
            lost = count - done if cause == errno.EAGAIN else 1
            done, failed, trouble[0] = done + lost, failed + lost, cause
    return failed


@kernel
def receive(fd: int, batch: Batch) -> int:
    """Take what is waiting, up to a batch, without blocking."""
    family, extras = batch.packets.family, batch.extras
    count = max(0, _recvmmsg(fd, wide(batch.headers.ctypes.data), len(batch.headers), _RECEIVE_FLAGS, 0))
    for i in range(count):
        envelope, at = batch.packets.envelopes[i], i * _EXTRA
        envelope.size, envelope.port = batch.headers[i].size, read_port(extras, at + _NAME + 2)
        envelope.host, envelope.low = read_address(extras, at + _NAME + (4 if family == V4 else 8), family)
        if batch.many_addresses:
            envelope.own_host, envelope.own_low = read_address(
                extras, at + _CONTROL + (24 if family == V4 else 16), family
            )
    return int(count)


def open_socket(family: int, buffer: int) -> socket.socket:
    sock = socket.socket(DOMAINS[family], socket.SOCK_DGRAM)
    try:
        sock.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, buffer)
    except PermissionError:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, buffer)  # capped at net.core.rmem_max
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 200_000))
    if family == V4:
        # Our packets are too small to fragment; saying so spares the kernel an IP ID for each.
        sock.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE)
    else:
        sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    return sock


def bind(ips: dict[int, str], port: int, buffer: int) -> list[socket.socket]:
    """A UDP socket for each family."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(open_socket(family, buffer)) for family in ips]
        for sock, ip in zip(sockets, ips.values(), strict=True):
            sock.bind((ip, port))
        stack.pop_all()
    return sockets


def open_group(family: int, ip: str, port: int, senders: int) -> list[socket.socket]:
    """One socket for each sender, all on one port."""
    group: list[socket.socket] = []
    for _ in range(senders):
        sock = open_socket(family, RECEIVE_BUFFER // senders)
        # The first binds without SO_REUSEPORT, so it cannot slip in beside another crawler.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, bool(group))
        try:
            sock.bind((ip, port))
        except OSError as error:
            sock.close()
            cause = "another program or another dhtsweep has it" if error.errno == errno.EADDRINUSE else error.strerror
            raise Failure(f"cannot use UDP port {port}: {cause}. Choose another --port, or 0 for any.") from None
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        port = sock.getsockname()[1]
        group.append(sock)
    if senders > 1:
        steer(group[0], family, senders)
    return group


def kernel_drops(sock: socket.socket) -> int:
    """Datagrams that the kernel has dropped at this socket (SK_MEMINFO_DROPS)."""
    return int(struct.unpack("9I", sock.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36))[8])
