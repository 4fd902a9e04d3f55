#!/usr/bin/env python3
"""Crawl the BitTorrent Mainline DHT.

Other commands, each with its own --help: dump, snapshots, diff, report, doctor.
"""

import argparse
import datetime
import ipaddress
import json
import logging
import math
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from engine.settings import Settings, load
from engine.sim.scenario import MAX_NODES, MIN_NODES
from storage.errors import Failure, UsageError
from storage.output import result_file
from storage.zone import ALLOWED, Zone

# Commands import their parts when they run: a wrong flag should not wait for numba.
DEMO_NODES = 100_000
FORMATS = ("csv", "jsonl", "parquet", "edgelist")
FAMILIES = ("ipv4", "ipv6")
T = TypeVar("T")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See --help.")


def _within(kind: Callable[[str], float], least: float, most: float, allowed: str) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if not least <= kind(text) <= most:
            raise ValueError(text)
        return kind(text)

    return _typed(convert, allowed)


def _parser(description: str | None, network: bool) -> Parser:
    parser = Parser(description=description, allow_abbrev=False)
    parser.add_argument("--data", metavar="DIR", help="the folder of the store (default: data)")
    parser.add_argument("--config", metavar="FILE", type=Path, help="the settings (default: config.toml)")
    if network:
        parser.add_argument("--port", metavar="N", help="the UDP port (default: any free one)")
        parser.add_argument("--bootstrap", metavar="HOST:PORT", action="append", help="replaces the configured list")
        parser.add_argument("--exclude", metavar="CIDR|FILE", action="append", help="never contact these; repeatable")
        parser.add_argument("--rate", metavar="auto|max|N", help="queries a second, over all processes")
    return parser


def _settings(options: argparse.Namespace) -> Settings:
    return load(options.config, vars(options))


def crawl_command(arguments: list[str]) -> int:
    parser = _parser(__doc__, network=True)
    seconds = _within(float, 1e-3, 1e9, "a number of seconds above 0")
    nodes = _within(int, MIN_NODES, MAX_NODES, f"a whole number from {MIN_NODES} to {MAX_NODES}")
    parser.add_argument("--procs", metavar="N", help="sender and receiver processes in all (default: the cores)")
    parser.add_argument("--once", action="store_true", help="one sweep, then exit")
    parser.add_argument("--duration", metavar="SECONDS", type=seconds, default=math.inf, help="stop after this long")
    parser.add_argument("--demo", metavar="NODES", type=nodes, nargs="?", const=DEMO_NODES, help="crawl a simulation")
    parser.add_argument("--zone", metavar="BITS", help="only IDs that start with these bits, such as 010110")
    parser.add_argument("--interval", metavar="SECONDS", help="start a sweep this often (default: back to back)")
    parser.add_argument("--start", metavar="ranked|unranked|cold", help="how stored nodes are used (default: ranked)")
    parser.add_argument("--edges", action="store_true", default=None, help="also record who named whom")
    parser.add_argument("--metrics", metavar="HOST:PORT|off", help="for Prometheus (default: 127.0.0.1:9881)")
    parser.add_argument("--json", action="store_true", help="print the closing summary as one JSON object")
    options = parser.parse_args(arguments)
    if options.demo and options.bootstrap:
        parser.error("--demo has its own router, so it takes no --bootstrap")
    settings = _settings(options)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from engine.crawl import crawl
    from engine.watch.status import closing_words

    if options.demo:
        from engine.sim.demo import describe_demo, run_demo

        folder = options.data
        summary = run_demo(settings, options.demo, folder, options.once, options.duration, lambda: _settings(options))
        text = f"{closing_words(summary)}\n{describe_demo(summary['demo'])}"
    else:
        summary = crawl(settings, options.once, options.duration, reread=lambda: _settings(options))
        text = closing_words(summary)
    print(text, file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps(summary))
    return 0


def _typed(convert: Callable[[str], T], allowed: str) -> Callable[[str], T]:
    def checked(text: str) -> T:
        try:
            return convert(text.strip())
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not {allowed}") from None

    return checked


def _moment(text: str) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text.upper())
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)


def _end_of(text: str) -> float:
    """A date alone takes in its whole day."""
    return _moment(text).timestamp() + (86399 if len(text) <= len("2027-01-02") else 0)


def _country(text: str) -> str:
    if not re.fullmatch("[A-Za-z]{2}", text):
        raise ValueError(text)
    return text.upper()


def _network(text: str) -> str | ipaddress.IPv4Network | ipaddress.IPv6Network:
    number = re.fullmatch(r"(?i:AS) ?([0-9]+)|([0-9]+)", text)
    return f"AS{int(number[1] or number[2])}" if number else ipaddress.ip_network(text, strict=False)


def _several(convert: Callable[[str], T], allowed: str) -> dict[str, Any]:
    """An option that can be repeated, or take values between commas."""
    each = _typed(convert, allowed)
    return {"action": "extend", "default": [], "type": lambda text: [each(part) for part in text.split(",")]}


