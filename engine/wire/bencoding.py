"""bencode.py, for messages off the hot path."""

from typing import Any

import bencodepy

DecodeError = bencodepy.BencodeDecodeError


class _Decoder(bencodepy.BencodeDecoder):  # type: ignore[misc]
    def decode_string(self, x: bytes, f: int, *args: Any, **kwargs: Any) -> Any:
        # A negative key length would send the library backwards for ever.
        if not x[f : f + 1].isdigit():
            raise ValueError
        return super().decode_string(x, f, *args, **kwargs)


def decode(data: bytes) -> Any:
    return _Decoder().decode(data)


def encode(value: object) -> bytes:
    return bytes(bencodepy.encode(value))


def find_node(node_id: bytes, target: bytes, tid: bytes) -> bytes:
    """`ro` tells the node that this socket answers no queries (BEP 43)."""
    return encode({"a": {"id": node_id, "target": target}, "q": "find_node", "ro": 1, "t": tid, "y": "q"})
