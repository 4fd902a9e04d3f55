"""`import` and `fetch`: add given torrents to the store."""

import math
import sys
from pathlib import Path

from engine.commands.options import SECONDS, parser_for, settings_of
from storage.output import printable
from storage.torrents.links import read_links


def fetch_command(arguments: list[str]) -> int:
    parser = parser_for(
        "Fetch the metadata of given torrents now, and store it. It is safe during a crawl.", network=True
    )
    parser.add_argument("links", metavar="HASH|MAGNET|FILE", nargs="+", help="a file has one a line; - reads stdin")
    parser.add_argument("--duration", metavar="SECONDS", type=SECONDS, default=math.inf, help="give up after this long")
    parser.add_argument("--save-torrents", action="store_true", default=None, help="also keep .torrent files")
    parser.add_argument("--json", action="store_true", help="print each torrent as a line of the dump")
    options = parser.parse_intermixed_args(arguments)
    links, settings = list(read_links(options.links)), settings_of(options)
    rules, failures = settings.rules(), list[bytes]()

    from engine.torrents.resolving import Resolution
    from storage.torrents.curator import Curator
    from storage.torrents.exchange import as_json

    def show(infohash: bytes, reason: str) -> None:
        if reason or not (entry := curator.find(infohash)):
            failures.append(infohash)
            print(f"{infohash.hex()}: {reason or 'the filter refuses it'}.", file=sys.stderr)
        else:
            line = as_json(entry) if options.json else f"{entry.infohash.hex()}  {printable(entry.name)}".encode()
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()

    with Curator(Path(settings.data), rules, settings.quota_mb * 10**6) as curator:
        Resolution(settings, curator, show).run(links, options.duration)
    return 1 if failures else 0


def import_command(arguments: list[str]) -> int:
    parser = parser_for("Add torrents to the store. It is safe during a crawl.", network=False)
    parser.add_argument("files", metavar="FILE", nargs="+", help=".torrent files, folders of them, or JSON Lines")
    options = parser.parse_intermixed_args(arguments)
    paths = [Path("/dev/stdin" if name == "-" else name) for name in options.files]
    for path in paths:
        if not path.exists():
            parser.error(f"there is no file {str(path)!r}")
    settings = settings_of(options)
    rules = settings.rules()

    from storage.torrents.curator import Curator
    from storage.torrents.importing import Import

    with Curator(Path(settings.data), rules, settings.quota_mb * 10**6) as curator:
        job = Import(curator)
        job.run(paths)
        others = ("known", "filtered", "private", "unreadable")
        counts = "".join(f", {job.counts[name]:,} {name}" for name in others if job.counts[name])
        print(f"Torrents: {job.counts['stored']:,} new{counts}. The store has {curator.count:,}.")
    return 2 if job.counts["unreadable"] else 0
