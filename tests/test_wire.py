import subprocess
import sys

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.counters import Count
from engine.wire import krpc, tid
from engine.wire.packets import make_packets
from engine.wire.replies import NO_INTERVAL, gather, make_harvest
from storage import bencoding

SECRET, HOST, PORT, SWEEP = np.array([11, -22]), 0x08080404, 6881, 3
ID = bytes(range(20))


@numba.njit
def parse(data, spans):
    return krpc.parse(data, spans)


@numba.njit
def siphash(secret, a, b, c):
    return tid.siphash(secret, a, b, c)


@numba.njit
def make_tid(secret, sweep, host, port):
    return tid.make_tid(tid.query_hash(secret, sweep, host, 0, 5), 5, port)


def fields(data):
    spans = np.zeros(2 * krpc.FIELDS, np.int64)
    if not parse(np.frombuffer(data, np.uint8), spans):
        return None
    return [data[at : at + size] if size >= 0 else None for at, size in spans.reshape(-1, 2)]


def hear(data, host=HOST, port=PORT, size=None):
    packets, harvest, counts = make_packets(1, 0), make_harvest(1), np.zeros(len(Count), np.int64)
    packets.data[: len(data)] = np.frombuffer(data, np.uint8)
    packets.envelopes[0] = host, 0, 0, 0, port, size or len(data)
    gather(packets, 1, SECRET, SWEEP, 0, harvest, counts)
    dropped = [Count(i) for i in np.flatnonzero(counts)]
    return (harvest.replies[0], harvest.contacts[: harvest.used[1]]) if harvest.used[0] else dropped[0]


def reply(count=8, body=(), sweep=SWEEP, **top):
    nodes = b"".join(bytes([i]) * 20 + bytes([9, 9, 9, i, 1, i]) for i in range(count))
    ours = make_tid(SECRET, sweep, HOST, PORT).to_bytes(4, "little")
    return bencoding.encode({"r": {"id": ID, "nodes": nodes, **dict(body)}, "t": ours, "y": "r"} | top)


@pytest.mark.parametrize(
    ("count", "body", "top"),
    [
        (8, {"p": 38070}, {"ip": b"\1\2\3\4\5\6", "v": b"LT\2\x11"}),
        (3, {}, {"v": b"A2\0\3"}),
        (16, {}, {}),
        (20, {"token": b"5:nodes26:" * 2, "values": [b"abcdef"]}, {"ro": 0}),
        (0, {"nodes6": bytes(38), "samples": b"", "interval": 21600}, {"z": {"id": b"x" * 20, "nodes": bytes(26)}}),
    ],
)
def test_the_shapes_that_clients_send(count, body, top):
    head, contacts = hear(reply(count, body, **top))
    assert head[["id0", "id1", "id2"]].tobytes()[16:36] == ID
    assert contacts["host"].tolist() == [0x09090900 + i for i in range(count)]
    assert contacts["port"].tolist() == [256 + i for i in range(count)]
    assert head["client"] == int.from_bytes(top.get("v", b""), "little")
    assert head["seen_as"] == (0x01020304 if "ip" in top else 0)


@pytest.mark.parametrize(
    ("interval", "kept"), [(0, 0), (21600, 21600), (2**64, 65534), (-5, NO_INTERVAL), ("9", NO_INTERVAL)]
)
def test_samples_follow_the_contacts(interval, kept):
    samples = bytes(range(60))
    head, listed = hear(reply(body={"samples": samples, "interval": interval, "num": 99}))
    assert (head["contacts"], head["samples"], head["interval"]) == (8, 3, kept)
    assert b"".join(entry.tobytes()[16:36] for entry in listed[8:]) == samples
    assert hear(reply(body={"samples": samples[:-1]}))[0]["samples"] == 0
    assert hear(reply())[0]["samples"] == -1


def test_a_reply_from_another_port_names_the_port_that_was_asked():
    assert hear(reply(), port=1234)[0]["port"] == PORT


@pytest.mark.parametrize("error", [[201, "no"], "no"])
def test_an_error_is_no_answer_even_with_a_body(error):
    head, contacts = hear(reply(y="e", e=error))
    assert (head["contacts"], len(contacts)) == (-1, 0)


def test_a_ragged_list_gives_no_contacts():
    assert len(hear(reply(body={"nodes": bytes(53)}))[1]) == 0


def test_bad_packets_are_counted_by_reason():
    assert hear(reply(), host=HOST + 1) == Count.WRONG_TID
    assert hear(reply(sweep=SWEEP - 1)) == Count.WRONG_TID
    assert hear(reply(t=b"aa")) == Count.WRONG_TID
    assert hear(reply(y="q")) == Count.UNSOLICITED_QUERY
    assert hear(reply(), size=5000) == Count.OVERSIZED
    assert hear(reply(body={"id": b"short"})) == Count.MALFORMED
    assert {hear(reply()[:end]) for end in range(1, len(reply()))} == {Count.MALFORMED}


KEYS = st.sampled_from(
    [b"t", b"y", b"v", b"r", b"a", b"id", b"nodes", b"nodes6", b"target", b"samples", b"interval", b"", b"\1id"]
)
VALUES = st.recursive(
    st.integers() | st.binary(max_size=30), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=15
)


@settings(max_examples=300)
@given(st.dictionaries(KEYS, VALUES))
def test_the_parser_finds_what_bencode_py_does(message):
    def text(*path):
        value = message
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, bytes) else None

    top = [text(key) for key in (b"t", b"y", b"v", b"ip", b"q")]
    inner = [text(b"r", b"id"), text(b"r", b"nodes"), text(b"r", b"nodes6"), text(b"a", b"target")]
    interval = message[b"r"].get(b"interval") if isinstance(message.get(b"r"), dict) else None
    inner += [text(b"r", b"samples"), b"%d" % interval if isinstance(interval, int) else None]
    assert fields(bencoding.encode(message)) == top + inner


def test_both_parsers_agree_on_what_is_malformed():
    random, tokens = (
        np.random.default_rng(1),
        [b"d", b"l", b"e", b"e", b"i7e", b"ie", b"1:", b"1:t", b"1:a", b"-", b"9:"],
    )
    accepted = 0
    for _ in range(30_000):
        data = b"d" + b"".join(tokens[i] for i in random.integers(0, len(tokens), random.integers(0, 8))) + b"e"
        try:
            valid = bencoding.decode(data) is not None
        except bencoding.DecodeError:
            valid = False
        assert (fields(data) is not None) == valid, data
        accepted += valid
    assert accepted > 1000


@pytest.mark.parametrize("data", [b"d0:i0e-6:e", b"d1:ad0:i0e-6:ee", b"d1:a" + b"l" * 900, b"d99999999999999999999:e"])
def test_hostile_bencode_is_refused_by_both_parsers(data):
    assert fields(data) is None
    with pytest.raises(bencoding.DecodeError):
        bencoding.decode(data)


def test_siphash_matches_that_of_cpython():
    data = bytes(range(23))
    script = f"import sys; print(sys.hash_info.algorithm, hash({data!r}))"
    theirs = subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": "0"}, text=True).split()
    words = [int.from_bytes(data[at : at + 8], "little") for at in (0, 8, 16)]
    assert theirs == ["siphash13", str(siphash(np.zeros(2, np.int64), *words))]
