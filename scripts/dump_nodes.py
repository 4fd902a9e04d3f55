#!/usr/bin/env python3
"""Export the stored nodes: the same as `crawler.py dump`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from crawler import main

if __name__ == "__main__":
    sys.exit(main(["dump", *sys.argv[1:]]))
