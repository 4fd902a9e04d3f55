import ipaddress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.counters import Count
from engine.net.addresses import Endpoint
from engine.net.gate import build_gates, permitted
from engine.net.ranges import parse_range, read_ranges
from engine.net.reach import plan_reach
from engine.settings import Settings
from engine.sweep.board import Board
from engine.sweep.conductor import Conductor
from engine.sweep.shard import Shard
from engine.sweep.table import MAX_PER_HOST
from engine.wire.replies import CONTACT
from storage.errors import UsageError

PUBLIC = build_gates(False, (), ())
FORBIDDEN = """10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 100.127.255.255 169.254.169.254 224.0.0.1
    255.255.255.255 0.0.0.0 127.0.0.1 192.0.2.2 198.18.0.1 ::1 :: fe80::1 fd00::2 ff02::1 ::ffff:8.8.8.8 ::8.8.8.8
    64:ff9b::a00:1 2002:a00:1:: 2001::1 2001:db8::1""".split()


def recorded_sends(gates, endpoints, family):
    """Name the endpoints to a sender, and record what it would put on the wire."""
    board = Board(1)
    Conductor(board, [family], 100).start_sweep()
    shard = Shard(board, family, 0, gates[family], bytes(20))
    mine = [(*e.halves, 1, 1, 1, e.port, 1, 0) for e in endpoints if e.family == family]
    shard.take(np.array(mine, CONTACT), 0)
    count = shard.ask(60_000, 2048, 100)
    sent = shard.queries.envelopes[:count][["host", "low", "port"]].tolist()
    return {Endpoint.from_halves(family, *to) for to in sent}, board.totals()[family]


@pytest.mark.parametrize(("family", "good"), [(0, "8.8.4.4"), (1, "2a00:1450::1")])
def test_forbidden_contacts_cause_no_send(family, good):
    contacts = [*(Endpoint.of(ip, 6881) for ip in [*FORBIDDEN, good]), Endpoint.of(good, 0)]
    assert recorded_sends(PUBLIC, contacts, family)[0] == {Endpoint.of(good, 6881)}


def test_one_ipv6_network_cannot_pass_for_many_nodes():
    contacts = [Endpoint.of(f"2a00:1:2:3::{i:x}", 6881) for i in range(1, 30_000)]
    sent, counts = recorded_sends(PUBLIC, contacts, 1)
    assert (len(sent), counts[Count.MENTIONED]) == (8, MAX_PER_HOST)


@given(st.ip_addresses(v=4))
def test_nothing_passes_that_python_knows_as_not_global(ip):
    assert not permitted(PUBLIC, Endpoint(ip, 1)) or (ip.is_global and not ip.is_multicast)


SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 12)), max_size=6)


@given(SPANS, SPANS, st.sampled_from(["10.0.255.236", "fd00:0:0:0:ffff:ffff:ffff:ffec", "fd00::7fff:ffff:ffff:ffec"]))
def test_the_gate_is_allow_without_exclude(allow, exclude, start):
    base = ipaddress.ip_address(start)
    ranges = [[parse_range(f"{base + at}-{base + at + size - 1}") for at, size in spans] for spans in (allow, exclude)]
    gates = build_gates(False, *ranges)
    allowed, excluded = ({at + i for at, size in spans for i in range(size)} for spans in (allow, exclude))
    assert {i for i in range(-1, 55) if permitted(gates, Endpoint(base + i, 1))} == allowed - excluded


@pytest.mark.parametrize(
    "text",
    [
        "8.8.8.0/24\n9.9.9.9\n",
        "\ufeff# mine\r\n\r\n  8.8.8.0/24  # office\r\n9.9.9.9",
        "Do not contact\n\n8.8.8.0 - 8.8.8.255\r9.9.9.9/32 ; SBL123\n",
        "8.8.8.77/255.255.255.0, 9.9.9.9\n",
        'range,owner\n"8.8.8.0/24",Acme\n9.9.9.9\tother\n,\n',
        "Acme Inc. 2: east:8.8.8.0-8.8.8.255\n009.009.009.009 - 009.009.009.009 , 000 , Other\n",
        "8.8.8.0/24;9.9.9.9\n",
    ],
)
def test_lists_as_people_keep_them(tmp_path, text):
    (tmp_path / "list").write_text(text, newline="")
    assert list(read_ranges([str(tmp_path / "list")])) == [parse_range("8.8.8.0/24"), parse_range("9.9.9.9")]


@pytest.mark.parametrize(
    "line", ["8.8.8.0/33", "8.8.8", "8.8.8.9-8.8.8.1", "8.8.8.*", "example.org", "9.9.9.9 8.8.300.1", "x"]
)
def test_a_wrong_line_is_named(tmp_path, line):
    (tmp_path / "list").write_text(f"1.1.1.1\n{line}\n")
    with pytest.raises(UsageError, match="line 2"):
        list(read_ranges([str(tmp_path / "list")]))


@given(st.text('0123456789abcdef.:/-, ;#\n"x', max_size=40))
def test_any_list_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "list"
    path.write_text(text)
    try:
        assert all(first < end for _, first, end in read_ranges([str(path)]))
    except UsageError as error:
        assert "line" in str(error)


def test_the_default_routers_with_every_address_that_may_be_contacted():
    names = {
        "dht.libtorrent.org": ["8.8.8.8", "2a00::1"],
        "dht.transmissionbt.com": ["9.9.9.9", "9.9.9.10", "10.0.0.1"],
    }

    def resolver(name):
        if name not in names:
            raise OSError
        return names[name]

    home = plan_reach(Settings(), resolver, [ipaddress.ip_address("fe80::1")])
    assert list(map(str, home.routers)) == ["8.8.8.8:25401", "9.9.9.9:6881", "9.9.9.10:6881"]
    own = [ipaddress.ip_address("2a00::7")]
    assert "[2a00::1]:25401" in map(str, plan_reach(Settings(), resolver, own).routers)
    assert plan_reach(Settings(ipv6=False), resolver, own).families == [0]


def test_loopback_routers_close_the_gate_to_everything_else():
    reach = plan_reach(Settings(bootstrap=("127.0.0.2:1",), allow=("10.0.0.0/8",)), lambda name: [name], [])
    assert [permitted(reach.gates, Endpoint.of(ip, 1)) for ip in ("127.9.9.9", "8.8.8.8", "10.0.0.1")] == [
        True,
        False,
        False,
    ]


def test_a_private_router_needs_the_allow_list():
    with pytest.raises(UsageError, match="`allow`"):
        plan_reach(Settings(bootstrap=("10.0.0.1:1",)), lambda name: [name], [])
    assert plan_reach(Settings(bootstrap=("10.0.0.1:1",), allow=("10.0.0.0/8",)), lambda name: [name], []).routers
