"""One rate for all senders: each books the next free moment on a shared timetable."""

import math

from storage.compiled import Longs, kernel
from storage.machine import replace_if

BOOKING_SECONDS = 0.04  # the most of the rate that one booking takes
LATE_SECONDS = 0.04  # a booking missed by more is given up: a stall earns no burst
CATCH_UP_SECONDS = 0.005  # idle time that may be made up, so that a coarse timer costs no rate


@kernel
def _book(timetable: Longs, earliest: int, length: int) -> int:
    while True:
        free = timetable[0]
        start = max(free, earliest)
        if replace_if(timetable, 0, free, start + length):
            return int(start)


class Pacer:
    def __init__(self, timetable: Longs, largest: int) -> None:
        self.timetable, self.largest = timetable, largest
        self.due = math.inf  # when the booking that is held begins
        self._booked = 0

    def take(self, now: float, rate: float, wanted: int) -> int:
        """How many queries may go out now."""
        wanted = min(wanted, self.largest)
        if now > self.due + LATE_SECONDS or rate == math.inf:
            self.due = math.inf
        if rate == math.inf:
            return wanted
        if self.due == math.inf and wanted:
            self._booked = min(wanted, max(1, int(rate * BOOKING_SECONDS)))
            earliest = int((now - CATCH_UP_SECONDS) * 1e9)
            self.due = _book(self.timetable, earliest, math.ceil(self._booked * 1e9 / rate)) / 1e9
        if now < self.due:
            return 0
        self.due = math.inf
        return self._booked
