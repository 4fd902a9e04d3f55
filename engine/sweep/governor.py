"""Holds the rate under what the link carries.

Most addresses never answer, so the reply share says little. Probes do: queries to nodes that have
just answered. A sequential test ends each spell of probes as good or bad. A bad spell cuts the rate
to what got through, and good ones raise it again. If cuts do not lower the loss, it is not ours.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

FLOOR = 20.0  # queries a second, enough to notice that the link is back
GOOD_PROBES, BAD_PROBES, BLACKOUT_PROBES = 80, 50, 16  # the fewest that end a spell
EARLY_SHARE, EARLY_QUERIES = 0.02, 100_000  # more probes at first, so that a small sweep learns its loss too
MARGIN = 0.05  # of loss above the usual, that a spell may have
TOLERATED, TOLERATED_SECONDS = 0.08, 900.0  # more than this counts as usual only after a trial, and for a while
RUINOUS = 0.2  # loss under which more attempts make up for a bad spell
RAISES = (1.08, 1.08, 1.08, 1.15, 1.3, 1.5, 2.0)  # for good spells in a row


def probe_share(rate: float) -> float:
    """The share of queries spent on probes: a dozen a second at 150, a hundred at 10,000."""
    return min(0.5, max(0.003, 1 / math.sqrt(rate), 8 / rate))


@dataclass
class Spell:
    start: float
    end: float
    sent: int
    probes: float
    lost: float
    peak: float = 0.0  # queries a second

    @property
    def loss(self) -> float:
        return self.lost / self.probes


class _Average:
    """A loss that starts from a guess, and forgets slowly."""

    MEMORY = 20_000  # probes

    def __init__(self, loss: float = 0.1, probes: float = 10) -> None:
        self.loss, self.probes = loss, probes

    def add(self, spell: Spell) -> None:
        weight = min(self.probes, self.MEMORY)
        self.loss, self.probes = (self.loss * weight + spell.lost) / (weight + spell.probes), weight + spell.probes


class Governor:
    def __init__(self, ceiling: float) -> None:
        self.ceiling = ceiling
        self.queue_limit = math.inf
        self._cause = ""
        self.in_doubt = False  # the last spell was ruinous, so silence proves nothing
        self.blackout_since = math.inf
        self._limit = self._before_blackout = math.inf
        self._changed_at = self._tolerated_until = -math.inf
        self._usual, self._trusted = _Average(), _Average()  # of good spells; of all but the ruinous
        self._spell: Spell | None = None
        self._bad: deque[Spell] = deque(maxlen=6)
        self._raises = 0

    @property
    def rate(self) -> float:
        return min(self.ceiling, self._limit, max(self.queue_limit, FLOOR))

    @property
    def cause(self) -> str:
        """Why the rate is under the ceiling, if it is."""
        return "round trips are growing" if self.queue_limit < min(self.ceiling, self._limit) else self._cause

    @property
    def loss(self) -> float:
        """Of the queries whose silence is believed."""
        return self._trusted.loss

    @property
    def loss_error(self) -> float:
        """What to add to the loss, to err on the high side while probes are few."""
        return math.sqrt((self.loss + 1 / self._trusted.probes) / self._trusted.probes) / 2

    def judge(self, now: float, cohort: Spell) -> float | None:
        """Take the next cohort whose replies are in. Returns the time from which silence is not to be believed."""
        if not cohort.sent:
            return None
        distrusted = None
        if self._spell and self._spell.start < self._changed_at <= cohort.start:  # another rate from here on
            distrusted = self._account(self._spell, self.in_doubt)
            self._spell = None
        spell = self._spell = self._spell or replace(cohort, sent=0, probes=0, lost=0)
        rate = cohort.sent / (cohort.end - cohort.start)
        # A wave is all probes. It must not outweigh the rest of the sweep.
        weight = min(1.0, (max(2 * probe_share(rate), EARLY_SHARE) * cohort.sent + 2) / max(cohort.probes, 1))
        spell.end, spell.sent, spell.peak = cohort.end, spell.sent + cohort.sent, max(spell.peak, rate)
        spell.probes, spell.lost = spell.probes + weight * cohort.probes, spell.lost + weight * cohort.lost
        return min(filter(None, (self._conclude(now, spell), distrusted)), default=None)

    def dropped(self, now: float, rate: float) -> None:
        """Our own sockets overflowed while sending at `rate`."""
        if now > self._changed_at + 0.5:
            self._raises = 0
            self._set(now, 0.8 * min(rate, self.rate), "the kernel drops replies")

    def _conclude(self, now: float, spell: Spell) -> float | None:
        usual = self._usual.loss if now < self._tolerated_until else min(self._usual.loss, TOLERATED)
        excess = spell.lost - (usual + MARGIN) * spell.probes
        back = self.blackout_since < math.inf and spell.probes - spell.lost >= BLACKOUT_PROBES / 4
        blackout = spell.lost == spell.probes >= BLACKOUT_PROBES
        bad = blackout or (excess > 7 + 30 * usual and spell.probes >= BAD_PROBES and not back)
        if not bad and not back and (spell.probes < GOOD_PROBES or excess > -2):
            return None
        self._spell = None
        if back:
            self.blackout_since = math.inf
            self._set(now, self._before_blackout / 2, self._cause)
            self._raises = len(RAISES) // 2
            return spell.start
        if blackout:
            self.blackout_since = min(self.blackout_since, spell.start)
        if spell.start >= self._changed_at:
            self._back_off(now, spell, usual) if bad else self._speed_up(now, spell)
        self.in_doubt = bad and spell.loss > max(RUINOUS, self.loss + 2 * MARGIN)
        if not bad:
            self._usual.add(spell)
        return self._account(spell, self.in_doubt)

    def _account(self, spell: Spell, ruinous: bool) -> float | None:
        if not ruinous:
            self._trusted.add(spell)
        return spell.start if ruinous else None

    def _back_off(self, now: float, spell: Spell, usual: float) -> None:
        spell.peak = min(spell.peak, self.rate)
        if not self.in_doubt and self.blackout_since >= spell.start:
            self._before_blackout = spell.peak
        for earlier in self._bad:
            # Were the link the cause, it would carry no more at the higher rate than it does now.
            foretold = 1 - (1 - spell.loss) * spell.peak / earlier.peak
            no_better = abs(earlier.loss - spell.loss) < (foretold - spell.loss) / 3
            if earlier.peak > 1.5 * spell.peak and no_better and max(spell.loss, earlier.loss) < 0.6:
                loss = (spell.lost + earlier.lost) / (spell.probes + earlier.probes)
                self._usual, self._tolerated_until = _Average(loss, GOOD_PROBES), now + TOLERATED_SECONDS
                if loss > RUINOUS:
                    self._trusted = _Average(loss, GOOD_PROBES)
                self._bad.clear()
                self._set(now, math.inf, "")
                return
        if self._limit < self.ceiling:  # the first bad spell may hold the moment when the trouble began
            self._bad.append(spell)
        self._raises = 0
        carried = 0.9 * (1 - spell.loss) / (1 - usual)
        self._set(now, spell.peak * min(max(carried, 0.1), 0.8), "replies are being lost")

    def _speed_up(self, now: float, spell: Spell) -> None:
        if self._limit < self.ceiling:
            limit = self._limit * RAISES[min(self._raises, len(RAISES) - 1)]
            self._raises += 1
            if self._raises > 2:
                self._bad.clear()
            unused = limit > 4 * spell.peak + 1000
            self._set(now, math.inf if unused or limit >= self.ceiling else limit, self._cause)

    def _set(self, now: float, limit: float, cause: str) -> None:
        self._limit, self._changed_at = max(limit, FLOOR), now
        self._cause = cause if self._limit < self.ceiling else ""
