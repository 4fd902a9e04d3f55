"""What every process of a crawl inherits from the supervisor."""

import socket
import time
import zlib
from pathlib import Path

import numpy as np

from engine.memory import shared
from engine.net.gate import Gate
from engine.procs.pipes import Pipes
from engine.settings import Settings
from engine.sweep.board import Board
from engine.torrents.commons import Commons
from storage.rows import ROW6

MAX_ROUTERS = 4096  # addresses of each family
LEISURELY_RATE, LEISURELY_SECONDS = 500, 0.25
NOTICE_BYTES = 4096
SEEN_AS = 32  # latest reports of our own address that each sender keeps
CONTROL = np.dtype(
    [
        ("sweep", "i8"),
        ("sending", "i8"),
        ("seeds_first", "i8"),  # in a cluster's zone
        ("closing", "i8"),  # the last sweep whose rows are to be written out
        ("concluded", "i8"),  # the last sweep whose snapshot record is final
        ("hurry", "i8"),  # the crawl is stopping
        ("degrees_until", "f8"),  # on the way out, when to stop writing degrees
        ("rate", "f8"),
        ("probing", "i8"),  # send probes even with nothing else to send
        ("gates", "i8"),  # these rise with each change
        ("writer", "i8"),
        ("router_calls", "i8", 2),
        ("routers", "i8", 2),  # how many are listed
    ]
)
DESK = np.dtype(
    [
        ("receipt", "i8"),  # the writer's word on what it has committed
        ("closed", "i8"),  # the last sweep that is wholly in the store
        ("unwritten", "i8"),
        ("held_up", "i8"),  # waiting for the writer
        ("errno", "i8"),
        ("seen_as", "i8", SEEN_AS),
    ]
)
LEDGER = np.dtype(
    [
        ("stored", "i8", (2, 2)),  # by family: all nodes, and the responsive ones
        ("added", "i8", (2, 2)),
        ("last_day", "i8", (2, 2)),
        ("concluded", "i8"),
        ("bytes", "i8"),
        ("flushes", "i8"),
        ("flush_seconds", "f8"),
    ]
)


def split_workers(workers: int) -> tuple[int, int]:
    """Senders and receivers. A query costs its sender about three times what it costs its receiver."""
    receivers = max(1, workers // 4)
    return max(1, workers - receivers), receivers


class Crew:
    def __init__(self, settings: Settings, node_id: bytes, sockets: dict[int, list[socket.socket]]) -> None:
        self.settings, self.node_id, self.sockets = settings, node_id, sockets
        self.senders, self.receivers = split_workers(settings.workers)
        self.folder = Path(settings.data)
        self.pipes = Pipes(self.folder / "run")
        self.board = Board(self.senders)
        self.control, self.ledger = shared((1,), CONTROL)[0], shared((1,), LEDGER)[0]
        self.desks = shared((self.senders,), DESK)
        self.routers = shared((2, MAX_ROUTERS), ROW6)
        self.timetable = shared((1,), np.int64)
        self._notice = shared((NOTICE_BYTES,), np.uint8)
        self.gates: list[Gate] = []
        self.commons: Commons | None = None  # with --torrents
        self._epoch = time.monotonic() - 60  # so that a node's zero is long ago

    def now(self) -> float:
        return time.monotonic() - self._epoch

    @property
    def leisurely(self) -> bool:
        """At a low rate, waking up is the main cost, and nothing is urgent."""
        return bool(self.control["rate"] < LEISURELY_RATE and self.control["sending"])

    def inbox(self, sender: int) -> str:
        return self.pipes.address(f"sender-{sender}", same_process=self.settings.workers == 1)

    def post(self, text: bytes) -> None:
        """Leave a short text for the writer. The checksum reveals a read that overlaps a write."""
        text = text.ljust(NOTICE_BYTES - 4)
        self._notice[:] = np.frombuffer(text + zlib.crc32(text).to_bytes(4), np.uint8)

    def posted(self) -> bytes:
        while zlib.crc32((notice := self._notice.tobytes())[:-4]).to_bytes(4) != notice[-4:]:
            time.sleep(0.001)
        return notice[:-4]

    def publish_gates(self, gates: list[Gate]) -> None:
        """Hand new gates to running senders."""
        draft = self.pipes.folder / "draft.npz"
        np.savez(draft, *(part for gate in gates for part in gate))
        draft.rename(self.pipes.folder / "gates.npz")
        self.control["gates"] += 1

    def published_gates(self) -> list[Gate]:
        with np.load(self.pipes.folder / "gates.npz") as saved:
            parts = list(saved.values())
        return [Gate(hosts, lows, directory, int(shift)) for hosts, lows, directory, shift in (parts[:4], parts[4:])]
