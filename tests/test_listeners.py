import random
import socket

import numpy as np
import pytest
from harness import make_rows
from hypothesis import given
from hypothesis import strategies as st

from engine.torrents import node, swarm
from engine.torrents.routing import RoutingTable, listener_id
from storage import bencoding
from storage.torrents.record import Source
from web.identity import follows_bep42

ID, HASH, HERE, THERE = b"i" * 20, b"h" * 20, b"\1\2\3\4\0\x50", b"\5\6\7\x08\0\x50"


@pytest.fixture
def ask():
    heard, table = [], RoutingTable(ID)
    listener = node.Node(ID, 0, {0: table}, lambda *news: heard.append(news), lambda key: key == b"b" * 20)

    def ask(method, source=HERE, now=1000, **arguments):
        query = bencoding.decode(bencoding.encode({"t": "tt", "q": method, "a": {"id": bytes(20)} | arguments}))
        data = bencoding.encode(listener.answer(query, source, now))
        reply = bencoding.decode(data)
        assert (reply[b"t"], reply[b"ip"], len(data) <= 1024) == (b"tt", source, True)
        return reply[b"r"] if reply[b"y"] == b"r" else reply[b"e"][0]

    def announce(key=HASH, source=HERE, **arguments):
        token = ask("get_peers", source, info_hash=key)[b"token"]
        return ask("announce_peer", source, **{"info_hash": key, "token": token, "port": 99} | arguments)

    ask.heard, ask.table, ask.announce = heard, table, announce
    return ask


def test_a_token_is_for_one_host_and_hash_and_runs_out(ask):
    good = {"info_hash": HASH, "port": 99, "token": ask("get_peers", info_hash=HASH)[b"token"]}
    for wrong in ({"source": THERE}, {"now": 1700}, {"token": b"x" * 8}, {"info_hash": ID}, {"port": 0}):
        assert ask("announce_peer", **good | wrong) == 203
    assert ask.heard == [(HASH, Source.OVERHEARD, HERE)]
    assert ask("announce_peer", now=1290, **good) == {b"id": ID}
    assert ask.heard[-1] == (HASH, Source.ANNOUNCED, b"\1\2\3\4\0c")
    assert ask("get_peers", THERE, now=2000, info_hash=HASH)[b"values"] == [b"\1\2\3\4\0c"]
    assert b"values" not in ask("get_peers", now=5000, info_hash=HASH)


def test_announces_are_passed_on_counted_and_sampled(ask):
    ask.announce(implied_port=1), ask.announce(source=THERE, seed=1), ask.announce(b"b" * 20)
    assert ask("get_peers", info_hash=HASH, noseed=1)[b"values"] == [HERE]
    scrape = ask("get_peers", info_hash=HASH, scrape=1)
    assert swarm.count([(scrape[b"BFsd"], scrape[b"BFpe"])] * 2) == (1, 1)
    assert {key: ask("sample_infohashes", target=ID)[key] for key in (b"num", b"samples")} == {
        b"num": 1,
        b"samples": HASH,
    }
    for i in range(node.MAX_TORRENTS + 5):
        ask.announce(i.to_bytes(20))
        ask.announce(source=i.to_bytes(6, "little"))
    assert ask("sample_infohashes", target=ID)[b"num"] == node.MAX_TORRENTS
    assert len(ask("get_peers", info_hash=HASH)[b"values"]) == 44
    assert (ask("vote"), ask("find_node", target=b"short"), b"nodes" in ask("new", target=ID)) == (204, 203, True)


def test_the_bloom_filter_is_that_of_bep_33():
    ips = [bytes([192, 0, 2, i]) for i in range(256)]
    ips += [socket.inet_pton(socket.AF_INET6, f"2001:db8::{i:x}") for i in range(1000)]
    assert swarm.bloom(ips).hex().startswith("f6c3f5eaa07ffd91bde89f777f26fb2bff37bdb8")
    assert swarm.count([(swarm.bloom(ips), bytes(256))]) == (1225, 0)
    assert swarm.count([]) is None


ANYTHING = st.recursive(st.sampled_from([0, 1, -1, 2**70, HASH, b"", b"n4"]), st.lists, max_leaves=3)
NAMES = st.sampled_from("id target info_hash token port implied_port want scrape seed noseed".split())
METHODS = st.sampled_from("ping find_node get_peers announce_peer sample_infohashes x".split()) | ANYTHING


@given(METHODS, st.dictionaries(NAMES, ANYTHING) | ANYTHING)
def test_any_query_gets_a_reply_or_an_error(method, arguments):
    listener = node.Node(ID, 0, {0: RoutingTable(ID)}, lambda *_: None, lambda _: False)
    for given_arguments in (arguments, {"id": ID} | arguments if isinstance(arguments, dict) else {}):
        query = bencoding.decode(bencoding.encode({"t": "t", "q": method, "a": given_arguments}))
        assert listener.answer(query, HERE, 0)["y"] in "re"


def test_the_table_keeps_old_nodes_and_gives_the_closest(ask):
    dice, table = random.Random(1), ask.table
    nodes = [(dice.randbytes(20), dice.randbytes(6)) for _ in range(3000)]
    for node_id, address in nodes:
        table.answered(node_id, address, 0)
    kept = [(contact.id.to_bytes(20), contact.address) for contact in table.contacts.values()]
    assert (kept[:8], 60 < len(kept) < 100) == (nodes[:8], True)
    nearest = sorted(kept, key=lambda pair: int.from_bytes(pair[0]) ^ int.from_bytes(HASH))
    assert ask("find_node", target=HASH)[b"nodes"] == b"".join(map(b"".join, nearest[:8]))
    assert not table.wants(ID[:19] + b"x", nearest[0][1][:4] + b"zz")  # one for each host
    table.missed(nearest[0][1])
    table.answered(HASH, nearest[1][1], 1)  # a changed ID
    assert ask("find_node", target=HASH)[b"nodes"] == b"".join(map(b"".join, nearest[2:10]))
    assert table.doubtful(1).address == nearest[0][1]


@pytest.mark.parametrize(("count", "valid"), [(1, 1), (4, 4), (8, 8), (20, 8)])
def test_ids_are_spread_evenly_and_follow_bep_42(count, valid):
    for host in (0x7C1F4B15, 0x154B1F7C, 0x2BD535B7):
        ids = [listener_id(b"seed", index, count, host.to_bytes(4)) for index in range(count)]
        assert [int.from_bytes(node_id) * count >> 160 for node_id in ids] == list(range(count))
        parts = np.frombuffer(b"".join(ids), "i8,i8,u4")
        rows = make_rows(host=[host] * count, id0=parts["f0"], id1=parts["f1"], id2=parts["f2"])
        assert follows_bep42(rows, 0).sum() == valid
