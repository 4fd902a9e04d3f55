"""The report as one HTML file that needs nothing else."""

import datetime
from pathlib import Path
from typing import Any

import jinja2

from web.charts import draw

CLIENTS = {"LT": "libtorrent", "UT": "µTorrent", "lt": "rTorrent", "TR": "Transmission", "A2": "aria2", "ml": "mldht"}


def render(figures: dict[str, Any]) -> bytes:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["n"] = "{:,}".format
    pages.filters["share"] = lambda part, whole=1: f"{part / whole:.1%}" if whole else ""
    pages.filters["utc"] = lambda time: f"{datetime.datetime.fromtimestamp(time, datetime.UTC):%Y-%m-%d %H:%M:%S}"
    return pages.get_template("report.html").render(figures, charts=draw(figures), known_clients=CLIENTS).encode()
