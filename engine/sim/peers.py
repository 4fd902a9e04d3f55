"""Simulated peers on every loopback address. The port decides whether one serves, refuses, stalls or is gone."""

import asyncio
import functools
import resource
import socket
from typing import Self, cast

import uvloop

from engine.procs.children import fork
from engine.torrents.exchange import DATA, EXTENDED, HANDSHAKE_SIZE, PIECE, extended, handshake
from storage import bencoding

SERVES, REFUSES, STALLS, GONE = range(4)
OUR_NUMBER = 3


class _Seed(asyncio.Protocol):
    def __init__(self, infos: dict[bytes, bytes]) -> None:
        self.infos, self.unread, self.info, self.their_number = infos, b"", b"", 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        data, replies = self.unread + data, []
        if not self.info and len(data) >= HANDSHAKE_SIZE:
            if not (info := self.infos.get(infohash := data[28:48])):
                return self.transport.abort()
            greeting = b"d1:md11:ut_metadatai%dee13:metadata_sizei%dee" % (OUR_NUMBER, len(info))
            self.info, data = info, data[HANDSHAKE_SIZE:]
            replies += [handshake(infohash, b"-SM0001-" + infohash[:12]), extended(0, greeting)]
        while self.info and len(data) >= (end := 4 + int.from_bytes(data[:4])):
            if end > 6 and data[4] == EXTENDED and data[5] in (0, OUR_NUMBER):
                replies.append(self._answer(bencoding.decode_at(data, 6)[0]))
            data = data[end:]
        self.unread = data
        return self.transport.write(b"".join(replies))

    def _answer(self, header: dict[bytes, object]) -> bytes:
        if isinstance(offers := header.get(b"m"), dict):
            self.their_number = offers.get(b"ut_metadata", 0)
        if not isinstance(piece := header.get(b"piece"), int):
            return b""
        head = b"d8:msg_typei%de5:piecei%de10:total_sizei%dee" % (DATA, piece, len(self.info))
        return extended(self.their_number, head + self.info[piece * PIECE : (piece + 1) * PIECE])


async def _serve(infos: dict[bytes, bytes], sockets: list[socket.socket]) -> None:
    loop, most = asyncio.get_running_loop(), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    await loop.create_server(functools.partial(_Seed, infos), sock=sockets[SERVES], backlog=4096)
    await loop.create_server(asyncio.Protocol, sock=sockets[STALLS], backlog=4096)
    await asyncio.Event().wait()


class Peers:
    def __init__(self, infos: dict[bytes, bytes]) -> None:
        sockets = [socket.socket() for _ in range(4)]
        for kind, sock in enumerate(sockets):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            sock.bind(("", 0))
            if kind != REFUSES:
                sock.listen(0 if kind == GONE else 4096)
        self.ports = [sock.getsockname()[1] for sock in sockets]
        # With its one place taken, a queue that nobody accepts from drops every further SYN.
        sockets.append(socket.create_connection(("127.0.0.1", self.ports[GONE])))
        self._process = fork("peers", lambda: uvloop.run(_serve(infos, sockets)))
        for sock in sockets:
            sock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
