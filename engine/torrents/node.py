"""What a listener answers (BEP 5, 32, 33 and 51). Messages in, messages out.

The peers that announce are held in memory, to be passed on as every DHT node does. They are never stored.
"""

import hashlib
import hmac
import os
import random
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from engine.torrents.lookup import NODES
from engine.torrents.routing import RoutingTable, host_of
from engine.torrents.rpc import Body, is_id
from engine.torrents.swarm import bloom
from storage.torrents.record import Source

MAX_TORRENTS, MAX_PEERS = 2000, 100  # for each listener, and for each torrent; the oldest go first
PEER_SECONDS = 45 * 60
TOKEN_SECONDS = 300  # a token is good for this period and the next
VALUES_BYTES, SAMPLES, SAMPLE_INTERVAL = 400, 20, 300  # so that a reply stays under 1,024 bytes
PROTOCOL_ERROR, UNKNOWN_METHOD = 203, 204
OnHash = Callable[[bytes, Source, bytes], None]  # with the address of the asker, or of the announced peer


class Peer(NamedTuple):
    address: bytes
    seed: bool
    until: float


class _Refusal(Exception):
    pass


class Node:
    """One listener in one address family. `tables` are that listener's, by family."""

    def __init__(
        self,
        node_id: bytes,
        family: int,
        tables: dict[int, RoutingTable],
        on_hash: OnHash,
        blocked: Callable[[bytes], bool],
    ) -> None:
        self.id, self.family, self.tables, self.on_hash, self.blocked = node_id, family, tables, on_hash, blocked
        self._secret = os.urandom(16)
        self._swarms: OrderedDict[bytes, dict[bytes, Peer]] = OrderedDict()  # the latest announce last

    def answer(self, message: Body, source: bytes, now: float) -> dict[str, Any]:
        envelope = {"ip": source, "t": message[b"t"]}
        try:
            return envelope | {"r": {"id": self.id} | self._respond(message, source, now), "y": "r"}
        except _Refusal as refusal:
            return envelope | {"e": list(refusal.args), "y": "e"}

    def _respond(self, message: Body, source: bytes, now: float) -> dict[str, Any]:
        method, arguments = message.get(b"q"), message.get(b"a")
        if not isinstance(method, bytes) or not isinstance(arguments, dict):
            raise _Refusal(PROTOCOL_ERROR, "bad query")
        _id(arguments, b"id")
        while self._swarms and max(peer.until for peer in next(iter(self._swarms.values())).values()) < now:
            self._swarms.popitem(last=False)
        match method:
            case b"ping":
                return {}
            case b"find_node":
                return self._nodes(_id(arguments, b"target"), arguments)
            case b"get_peers":
                return self._get_peers(_id(arguments, b"info_hash"), arguments, source, now)
            case b"announce_peer":
                return self._announce(_id(arguments, b"info_hash"), arguments, source, now)
            case b"sample_infohashes":
                drawn = random.sample(list(self._swarms), min(SAMPLES, len(self._swarms)))
                samples = b"".join(infohash for infohash in drawn if not self.blocked(infohash))
                figures = {"interval": SAMPLE_INTERVAL, "num": len(self._swarms), "samples": samples}
                return self._nodes(_id(arguments, b"target"), arguments) | figures
        if is_id(target := arguments.get(b"target", arguments.get(b"info_hash"))):
            return self._nodes(target, arguments)  # as other clients do, so that new methods can be routed
        raise _Refusal(UNKNOWN_METHOD, "method unknown")

    def _nodes(self, target: bytes, arguments: Body) -> dict[str, Any]:
        want = arguments.get(b"want")
        families = [f for f in self.tables if (b"n4", b"n6")[f] in want] if isinstance(want, list) else []
        return {
            NODES[family].decode(): b"".join(c.id.to_bytes(20) + c.address for c in self.tables[family].closest(target))
            for family in families or [self.family]
        }

    def _token(self, infohash: bytes, source: bytes, now: float) -> bytes:
        text = infohash + source[:-2] + int(now // TOKEN_SECONDS).to_bytes(8, signed=True)
        return hashlib.blake2s(text, digest_size=8, key=self._secret).digest()

    def _get_peers(self, infohash: bytes, arguments: Body, source: bytes, now: float) -> dict[str, Any]:
        self.on_hash(infohash, Source.OVERHEARD, source)
        reply = self._nodes(infohash, arguments) | {"token": self._token(infohash, source, now)}
        peers = [peer for peer in self._swarms.get(infohash, {}).values() if peer.until > now]
        if not peers or self.blocked(infohash):
            return reply
        if arguments.get(b"scrape") == 1:
            reply.pop(NODES[1 - self.family].decode(), None)  # there is no room for both
            seeds, others = ([peer.address[:-2] for peer in peers if peer.seed == seed] for seed in (True, False))
            return reply | {"BFsd": bloom(seeds), "BFpe": bloom(others)}
        addresses = [peer.address for peer in peers if not (peer.seed and arguments.get(b"noseed") == 1)]
        values = random.sample(addresses, min(len(addresses), VALUES_BYTES // (len(source) + 3)))
        return reply | {"values": values} if values else reply

    def _announce(self, infohash: bytes, arguments: Body, source: bytes, now: float) -> dict[str, Any]:
        token, tokens = (
            arguments.get(b"token"),
            (self._token(infohash, source, now - age) for age in (0, TOKEN_SECONDS)),
        )
        if not isinstance(token, bytes) or not any(hmac.compare_digest(token, valid) for valid in tokens):
            raise _Refusal(PROTOCOL_ERROR, "bad token")
        port = int.from_bytes(source[-2:]) if arguments.get(b"implied_port") else arguments.get(b"port")
        if not isinstance(port, int) or not 0 < port < 65536:
            raise _Refusal(PROTOCOL_ERROR, "bad port")
        if any(infohash) and not self.blocked(infohash):
            peer = Peer(source[:-2] + port.to_bytes(2), arguments.get(b"seed") == 1, now + PEER_SECONDS)
            peers = self._swarms[infohash] = self._swarms.pop(infohash, {})
            peers.pop(host_of(source), None)
            peers[host_of(source)] = peer
            if len(peers) > MAX_PEERS:
                del peers[next(iter(peers))]
            if len(self._swarms) > MAX_TORRENTS:
                self._swarms.popitem(last=False)
            self.on_hash(infohash, Source.ANNOUNCED, peer.address)
        return {}


def _id(arguments: Body, key: bytes) -> bytes:
    if not is_id(value := arguments.get(key)):
        raise _Refusal(PROTOCOL_ERROR, f"bad {key.decode()}")
    return value
