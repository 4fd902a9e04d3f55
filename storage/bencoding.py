"""bencode.py with limits, for everything off the hot path."""

from typing import Any

import bencodepy

MAX_CONTAINERS = 2_500_000  # two bytes of input cost 64 of memory


class DecodeError(ValueError):
    pass


class _Decoder(bencodepy.BencodeDecoder):  # type: ignore[misc]
    containers_left = 0

    def decode_string(self, x: bytes, f: int, kind: str = "", depth: int = 0) -> tuple[bytes, int]:
        # The library's own takes a negative key length, and then goes backwards for ever.
        start = x.index(b":", f) + 1
        if not (digits := x[f : start - 1]).isdigit() or (digits[0] == 48 and start > f + 2):
            raise ValueError
        end = start + int(digits)
        return x[start:end], end

    def decode_list(self, x: bytes, f: int, depth: int = 0) -> Any:
        self._count()
        return super().decode_list(x, f, depth=depth)

    def decode_dict(self, x: bytes, f: int, depth: int = 0) -> Any:
        self._count()
        return super().decode_dict(x, f, depth=depth)

    def _count(self) -> None:
        self.containers_left -= 1
        if self.containers_left < 0:
            raise ValueError


_SHORT = _Decoder()  # making a decoder takes as long as decoding a datagram


def decode_at(data: bytes, at: int) -> tuple[Any, int]:
    """The value that starts at a place, and where it ends."""
    decoder = _SHORT if len(data) < MAX_CONTAINERS else _Decoder()
    decoder.containers_left = MAX_CONTAINERS
    try:
        value, end = decoder.decode_func[data[at : at + 1]](data, at)
    except (LookupError, ValueError, bencodepy.BencodeDecodeError):
        raise DecodeError("it is not valid bencode") from None
    if end > len(data):
        raise DecodeError("it is cut short")
    return value, end


def decode(data: bytes) -> Any:
    value, end = decode_at(data, 0)
    if end != len(data):
        raise DecodeError("it has bytes after its end")
    return value


def encode(value: object) -> bytes:
    return bytes(bencodepy.encode(value))
