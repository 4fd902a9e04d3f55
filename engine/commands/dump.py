"""`dump`: export nodes, edges, torrents or infohashes."""

import argparse
import ipaddress
import math
import re
import sys
from pathlib import Path

from engine.commands.options import end_time, parser_for, settings_of, several, start_time, typed
from engine.settings import Settings
from storage.output import result_file
from storage.zone import ALLOWED, Zone

FORMATS = ("csv", "jsonl", "parquet", "edgelist")
FAMILIES = ("ipv4", "ipv6")


def _country(text: str) -> str:
    if not re.fullmatch("[A-Za-z]{2}", text):
        raise ValueError(text)
    return text.upper()


def _network(text: str) -> str | ipaddress.IPv4Network | ipaddress.IPv6Network:
    number = re.fullmatch(r"(?i:AS) ?([0-9]+)|([0-9]+)", text)
    return f"AS{int(number[1] or number[2])}" if number else ipaddress.ip_network(text, strict=False)


def dump_command(arguments: list[str]) -> int:
    parser = parser_for("Export the stored nodes or torrents. It is safe during a crawl.", network=False)
    add = parser.add_argument
    add("--format", type=str.lower, choices=FORMATS, help="default: by the file's ending, else csv")
    add("-o", "--output", metavar="FILE", type=Path, help="default: standard output")
    add("--snapshot", metavar="N", type=int, help="only nodes that answered in this sweep, with their IDs of then")
    add("--family", type=str.lower, choices=FAMILIES, help="only one address family")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--edges", action="store_true", help="who named whom, in place of the nodes")
    instead("--torrents", action="store_true", help="the torrents, in place of the nodes")
    instead("--infohashes", action="store_true", help="every hash seen and its state, in place of the nodes")
    add("--pseudonyms", metavar="KEYFILE", type=Path, help="replace IPs and IDs with hashes under this secret key")
    filters = [
        add("--responsive", action="store_true", help="only nodes that have answered"),
        add("--since", metavar="TIME", type=start_time, help="last seen from then"),
        add("--until", metavar="TIME", type=end_time, help="first seen by then; UTC unless it says"),
        add("--zone", dest="bits", metavar="BITS", type=typed(Zone.of, ALLOWED), help="only IDs that start so"),
        add("--client", **several(str, "a client"), help="such as LT or 'LT 2.0'; letter case counts"),
        add("--country", **several(_country, "a two-letter country code"), help="such as DE,FR"),
        add("--network", **several(_network, "an AS number or a CIDR"), help="such as AS3320 or 203.0.113.0/24"),
        add("--geo", metavar="FILE", action="append", help="a MaxMind-format database; adds location columns"),
    ]
    options = parser.parse_args(arguments)
    ending = options.output.suffix[1:].lower() if options.output else ""
    form = options.format or (ending if ending in FORMATS else "csv")
    if form == "parquet" and not options.output and sys.stdout.isatty():
        parser.error("Parquet is not for a terminal; name a file with -o")
    if form == "edgelist" and not options.edges:
        parser.error("the edgelist format needs --edges")
    for action in filters if options.edges else ():
        if getattr(options, action.dest) != action.default:
            parser.error(f"{action.option_strings[0]} is for nodes, and does not go with --edges")
    settings = settings_of(options)
    if options.torrents or options.infohashes:
        for name in ("snapshot", "family", "pseudonyms", *(action.dest for action in filters)):
            if name not in ("since", "until") and getattr(options, name) != parser.get_default(name):
                parser.error(f"--{name.replace('bits', 'zone')} is for nodes, and does not go with torrents")
        _dump_torrents(options, settings, form)
    else:
        _dump_nodes(options, settings, form)
    return 0


def _dump_torrents(options: argparse.Namespace, settings: Settings, form: str) -> None:
    from storage.torrents import listing
    from storage.torrents.catalog import open_filtered

    write = listing.write_torrents if options.torrents else listing.write_hashes
    period = options.since or 0, math.inf if options.until is None else options.until
    with (
        open_filtered(Path(settings.data), settings.rules()) as catalog,
        result_file(options.output, catalog.path) as out,
    ):
        write(catalog, *period, form, out)


def _dump_nodes(options: argparse.Namespace, settings: Settings, form: str) -> None:
    from storage import export
    from storage.columns import read_key
    from storage.geo import Locator
    from storage.selection import Selection
    from storage.store import Store

    key = read_key(options.pseudonyms) if options.pseudonyms else None
    selection = Selection(
        families=(FAMILIES.index(options.family),) if options.family else (0, 1),
        responsive=options.responsive,
        snapshot=options.snapshot,
        since=options.since,
        until=options.until,
        zone=options.bits or Zone(),
        clients=tuple(options.client),
        countries=tuple(options.country),
        asns=tuple(network for network in options.network if isinstance(network, str)),
        networks=tuple(network for network in options.network if not isinstance(network, str)),
    )
    with Store(Path(settings.data)) as store:
        if options.edges:
            table = export.edges(store, options.snapshot, selection.families, key)
        else:
            table = export.nodes(store, selection, Locator(settings.geo), key)
        with result_file(options.output, store.path) as out:
            export.write(table, form, out)
