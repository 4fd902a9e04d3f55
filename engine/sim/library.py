"""Invented torrents, and which simulated nodes hold them."""

import hashlib
import itertools
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from engine.sim.population import BUCKET, ID_BITS
from storage.bencoding import encode
from storage.compiled import Array, Bytes, Longs

TORRENT_BITS = 24
WORDS = (
    "Harbour Winter Garden River Lantern Atlas Meadow Signal Orchard Voyage Comet Island Archive Forest Engine Mirror",
    "Été Rivière Château Lumière Forêt Voyage Jardin Étoile",
    "Зима Река Сад Маяк Остров Звезда Дорога Архив",
    "春天 河流 花园 灯塔 时间 星空 远山 故事",
    "さくら みなと 物語 カメラ ひかり 旅 ほし 東京",
    "바다 겨울 정원 등대 여행 별빛",
)
KINDS = (
    ("mkv", "1080p", 24),
    ("flac", "FLAC", 22),
    ("epub", "Books", 19),
    ("iso", "x86-64", 24),
    ("jpg", "Photos", 20),
)


class Stock(NamedTuple):
    hashes: Bytes
    keys: Longs  # each hash's top bits
    holdings: Longs  # in order: a node's number above that of a torrent that it holds
    peer_ports: Longs  # of peers that serve, refuse, stall and never connect


def invent(count: int, seed: int, size: int = 2000) -> dict[bytes, bytes]:
    """Info dictionaries of about `size` bytes or more, by hash."""
    dice, infos = random.Random(seed), {}
    for _ in range(count):
        words, (ending, label, piece_bits) = dice.choice(WORDS[:1] * 4 + WORDS).split(), dice.choice(KINDS)
        file_count = int(dice.expovariate(1 / 30)) + 1
        pieces = max(50, (size - 50 * file_count) // 20)
        ends = [0, *sorted(dice.sample(range(1, pieces << piece_bits), file_count - 1)), pieces << piece_bits]
        files = [
            {"length": end - start, "path": [f"{number:02} {' '.join(dice.sample(words, 2))}.{ending}"]}
            for number, (start, end) in enumerate(itertools.pairwise(ends), 1)
        ]
        name = f"{'.'.join(dice.sample(words, 3))}.{dice.randrange(1920, 2027)}.[{label}]"
        info = encode(
            {"files": files, "name": name, "piece length": 1 << piece_bits, "pieces": dice.randbytes(20 * pieces)}
        )
        infos[hashlib.sha1(info).digest()] = info
    return infos


def make_stock(ids: Array, hashes: Sequence[bytes], peer_ports: Sequence[int]) -> Stock:
    """The eight nodes closest to a hash hold it, silent ones too."""
    keys = np.array([int.from_bytes(infohash[:8]) >> 64 - ID_BITS for infohash in hashes], np.int64)
    near = (ids.searchsorted(keys)[:, None] + np.arange(-4 * BUCKET, 4 * BUCKET)) % len(ids)
    holders = np.take_along_axis(near, (ids[near] ^ keys[:, None]).argsort()[:, :BUCKET], 1)
    holdings = np.unique(holders << TORRENT_BITS | np.arange(len(keys))[:, None])
    return Stock(np.frombuffer(b"".join(hashes), np.uint8).copy(), keys, holdings, np.array(peer_ports, np.int64))
