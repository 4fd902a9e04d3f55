"""One account of sends to each host, for processes that do not own the host: lookups, dials and listeners.

A slot holds eleven 4-bit counts, one for each second of the window, under the number of the latest second.
Hosts that share a slot share their allowance, which errs on the polite side.
"""

import os

import numpy as np

from engine.memory import shared
from storage.compiled import Array, inline
from storage.machine import mix, replace_if

HOST_BURST, HOST_REST_MS = 8, 10_250  # at most 8 queries to one host in any 10 s, with room for jitter
SLOTS = 1 << 22
_STEP_MS, _COUNTS, _STEPS = HOST_REST_MS // 10, (1 << 44) - 1, (1 << 19) - 1


def make_allowance() -> Array:
    table = shared((SLOTS + 1,), np.int64)
    table[SLOTS] = int.from_bytes(os.urandom(7))  # so that nobody can choose a host that shares another's slot
    return table


@inline
def spend(table: Array, host: int, now: int, limit: int) -> bool:
    """Count one send at a time in milliseconds, unless the window holds `limit` already."""
    slot = mix(host ^ table[SLOTS]) & SLOTS - 1
    while True:
        old, step = table[slot], now // _STEP_MS & _STEPS
        age = step - (old >> 44) & _STEPS
        if age > _STEPS - 64:  # another process has read the clock since we did
            age, step = 0, old >> 44
        counts = old << 4 * age & _COUNTS if age < 11 else 0
        if counts * 0x11111111111 >> 40 & 15 >= limit:
            return False
        if replace_if(table, slot, old, step << 44 | counts + 1):
            return True
