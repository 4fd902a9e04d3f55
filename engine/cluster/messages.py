"""What the driver and a host's engine tell each other. Rows travel as the senders packed them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from engine.procs.pipes import Head
from engine.settings import Settings
from engine.sweep.seeds import Seeds
from engine.watch.figures import Figures
from storage.compiled import Array
from storage.snapshots import Part

GUIDES = 256  # nodes from anywhere that a zone starts with, so that the routers are not needed


class Setup(NamedTuple):
    settings: Settings  # its exclusions are ranges, never files
    node_id: bytes
    name: str


class Job(NamedTuple):
    snapshot: int
    zone: str
    seeds: list[Seeds]  # by family
    seeds_first: bool


@dataclass
class Orders:
    receipts: dict[int, int] = field(default_factory=dict)  # by sender: what the store has committed
    exclude: tuple[str, ...] | None = None
    stop: bool = False


class News(NamedTuple):
    rows: list[tuple[Head, Array]]
    totals: Array  # fresher than those of the figures
    figures: Figures
    part: Part | None  # while it has a zone
    stopping: bool
    log: list[tuple[int, str]]
