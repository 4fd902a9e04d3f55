#!/usr/bin/env python3
"""Benchmark a Ray cluster on the simulated network. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from engine.sim.isolation import isolate
from storage.errors import Failure

if __name__ == "__main__":
    isolate()  # the cluster refuses to start if this fails
    from engine.bench.cluster import run

    try:
        run(sys.argv[1:])
    except Failure as failure:
        sys.exit(f"bench: {failure}")
