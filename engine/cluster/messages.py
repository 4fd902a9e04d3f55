"""What the driver and a host's engine tell each other. Rows and torrents stay as the workers packed them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from engine.procs.pipes import Head
from engine.settings import Settings
from engine.sweep.seeds import Seeds
from engine.watch.figures import Counters, Figures
from storage.compiled import Array
from storage.snapshots import Part

GUIDES = 256  # nodes from anywhere that a zone starts with, so that the routers are not needed
Letter = tuple[bytes, bytes]  # a fetcher's name in its pipe, and a message from it or for it


class Setup(NamedTuple):
    settings: Settings
    node_id: bytes
    name: str


class Job(NamedTuple):
    snapshot: int
    zone: str
    seeds: list[Seeds]  # by family
    seeds_first: bool


@dataclass
class TorrentOrders:
    phase: int = 0
    in_progress: int = 0
    tips_wanted: bool = False
    jobs: list[Letter] = field(default_factory=list)
    rests: list[bytes] = field(default_factory=list)  # that other hosts were told, or an earlier crawl
    filtered: list[bytes] = field(default_factory=list)


@dataclass
class Orders:
    begin: bool = False  # with these orders, the host knows all that it needs for a zone
    stop: bool = False
    exclude: tuple[str, ...] | None = None
    receipts: dict[int, int] = field(default_factory=dict)  # by sender: what the store has committed
    alive: list[tuple[int, int, Array]] = field(default_factory=list)  # snapshot, family, and some that answered
    torrents: TorrentOrders = field(default_factory=TorrentOrders)

    @property
    def urgent(self) -> bool:
        return bool(self.begin or self.stop or self.receipts or self.torrents.jobs)


class News(NamedTuple):
    rows: list[tuple[Head, Array]]
    tips: list[bytes]
    reports: list[Letter]
    counters: Counters  # fresher than the figures
    figures: Figures
    part: Part | None  # while it has a zone
    stopped: bool
    log: list[tuple[int, str]]
