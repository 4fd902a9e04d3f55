"""`--demo`: crawl the simulated network, and say how much of it was really found."""

import math
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from engine.crawl import crawl
from engine.settings import Settings
from engine.sim.scenario import Scenario
from engine.sim.server import Simulation
from storage.errors import UsageError
from storage.store import FILE_NAME, claim
from storage.torrents import catalog

DEMO_FOLDER = "data-demo"
NODES_A_TORRENT, MAX_TORRENTS = 50, 20_000


def run_demo(
    settings: Settings, nodes: int, folder: str | None, once: bool, duration: float, reread: Callable[[], Settings]
) -> dict[str, Any]:
    """Without a folder of the user's choosing, each demo starts afresh in its own."""
    if folder is None:
        with claim(Path(DEMO_FOLDER), simulated=True):
            for path in Path(DEMO_FOLDER).glob("*.lmdb*"):
                path.unlink()
    elif Path(folder, catalog.FILE_NAME).exists() and not Path(folder, FILE_NAME).exists():
        raise UsageError(f"{folder} holds real torrents, which never mix with demo data. Use another --data.")
    torrents = min(max(nodes // NODES_A_TORRENT, 5), MAX_TORRENTS) if settings.torrents else 0
    with Simulation(Scenario(nodes=nodes, torrents=torrents)) as network:
        settings = msgspec.structs.replace(settings, data=folder or DEMO_FOLDER, bootstrap=(str(network.router),))
        summary = crawl(settings, once or duration == math.inf, duration, simulated=True, reread=reread)
        score = network.score()
    truth = {"live": score["live"], "answered": score["answered"], "torrents": torrents}
    return summary | {"demo": truth | {"data": settings.data}}


def describe_demo(demo: dict[str, Any]) -> str:
    script = sys.argv[0].endswith(".py")
    program, data = shlex.join([*([sys.executable] if script else []), sys.argv[0]]), shlex.quote(demo["data"])
    torrents = (
        f"\nThe simulation has {demo['torrents']:,} torrents. Search those found with: {program} serve --data {data}"
    )
    return (
        f"True coverage: {demo['answered'] / max(1, demo['live']):.2%} "
        f"({demo['answered']:,} of {demo['live']:,} live simulated nodes answered).\n"
        f"Dump them with: {program} dump --data {data} --responsive"
    ) + (torrents if demo["torrents"] else "")
