"""Asks one peer for a torrent's metadata (BEP 3, 9 and 10). Bytes in, bytes out."""

import os
from typing import Any

from storage import bencoding
from storage.torrents.metainfo import MAX_METADATA, matches
from storage.torrents.record import Setback

PIECE = 16_384
WINDOW = 8  # requests in flight: libtorrent defers those beyond ten
MAX_HEADER = 4096  # of bencode, in one extended message
MAX_OTHER_BYTES, MAX_OTHER_MESSAGES = 4 << 20, 50_000  # a bitfield, and one `have` for each piece
EXTENDED, OUR_NUMBER = 20, 1
REQUEST, DATA, REJECT = range(3)
PROTOCOL = b"\x13BitTorrent protocol"
HANDSHAKE_SIZE = 68
_PEER_ID = b"-DS0001-" + os.urandom(12)


def handshake(infohash: bytes, peer_id: bytes = _PEER_ID) -> bytes:
    return PROTOCOL + b"\0\0\0\0\0\x10\0\0" + infohash + peer_id


def extended(number: int, payload: bytes) -> bytes:
    return (len(payload) + 2).to_bytes(4) + bytes((EXTENDED, number)) + payload


_GREETING = extended(0, bencoding.encode({"m": {"ut_metadata": OUR_NUMBER}}))


class Broken(Exception):
    """This peer will not give the metadata."""

    def __init__(self, setback: Setback) -> None:
        self.setback = setback


class Exchange:
    """Memory grows with the pieces that arrive, never with the size that a peer claims."""

    def __init__(self, infohash: bytes) -> None:
        self.infohash = infohash
        self.info: bytes | None = None  # verified
        self.size = 0
        self.pieces: dict[int, bytes] = {}
        self._unread, self._shaken, self._their_number = b"", False, 0
        self._skip = self._requested = self._other_bytes = self._other_messages = 0

    def feed(self, data: bytes) -> bytes:
        """Returns what to send. Raises `Broken`."""
        data, at, reply = self._unread + data, self._skip, b""
        if not self._shaken:
            if not PROTOCOL.startswith(data[:20]):
                raise Broken(Setback.BAD_DATA)
            if len(data) < HANDSHAKE_SIZE:
                self._unread = data
                return b""
            # A hybrid's peer may answer with its other hash. The metadata is what gets checked.
            if not data[25] & 0x10:
                raise Broken(Setback.REFUSED)
            self._shaken, at, reply = True, HANDSHAKE_SIZE, _GREETING
        while at + 6 <= len(data) and self.info is None:
            end = at + 4 + int.from_bytes(data[at : at + 4])
            if end < at + 6 or data[at + 4] != EXTENDED or data[at + 5] not in (0, OUR_NUMBER):
                self._pass_over(end - at)
            elif end > at + PIECE + MAX_HEADER:
                raise Broken(Setback.BAD_DATA)
            elif end > len(data):
                break
            else:
                reply += self._take(data[at + 5], data[at + 6 : end])
            at = end
        self._unread, self._skip = data[at:], max(0, at - len(data))
        return reply

    def _pass_over(self, size: int, weight: int = 1) -> None:
        self._other_bytes, self._other_messages = self._other_bytes + size, self._other_messages + weight
        if self._other_bytes > MAX_OTHER_BYTES or self._other_messages > MAX_OTHER_MESSAGES:
            raise Broken(Setback.BAD_DATA)

    def _take(self, number: int, payload: bytes) -> bytes:
        try:
            header, end = bencoding.decode_at(payload[:MAX_HEADER], 0)
        except bencoding.DecodeError:
            raise Broken(Setback.BAD_DATA) from None
        if not isinstance(header, dict):
            raise Broken(Setback.BAD_DATA)
        if number and header.get(b"msg_type") == DATA and end < 128:
            self._take_piece(header, payload[end:])
        elif number and header.get(b"msg_type") == REJECT:
            raise Broken(Setback.REFUSED)
        else:
            self._pass_over(len(payload), MAX_OTHER_MESSAGES // 20)  # decoding is dear
            if not number:
                self._greeted(header)
        return self._request() if self._their_number else b""

    def _greeted(self, header: dict[bytes, Any]) -> None:
        offers = header.get(b"m")
        number = offers.get(b"ut_metadata", self._their_number) if isinstance(offers, dict) else self._their_number
        if not isinstance(number, int) or not 0 < number < 256:
            raise Broken(Setback.REFUSED)
        self._their_number = number
        self._learn_size(header.get(b"metadata_size"))

    def _learn_size(self, size: object) -> None:
        if size:
            if not isinstance(size, int) or not 0 < size <= MAX_METADATA or self.size not in (0, size):
                raise Broken(Setback.BAD_DATA)
            self.size = size

    def _take_piece(self, header: dict[bytes, Any], piece: bytes) -> None:
        self._learn_size(header.get(b"total_size"))
        index = header.get(b"piece")
        asked = isinstance(index, int) and 0 <= index < self._requested and index not in self.pieces
        if not asked or not isinstance(index, int) or not piece or len(piece) != min(PIECE, self.size - index * PIECE):
            raise Broken(Setback.BAD_DATA)
        self.pieces[index] = piece
        if len(self.pieces) * PIECE >= self.size:
            info = b"".join(self.pieces[index] for index in range(len(self.pieces)))
            if not matches(info, self.infohash):
                raise Broken(Setback.BAD_DATA)
            self.info = info

    def _request(self) -> bytes:
        """Without a size, the first piece tells it."""
        wanted = range(self._requested, min(max(1, -(-self.size // PIECE)), len(self.pieces) + WINDOW))
        self._requested += len(wanted)
        return b"".join(extended(self._their_number, b"d8:msg_typei0e5:piecei%dee" % index) for index in wanted)
