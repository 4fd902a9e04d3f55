#!/usr/bin/env python3
"""Benchmark the search on a made-up corpus. See --help."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

if __name__ == "__main__":
    from engine.bench.search import run

    run(sys.argv[1:])
