"""Queries drawn from a corpus, and their right answers from a scan that uses neither the index nor its parser."""

import random
import re
from collections.abc import Iterable
from typing import NamedTuple

from storage.search.text import UNSPACED, fold, is_unspaced
from storage.torrents.catalog import Entry

_UNIT = re.compile(f"/|[{UNSPACED}]+|[^ /{UNSPACED}]+")
_WORD = re.compile(f"[{UNSPACED}]+|[^\\W_{UNSPACED}]+")


class Question(NamedTuple):
    clauses: list[list[str]]  # one phrase of each must be there
    excluded: list[str]

    @property
    def query(self) -> str:
        wanted = (" OR ".join(f'"{text}"' if " " in text else text for text in clause) for clause in self.clauses)
        return " ".join([*wanted, *(f"-{word}" for word in self.excluded)])


def words_of(text: str) -> list[str]:
    return _WORD.findall(text)


def some_words(dice: random.Random, text: str, count: int) -> list[str]:
    """Of text without spaces, a few characters stand for a word."""
    words = words_of(text)
    chosen = dice.sample(words, min(count, len(words)))
    return [word[dice.randrange(len(word)) :][: dice.randint(2, 4)] if is_unspaced(word) else word for word in chosen]


def question(dice: random.Random, entries: list[Entry]) -> Question:
    entry, other = dice.choice(entries), dice.choice(entries)
    text, form = dice.choice([entry.name, dice.choice(entry.files()[0])]), dice.randrange(5)
    clauses = [[word] for word in some_words(dice, text, dice.randint(1, 3))]
    if form == 0:
        words = words_of(text)
        clauses[0] = [" ".join(words[dice.randrange(len(words)) :][:3])]
    if form == 1:
        clauses[0] += some_words(dice, other.name, 1)
    return Question(clauses, some_words(dice, other.name, 1) if form == 2 else [])


def _needle(phrase: str) -> str:
    text = " ".join(_UNIT.findall(fold(phrase)))
    return " " * (not is_unspaced(text[0])) + text + " " * (not is_unspaced(text[-1]))


def scan(entries: Iterable[Entry], questions: list[Question]) -> list[set[str]]:
    """The infohashes that answer each question."""
    needles = [([list(map(_needle, each)) for each in q.clauses], list(map(_needle, q.excluded))) for q in questions]
    answers: list[set[str]] = [set() for _ in questions]
    for entry in entries:
        whole = "/".join([entry.name.replace("/", " "), *entry.files()[0]])
        has = f" {' '.join(_UNIT.findall(fold(whole)))} ".__contains__
        for (clauses, excluded), answer in zip(needles, answers, strict=True):
            if all(any(map(has, clause)) for clause in clauses) and not any(map(has, excluded)):
                answer.add(entry.infohash.hex())
    return answers
