"""The query language: words, "phrases", -exclusions and OR. Any text is a valid query."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from storage.errors import UsageError
from storage.search.text import UNSPACED, pieces

MAX_CHARACTERS = 1000
MAX_WORDS = 100
Phrase = str  # folded, with single spaces
Clause = tuple[Phrase, ...]  # one of them must match
_QUOTES = '"“”„«»\uff02'
_UNIT = re.compile(rf"((?<!\S)-)?(?:[{_QUOTES}]([^{_QUOTES}]*)[{_QUOTES}]|([^\s{_QUOTES}]+))")
_APOSTROPHE = re.compile(r"(?<=\w)['\u2019\u02bc](?=\w)")

_LONG_WORD = re.compile(f"([^ {UNSPACED}]{{3,}})")  # 流浪地球1080p is two words, but 第3期 is one


class Words(NamedTuple):
    clauses: tuple[Clause, ...] = ()
    excluded: tuple[Phrase, ...] = ()
    in_order: Phrase = ""  # all that is not excluded, as it was typed

    @property
    def wanted(self) -> list[Phrase]:
        return list(dict.fromkeys(phrase for clause in self.clauses for phrase in clause))


def _spellings(text: str) -> Clause:
    """File names often leave apostrophes out."""
    return tuple(dict.fromkeys(" ".join(pieces(each)) for each in (text, _APOSTROPHE.sub("", text))))


def _unquoted(text: str) -> Iterator[Clause]:
    """Big.Buck.Bunny is three words."""
    for part in re.split("[._]", text):
        if _APOSTROPHE.search(part) and pieces(part):
            yield _spellings(part)
        else:
            yield from ((word,) for word in _LONG_WORD.sub(r" \1 ", " ".join(pieces(part))).split())


def parse(query: str) -> Words:
    if len(query) > MAX_CHARACTERS or len(pieces(query)) > MAX_WORDS:
        raise UsageError(f"a search can have up to {MAX_WORDS} words and {MAX_CHARACTERS:,} characters.")
    units = [unit for unit in _UNIT.findall(query) if pieces(unit[1] + unit[2])]
    groups: list[list[tuple[str, bool]]] = []  # of alternatives: the text, and whether it is in quotes
    excluded: list[Phrase] = []
    joining = False
    for at, (minus, quoted, bare) in enumerate(units):
        if minus:
            excluded += _spellings(quoted + bare)
        elif bare == "OR" and groups and not joining and at + 1 < len(units):
            joining = True
        elif bare != "AND" or not groups or at + 1 == len(units):
            if not joining:
                groups.append([])
            groups[-1].append((quoted + bare, bool(quoted)))
            joining = False
    clauses: list[Clause] = []
    for group in groups:
        if len(group) == 1 and not group[0][1]:
            clauses += _unquoted(group[0][0])
        else:
            clauses.append(tuple(dict.fromkeys(phrase for text, _ in group for phrase in _spellings(text))))
    in_order = " ".join(piece for minus, quoted, bare in units if not minus for piece in pieces(quoted + bare))
    return Words(tuple(dict.fromkeys(clauses)), tuple(dict.fromkeys(excluded)), in_order)


def as_title(text: str) -> str:
    """The same words, with nothing read as an operator."""
    return re.sub(rf"[{_QUOTES}]|(?<!\S)-+", " ", text).replace("OR", "or").replace("AND", "and").strip()
