#!/usr/bin/env python3
"""Benchmark the search on a made-up corpus. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from engine.sim.isolation import isolate

if __name__ == "__main__":
    isolate()  # before numpy starts its threads
    from engine.bench.search import run

    run(sys.argv[1:])
