"""What each host of a vantage sweep saw, and how far they overlap. It counts the nodes that answered."""

from typing import Any

import msgspec
import numpy as np

from storage.snapshots import VANTAGES, Snapshot, among, members
from storage.store import Store


def compare(store: Store, snapshot: Snapshot) -> dict[str, Any]:
    count = len(snapshot.parts)
    shared, alone, seen_by = np.zeros((count, count), int), np.zeros(count, int), np.zeros(count + 1, int)
    for family in snapshot.families:
        union = members(store, snapshot.number, family)
        witnesses, seen = np.zeros(len(union), np.uint8), []
        for kind in VANTAGES[:count]:
            saw = among(union, members(store, snapshot.number, family, kind=kind))[0]
            witnesses += saw
            seen.append(np.packbits(saw))
        shared += [[int(np.bitwise_count(one & other).sum()) for other in seen] for one in seen]
        lonely = np.packbits(witnesses == 1)
        alone += [int(np.bitwise_count(one & lonely).sum()) for one in seen]
        seen_by += np.bincount(witnesses, minlength=count + 1)
    return {
        "snapshot": snapshot.number,
        "responsive": int(seen_by[1:].sum()),
        "hosts": [
            msgspec.to_builtins(part) | {"responsive": row[at], "alone": only, "shared": row}
            for at, (part, row, only) in enumerate(zip(snapshot.parts, shared.tolist(), alone.tolist(), strict=True))
        ],
        "seen_by": seen_by[1:].tolist(),  # one host, two, ...
    }
