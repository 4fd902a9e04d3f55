#!/usr/bin/env python3
"""Crawl the BitTorrent Mainline DHT. Other commands, each with its own --help: dump, doctor."""

import argparse
import json
import logging
import math
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from engine.settings import Settings, load
from engine.sim.scenario import MAX_NODES, MIN_NODES
from storage.errors import Failure, UsageError

# Commands import their parts when they run: a wrong flag should not wait for numba.
DEMO_NODES = 100_000
FORMATS = ("csv", "jsonl", "parquet")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See --help.")


def _within(kind: Callable[[str], float], least: float, most: float, allowed: str) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            if least <= kind(text) <= most:
                return kind(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {allowed}")

    return convert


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
    parser.add_argument("--metrics", metavar="HOST:PORT|off", help="for Prometheus (default: 127.0.0.1:9881)")
    parser.add_argument("--json", action="store_true", help="print the closing summary as one JSON object")
    options = parser.parse_args(arguments)
    if options.demo and options.bootstrap:
        parser.error("--demo has its own router, so it takes no --bootstrap")
    settings = _settings(options)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from engine.crawl import crawl
    from engine.watch.status import describe

    if options.demo:
        from engine.sim.demo import describe_demo, run_demo

        folder = options.data
        summary = run_demo(settings, options.demo, folder, options.once, options.duration, lambda: _settings(options))
        text = f"{describe(summary)}\n{describe_demo(summary['demo'])}"
    else:
        summary = crawl(settings, options.once, options.duration, reread=lambda: _settings(options))
        text = describe(summary)
    print(text, file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps(summary))
    return 0


def dump_command(arguments: list[str]) -> int:
    parser = _parser("Export the stored nodes. It is safe during a crawl.", network=False)
    parser.add_argument("--responsive", action="store_true", help="only nodes that have answered")
    parser.add_argument("--family", type=str.lower, choices=("ipv4", "ipv6"), help="only one address family")
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help="default: by the file's ending, else csv")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="default: standard output")
    options = parser.parse_args(arguments)
    ending = options.output.suffix[1:].lower() if options.output else ""
    form = options.format or (ending if ending in FORMATS else "csv")
    if form == "parquet" and not options.output and sys.stdout.isatty():
        parser.error("Parquet is not for a terminal; name a file with -o")
    folder = Path(_settings(options).data)

    from storage.export import dump

    dump(folder, options.output, form, options.responsive, options.family)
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


COMMANDS = {"dump": dump_command, "doctor": doctor_command}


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
