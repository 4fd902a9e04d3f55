"""The filter: hashes, words and patterns that keep a torrent out of the store."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

from storage.errors import UsageError

DEFAULT_WORDS = (
    *(
        f"{who} {what}"
        for who in ("child", "children", "kiddie", "kiddy", "preteen", "underage", "pedo")
        for what in ("porn", "porno", "pornography")
    ),
    "childporn",
    "preteen sex",
    "underage sex",
    "kinderporno",
    "pédopornographie",
    "pornografia infantil",
    "porno infantil",
    "детское порно",
    "儿童色情",
    "兒童色情",
    "児童ポルノ",
    "아동 포르노",
)
# These scripts put no space after a word, so each character counts as one: Thai, kana, Han, Hangul.
UNSPACED = r"\u0e01-\u0e5b\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
LETTER = rf"[^\W_{UNSPACED}]"
WORD = re.compile(rf"{LETTER}+|[{UNSPACED}]")
EDGE = rf"(?:(?<!{LETTER})|(?!{LETTER}))"
ACCENTS_AND_INVISIBLES = re.compile(r"[\u00ad\u0300-\u036f\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]+")


def _plain(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", ACCENTS_AND_INVISIBLES.sub("", unicodedata.normalize("NFKD", text)))


def _digest(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"\0".join(sorted(parts))).digest()


class Rules:
    def __init__(self, words: Iterable[str] = (), patterns: Iterable[str] = (), hashes: Iterable[bytes] = ()) -> None:
        self.hashes = frozenset(hashes)
        self._phrases: set[tuple[str, ...]] = set()
        self._patterns = []
        for word in words:
            if not (phrase := tuple(WORD.findall(_plain(word).casefold()))):
                raise UsageError(f"block_words: {word[:80]!r} has no letter or digit.")
            self._phrases.add(phrase)
        for pattern in patterns:
            try:
                whole = f"{EDGE}(?:{re.compile(_plain(pattern).removeprefix('(?i)')).pattern}){EDGE}"
                self._patterns.append(re.compile(whole, re.IGNORECASE))
            except re.error as error:
                raise UsageError(
                    f"block_patterns: {pattern[:80]!r} is not a regular expression: {error.msg}."
                ) from None
            if self._patterns[-1].search(""):
                raise UsageError(f"block_patterns: {pattern[:80]!r} matches empty text, so it would remove everything.")
        self._first_words = {phrase[0] for phrase in self._phrases}
        self._lengths = {len(phrase) for phrase in self._phrases}
        texts = [*(" ".join(phrase) for phrase in self._phrases), *(found.pattern for found in self._patterns)]
        # The store notes under these keys what it has been checked against.
        self.text_key = b"text " + _digest(text.encode() for text in texts)
        self.hash_key = b"hash " + _digest(self.hashes)

    def refuses(self, name: str, paths: list[str]) -> bool:
        whole = _plain("\0".join([name, *paths])).casefold()
        few = len(self._first_words) < 100  # then looking for each is faster than splitting the text
        suspect = any(map(whole.__contains__, self._first_words)) if few else self._first_words & {*WORD.findall(whole)}
        for text in whole.split("\0") if suspect or self._patterns else ():
            if (suspect and self._has_phrase(text)) or any(pattern.search(text) for pattern in self._patterns):
                return True
        return False

    def _has_phrase(self, text: str) -> bool:
        words = WORD.findall(text)
        starts = (at for at, word in enumerate(words) if word in self._first_words)
        return any(tuple(words[at : at + length]) in self._phrases for at in starts for length in self._lengths)
