"""KRPC queries as bytes."""

from storage.bencoding import encode


def query(method: str, arguments: dict[str, object], tid: bytes, read_only: bool = True) -> bytes:
    """`ro` tells the node that this socket answers no queries (BEP 43)."""
    return encode({"a": arguments, "q": method, "t": tid, "y": "q"} | ({"ro": 1} if read_only else {}))


def find_node(node_id: bytes, target: bytes, tid: bytes) -> bytes:
    return query("find_node", {"id": node_id, "target": target}, tid)
