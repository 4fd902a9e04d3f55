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
from storage.store import FILE_NAME, claim

DEMO_FOLDER = "data-demo"


def run_demo(
    settings: Settings, nodes: int, folder: str | None, once: bool, duration: float, reread: Callable[[], Settings]
) -> dict[str, Any]:
    """Without a folder of the user's choosing, each demo starts afresh in its own."""
    if folder is None:
        with claim(Path(DEMO_FOLDER), simulated=True):
            Path(DEMO_FOLDER, FILE_NAME).unlink()
    with Simulation(Scenario(nodes=nodes)) as network:
        settings = msgspec.structs.replace(settings, data=folder or DEMO_FOLDER, bootstrap=(str(network.router),))
        summary = crawl(settings, once or duration == math.inf, duration, simulated=True, reread=reread)
        score = network.score()
    return summary | {"demo": {"live": score["live"], "answered": score["answered"], "data": settings.data}}


def describe_demo(demo: dict[str, Any]) -> str:
    script = sys.argv[0].endswith(".py")
    command = shlex.join([*([sys.executable] if script else []), sys.argv[0], "dump", "--data", demo["data"]])
    return (
        f"True coverage: {demo['answered'] / max(1, demo['live']):.2%} "
        f"({demo['answered']:,} of {demo['live']:,} live simulated nodes answered).\n"
        f"Dump them with: {command} --responsive"
    )
