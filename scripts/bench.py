#!/usr/bin/env python3
"""Benchmark on the simulated network. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from engine.sim.isolation import isolate
from storage.errors import Failure

if __name__ == "__main__":
    isolated = isolate()  # before numpy starts its threads
    from engine.bench.suite import parse, run

    options = parse(sys.argv[1:])
    if (options.peer or options.fetches) and not isolated:
        sys.exit("bench: a peer runs only in a network namespace, and the kernel refused one. Try it as root.")
    try:
        run(options)
    except Failure as failure:
        sys.exit(f"bench: {failure}")
