"""Where a search's words are in a torrent: the parts of a text to highlight, and the files that match."""

import bisect
import itertools
import operator
import re
import unicodedata
from collections.abc import Iterator

from storage.search.text import BREAK, FOLDING, UNSPACED, fold, is_unspaced, pieces, spaced
from storage.search.words import Words

_UNIT = re.compile(f"[{UNSPACED}]+|[^ {BREAK}{UNSPACED}]+")


def _padded(folded: str) -> str:
    return f" {' '.join(spaced(folded).replace(BREAK, f' {BREAK} ').split())} "


def _needle(phrase: str) -> re.Pattern[str]:
    """Finds where the phrase may be, and little else."""
    word = max(_UNIT.findall(phrase), key=len)
    return re.compile(word if is_unspaced(word) else f"{word}(?![a-z0-9])(?<![a-z0-9]{word})")


class Marker:
    def __init__(self, words: Words) -> None:
        self._words = words
        self._clauses = [[_padded(phrase) for phrase in clause] for clause in words.clauses]
        self._units = {unit for phrase in words.wanted for unit in _UNIT.findall(phrase)}
        self._runs = [unit for unit in self._units if is_unspaced(unit)]

    def split(self, text: str) -> list[str]:
        """Plain and marked parts by turns, a plain one first."""
        text = unicodedata.normalize("NFC", text)
        ends = list(itertools.accumulate(map(len, map(FOLDING.__getitem__, map(ord, text)))))
        cuts = [0]
        for start, end in sorted(self._spans(text.translate(FOLDING))):
            first, last = bisect.bisect_right(ends, start), bisect.bisect_left(ends, end) + 1
            if len(cuts) > 1 and first <= cuts[-1]:
                cuts[-1] = max(cuts[-1], last)
            else:
                cuts += [first, last]
        return [text[start:end] for start, end in itertools.pairwise([*cuts, len(text)])]

    def _spans(self, folded: str) -> Iterator[tuple[int, int]]:
        yield from (unit.span() for unit in _UNIT.finditer(folded) if unit[0] in self._units)
        for run in self._runs:
            at = -1
            while (at := folded.find(run, at + 1)) >= 0:
                yield at, at + len(run)

    def explains(self, name: str) -> bool:
        """Whether the name alone has all the words."""
        return len(self._met(" ".join(pieces(name)))) == len(self._clauses)

    def files(self, paths: list[str], most: int, name: str = "") -> list[int]:
        """Which paths have words that the name lacks, those with the most first. A word gives up to `most` paths."""
        lacking = set(range(len(self._words.clauses))) - self._met(" ".join(pieces(name)))
        whole = fold(BREAK.join(paths))  # at once, which is far faster
        inner = itertools.accumulate(map(str.count, paths, itertools.repeat(BREAK)))
        ends = list(map(operator.add, inner, itertools.count(1)))  # how many parts there are up to each path's end
        suspects = set()
        for phrase in {phrase for at in lacking for phrase in self._words.clauses[at]}:
            at = part = 0
            for found in itertools.islice(_needle(phrase).finditer(whole), most):
                at, part = found.start(), part + whole.count(BREAK, at, found.start())
                suspects.add(bisect.bisect_right(ends, part))
        met = {index: len(self._met(fold(paths[index])) & lacking) for index in sorted(suspects)}
        return sorted(filter(met.get, met), key=lambda index: -met[index])

    def _met(self, folded: str) -> set[int]:
        text = _padded(folded)
        return {at for at, clause in enumerate(self._clauses) if any(phrase in text for phrase in clause)}
