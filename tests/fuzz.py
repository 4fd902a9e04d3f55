"""Feeds spoilt copies of real replies to a sweep. Run it with NUMBA_BOUNDSCHECK=1."""

import contextlib

import bencodepy
import numpy as np
import pytest
from rig import Rig

from engine.counters import DROPS, Count
from engine.sim.scenario import Scenario
from engine.wire.packets import make_packets
from storage import bencoding

BATCH, SLOT = 1024, 1280
random = np.random.default_rng(7)
SYNTAX = np.frombuffer(b"dlei:-0123456789", np.uint8)


class Eavesdropper(Rig):
    def deliver(self, packets, count):
        rows = packets.data.reshape(-1, packets.slot)[:count, :SLOT]
        self.__dict__.setdefault("heard", []).append((rows.copy(), packets.envelopes[:count].copy()))
        super().deliver(packets, count)


def spoil(data, envelopes, kind):
    rows, places = np.arange(BATCH), lambda: random.integers(0, envelopes["size"])
    if kind == 1:
        data[rows, places()] = random.integers(0, 256, BATCH)
    elif kind == 2:
        for _ in range(3):
            data[rows, places()] = random.choice(SYNTAX, BATCH)
    elif kind == 3:
        envelopes["size"] = places()
    elif kind == 4:
        envelopes["host"] = random.permutation(envelopes["host"]) ^ 1
    elif kind == 5:
        data[:, 1:4], data[:, 4:], envelopes["size"] = list(b"1:a"), ord("l"), random.integers(0, 3000, BATCH)
    elif kind == 6:
        data[:, 1:64], envelopes["size"] = random.choice(SYNTAX, (BATCH, 63)), random.integers(0, 64, BATCH)


def fuzz(family, rounds):
    hashes = [random.bytes(20) for _ in range(2000)]
    rig = Eavesdropper(Scenario(nodes=5000, polluters=0.05, family=family), hashes=hashes).run()
    assert rig.coverage > 0.99
    data, envelopes = (np.concatenate(parts) for parts in zip(*rig.heard, strict=True))
    before, packets = rig.board.totals()[family], make_packets(BATCH, family, slot=SLOT)
    # Cut replies were never credited, so a mutation could make a first valid reply of them.
    whole = np.flatnonzero(data[np.arange(len(data)), envelopes["size"] - 7] == ord("1"))
    for turn in range(rounds):
        chosen = random.choice(whole, BATCH)
        packets.data[:], packets.envelopes[:] = data[chosen].ravel(), envelopes[chosen]
        spoil(packets.data.reshape(BATCH, -1), packets.envelopes, turn % 7)
        Rig.deliver(rig, packets, BATCH)
    change = rig.board.totals()[family] - before
    assert not change[[Count.KNOWN, Count.MENTIONED, Count.RESPONSIVE, Count.REPLIES]].any()
    assert change[DROPS].sum() == rounds * BATCH

    packets.envelopes["size"], packets.data[:] = SLOT, 0
    with pytest.raises(IndexError):  # the checks really are on
        Rig.deliver(rig, packets._replace(data=packets.data[: 2 * SLOT], slot=SLOT), BATCH + 1)
    return rounds * BATCH


def fuzz_bencode(rounds):
    """It never reads or writes out of bounds, and whatever bencode.py takes, it reads alike."""
    sample = bencoding.encode({"a": [1, -2, [], {}, b""], "info": {"files": [{"length": 2**62, "path": ["x"]}]}})
    worst = [b"l" + part * 500 + b"e" for part in (b"i0e", b"0:", b"le")] + [b"l" * n + b"e" * n for n in (100, 101)]
    for turn in range(rounds):
        data = bytearray(worst[turn] if turn < len(worst) else sample)
        for _ in range(turn % 4 if turn >= len(worst) else 0):
            at = random.integers(len(data))
            data[at : at + random.integers(3)] = random.choice(SYNTAX, random.integers(3)).tobytes()
        try:
            value = bencoding.decode(bytes(data))
        except bencoding.DecodeError:
            assert turn % 4 or turn == 4
            continue
        with contextlib.suppress(bencodepy.BencodeDecodeError):  # it is stricter about leading zeros
            assert value == bencodepy.decode(bytes(data)) or "inf" in repr(value).replace("info", "")


if __name__ == "__main__":
    fuzz_bencode(30_000)
    print(fuzz(0, 9000) + fuzz(1, 1000))
