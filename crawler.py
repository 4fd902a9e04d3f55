#!/usr/bin/env python3
"""Crawl the BitTorrent Mainline DHT.

Other commands, each with its own --help: dump, snapshots, diff, report, doctor, merge, fetch, import, search, serve.
"""

import importlib.util
import json
import logging
import math
import os
import signal
import sys

from engine.commands.options import SECONDS, parser_for, settings_of, within
from engine.sim.scenario import MAX_NODES, MIN_NODES
from storage.errors import Failure

DEMO_NODES = 100_000
COMMANDS = {  # and the module of engine.commands that has each
    **{name: name for name in ("dump", "doctor", "merge")},
    **dict.fromkeys(("snapshots", "diff", "report"), "measuring"),
    **dict.fromkeys(("fetch", "import"), "torrents"),
    **dict.fromkeys(("search", "serve"), "search"),
}


def crawl_command(arguments: list[str]) -> int:
    parser = parser_for(__doc__, network=True)
    nodes = within(int, MIN_NODES, MAX_NODES, f"a whole number from {MIN_NODES} to {MAX_NODES}")
    parser.add_argument("--procs", metavar="N", help="sender and receiver processes in all (default: the cores)")
    parser.add_argument("--once", action="store_true", help="one sweep, then exit")
    parser.add_argument("--duration", metavar="SECONDS", type=SECONDS, default=math.inf, help="stop after this long")
    parser.add_argument("--demo", metavar="NODES", type=nodes, nargs="?", const=DEMO_NODES, help="crawl a simulation")
    parser.add_argument("--zone", metavar="BITS", help="only IDs that start with these bits, such as 010110")
    parser.add_argument("--interval", metavar="SECONDS", help="start a sweep this often (default: back to back)")
    parser.add_argument("--start", metavar="ranked|unranked|cold", help="how stored nodes are used (default: ranked)")
    parser.add_argument("--edges", action="store_true", default=None, help="also record who named whom")
    parser.add_argument("--torrents", action="store_true", default=None, help="also find torrents and their metadata")
    parser.add_argument("--cluster", metavar="ADDRESS", help="spread the sweep over the Ray cluster at this HOST:PORT")
    parser.add_argument("--vantage", action="store_true", help="with --cluster: every host sweeps the same zone")
    parser.add_argument("--metrics", metavar="HOST:PORT|off", help="for Prometheus (default: 127.0.0.1:9881)")
    parser.add_argument("--json", action="store_true", help="print the closing summary as one JSON object")
    options = parser.parse_args(arguments)
    if options.demo and options.bootstrap:
        parser.error("--demo has its own router, so it takes no --bootstrap")
    if options.vantage and options.cluster is None:
        parser.error("--vantage compares the hosts of a --cluster")
    settings, reread = settings_of(options), lambda: settings_of(options)
    if options.cluster is not None:
        if options.demo:
            parser.error("--demo runs on this host alone, so it takes no --cluster")
        if settings.edges:
            parser.error("a host records no edges between zones, so --cluster does not go with edges")
        if not importlib.util.find_spec("ray"):
            raise Failure("--cluster needs Ray. On every host, in dhtsweep's folder, run: pip install '.[cluster]'")
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    from engine.crawl import crawl
    from engine.watch.status import closing_words

    if options.demo:
        from engine.sim.demo import describe_demo, run_demo

        summary = run_demo(settings, options.demo, options.data, options.once, options.duration, reread)
        text = f"{closing_words(summary)}\n{describe_demo(summary['demo'])}"
    elif options.cluster is not None:
        from engine.cluster.driver import crawl_cluster

        summary = crawl_cluster(
            settings, options.cluster.strip(), options.vantage, options.once, options.duration, reread
        )
        text = closing_words(summary)
    else:
        summary = crawl(settings, options.once, options.duration, reread=reread)
        text = closing_words(summary)
    print(text, file=sys.stderr if options.json else sys.stdout)
    if options.json:
        print(json.dumps(summary))
    return 0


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
            module = importlib.import_module(f"engine.commands.{COMMANDS[arguments[0]]}")
            return int(getattr(module, f"{arguments[0]}_command")(arguments[1:]))
        return crawl_command(arguments)
    except Failure as failure:
        print(f"dhtsweep: {failure}", file=sys.stderr)
        return failure.exit_status
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


if __name__ == "__main__":
    sys.exit(main())
