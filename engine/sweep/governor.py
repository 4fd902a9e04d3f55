"""Holds the rate under what the link carries.

Most addresses never answer, so the reply share says little. Probes do: queries to nodes that
have just answered. When clearly more of them are lost than usual, the rate drops to what got
through, and it then creeps back.
"""

import math
from dataclasses import dataclass

FLOOR = 20.0  # queries a second, enough to notice that the link is back
WINDOW_PROBES, BLACKOUT_PROBES = 60, 12
FIRST_GUESS, GUESS_WEIGHT = 0.1, 10  # of the usual loss
MEMORY = 20_000  # probes
MARGIN = 0.07
FUTILE_CUTS = 3  # cuts that did not lower the loss show that it is not ours


def probe_share(rate: float) -> float:
    """The share of queries spent on probes: a dozen a second at 150, a hundred at 10,000."""
    return min(0.5, max(0.003, 1 / math.sqrt(rate), 8 / rate))


@dataclass
class Window:
    start: float
    end: float
    sent: int = 0
    probes: int = 0
    answered: int = 0


class Governor:
    def __init__(self, ceiling: float) -> None:
        self.ceiling = ceiling
        self.cause = ""  # why the rate is under the ceiling
        self.in_doubt = False  # the last window was bad, so silence proves nothing
        self.blackout_since = math.inf
        self._limit = math.inf
        self._carried = math.inf  # what the link last proved to carry
        self._changed_at = -math.inf
        self._probes, self._lost = float(GUESS_WEIGHT), GUESS_WEIGHT * FIRST_GUESS
        self._window: Window | None = None
        self._good_until = 0.0
        self._cuts: list[tuple[float, float]] = []  # the limit and the loss before each cut in a row

    @property
    def rate(self) -> float:
        return min(self.ceiling, self._limit)

    @property
    def usual_loss(self) -> float:
        return self._lost / self._probes

    @property
    def likely_loss(self) -> float:
        """The usual loss, erring on the high side while probes are few."""
        return self.usual_loss + math.sqrt((self._lost + 1) * (1 - self.usual_loss)) / self._probes

    def judge(self, now: float, cohort: Window) -> tuple[float, float] | None:
        """Take the next cohort whose replies are in. Returns the span of time to distrust, if any."""
        if not cohort.sent:
            return None
        window = self._window = self._window or Window(cohort.start, cohort.end)
        window.end, window.sent = cohort.end, window.sent + cohort.sent
        window.probes, window.answered = window.probes + cohort.probes, window.answered + cohort.answered
        blackout = not window.answered and window.probes >= BLACKOUT_PROBES
        recovering = self.blackout_since < math.inf and window.probes >= BLACKOUT_PROBES
        if window.probes < WINDOW_PROBES and not blackout and not recovering:
            return None
        self._window = None
        self.blackout_since = min(self.blackout_since, window.start) if blackout else math.inf
        loss, usual = max(0, 1 - window.answered / window.probes), self.usual_loss
        noise = math.sqrt(max(usual, 0.05) * (1 - usual) * (1 / window.probes + 1 / self._probes))
        self.in_doubt = loss > min(usual + MARGIN + 3 * noise, 0.9)
        current = window.start >= self._changed_at  # sent at the rate now in force
        if self.in_doubt:
            if current:
                self._back_off(now, window, loss)
            start, self._good_until = self._good_until or window.start, window.end
            return start, window.end
        self._good_until = (window.start + window.end) / 2  # trouble may have begun unseen
        fade = min(1.0, MEMORY / self._probes)
        self._probes, self._lost = fade * self._probes + window.probes, fade * self._lost + loss * window.probes
        if current:
            self._speed_up(now, window)
        return None

    def dropped(self, now: float, rate: float) -> None:
        """Our own sockets overflowed while sending at `rate`."""
        if now > self._changed_at + 0.5:
            self._carried = rate
            self._set(now, 0.8 * min(rate, self.rate), "the kernel drops replies")

    def _back_off(self, now: float, window: Window, loss: float) -> None:
        self._cuts.append((self._limit, loss))
        limit, first_loss = self._cuts[-FUTILE_CUTS:][0]
        if len(self._cuts) >= FUTILE_CUTS and first_loss - 0.1 < loss < min(first_loss + 0.15, 0.8):
            self._probes, self._lost = window.probes, loss * window.probes
            self._carried, self.in_doubt = math.inf, False
            self._cuts.clear()
            self._set(now, limit, self.cause)
            return
        del self._cuts[:-FUTILE_CUTS]
        sent = min(self.rate, window.sent / (window.end - window.start))
        carried = sent * (1 - loss) / (1 - self.usual_loss)
        self._carried = carried if loss < 0.9 else math.inf
        self._set(now, min(0.85 * carried, 0.7 * sent), "replies are being lost")

    def _speed_up(self, now: float, window: Window) -> None:
        self._cuts.clear()
        sent = window.sent / (window.end - window.start)
        if self._limit < self.ceiling:
            near_the_edge = 0.5 * self._carried < self._limit < 1.3 * self._carried
            limit = self._limit * (1.1 if near_the_edge else 2)
            self._set(now, limit if limit < min(self.ceiling, 4 * sent + 1000) else math.inf, self.cause)

    def _set(self, now: float, limit: float, cause: str) -> None:
        self._limit, self._changed_at = max(limit, FLOOR), now
        self.cause = cause if self._limit < self.ceiling else ""