def dump_command(arguments: list[str]) -> int:
    parser = _parser("Export the stored nodes. It is safe during a crawl.", network=False)
    add, time = parser.add_argument, "an ISO 8601 time, such as 2027-01-02 or 2027-01-02T14:00Z"
    add("--format", type=str.lower, choices=FORMATS, help="default: by the file's ending, else csv")
    add("-o", "--output", metavar="FILE", type=Path, help="default: standard output")
    add("--snapshot", metavar="N", type=int, help="only nodes that answered in this sweep, with their IDs of then")
    add("--family", type=str.lower, choices=FAMILIES, help="only one address family")
    add("--edges", action="store_true", help="who named whom, in place of the nodes")
    add("--pseudonyms", metavar="KEYFILE", type=Path, help="replace IPs and IDs with hashes under this secret key")
    filters = [
        add("--responsive", action="store_true", help="only nodes that have answered"),
        add("--since", metavar="TIME", type=_typed(lambda t: _moment(t).timestamp(), time), help="last seen from then"),
        add("--until", metavar="TIME", type=_typed(_end_of, time), help="first seen by then; UTC unless it says"),
        add("--zone", dest="bits", metavar="BITS", type=_typed(Zone.of, ALLOWED), help="only IDs that start so"),
        add("--client", **_several(str, "a client"), help="such as LT or 'LT 2.0'; letter case counts"),
        add("--country", **_several(_country, "a two-letter country code"), help="such as DE,FR"),
        add("--network", **_several(_network, "an AS number or a CIDR"), help="such as AS3320 or 203.0.113.0/24"),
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
    settings = _settings(options)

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
    return 0


def snapshots_command(arguments: list[str]) -> int:
    parser = _parser("List the sweeps in the store.", network=False)
    parser.add_argument("--json", action="store_true", help="one JSON object a line, with every field")
    options = parser.parse_args(arguments)

    from storage import snapshots, summaries
    from storage.store import Store

    with Store(Path(_settings(options).data)) as store:
        found = snapshots.listed(store)
    print(
        msgspec.json.Encoder().encode_lines(found).decode().rstrip() if options.json else summaries.of_snapshots(found)
    )
    return 0


def diff_command(arguments: list[str]) -> int:
    parser = _parser("Compare snapshots A and B. Without them, show churn and session lengths over all.", network=False)
    parser.add_argument("numbers", metavar="A B", type=int, nargs="*")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument("--list", action="store_true", help="print each node that changed, as CSV")
    options = parser.parse_args(arguments)
    if len(options.numbers) not in (0, 2) or (options.list and not options.numbers):
        parser.error("name two snapshots; `snapshots` lists them")

    from storage import churn, export, snapshots, summaries
    from storage.store import Store

    with Store(Path(_settings(options).data)) as store:
        pair = [snapshots.numbered(store, number) for number in options.numbers]
        if options.list:
            export.write((churn.CHANGE_COLUMNS, churn.changed_nodes(store, *pair)), "csv", sys.stdout.buffer)
            return 0
        if not pair and len(series := churn.comparable(store)) < 2:
            raise Failure("churn takes two complete snapshots of one zone. Sweep again.")
        found = churn.diff(store, *pair) if pair else churn.churn(store, series)
    print(json.dumps(found) if options.json else (summaries.of_diff if pair else summaries.of_churn)(found))
    return 0


def report_command(arguments: list[str]) -> int:
    parser = _parser("Write a report on the store as one HTML file, or as JSON.", network=False)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="default: report.html; for JSON, standard output"
    )
    parser.add_argument("--json", action="store_true", help="the same figures as JSON; also chosen by a .json file")
    parser.add_argument("--snapshot", metavar="N", type=int, help="describe this sweep (default: the latest complete)")
    parser.add_argument("--geo", metavar="FILE", action="append", help="a MaxMind-format database; repeatable")
    options = parser.parse_args(arguments)
    settings, as_json = (
        _settings(options),
        options.json or (options.output and options.output.suffix.lower() == ".json"),
    )
    output = options.output or (None if as_json else Path("report.html"))

    from storage.geo import Locator
    from storage.store import Store
    from web.analysis import analyse

    with Store(Path(settings.data)) as store, result_file(output, store.path) as out:
        figures = analyse(store, options.snapshot, Locator(settings.geo))
        if as_json:
            out.write(json.dumps(figures).encode() + b"\n")
        else:
            from web.report import render

            out.write(render(figures))
    if output:
        print(f"Wrote {output}.", file=sys.stderr)
    return 0


def doctor_command(arguments: list[str]) -> int:
    parser = _parser(
        "Check this host for what would spoil a crawl. It sends each router up to 3 queries.", network=True
    )
    settings = _settings(parser.parse_args(arguments))

    from engine.watch.doctor import examine

    findings = list(examine(settings))
    for finding in findings:
        print(finding)
    return int(any(finding.verdict == "FAIL" for finding in findings))


COMMANDS = {
    "dump": dump_command,
    "snapshots": snapshots_command,
    "diff": diff_command,
    "report": report_command,
    "doctor": doctor_command,
}


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices
    # Until a command has something to save, leave at once: an exception would be lost inside the compiler.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("dhtsweep")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        if arguments and arguments[0] in COMMANDS:
            return COMMANDS[arguments[0]](arguments[1:])
        return crawl_command(arguments)
    except Failure as failure:
        print(f"dhtsweep: {failure}", file=sys.stderr)
        return failure.exit_status
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


if __name__ == "__main__":
    sys.exit(main())
