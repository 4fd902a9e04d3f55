"""How text becomes words, the same for names, paths and queries.

Scripts that are written without spaces give each character and each pair of neighbours as a word, in
reading order. Any part of such a run is then a phrase of these words, and nothing else is.
"""

import functools
import itertools
import operator
import re
import sys
import unicodedata
from typing import Any

import opencc

UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u1100-\u11ff\uac00-\ud7ff"  # Hangul
    "\u3005-\u3007\u3040-\u31ff"  # kana and Bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
)
BREAK = "/"  # survives folding, and keeps a phrase within one file or folder name
SHORT = 100  # characters, for which a call to numpy is not worth it
VERSION = f"unicode {unicodedata.unidata_version}, opencc {opencc.__version__}"
_RUN = re.compile(f"[{UNSPACED}]+")
# Other marks, such as the vowels of Hindi and the voicing of kana, are parts of letters.
_IGNORED = re.compile(
    "[\u00ad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670\u1ab0-\u1aff\u1dc0-\u1dff"
    "\u200c\u200d\u2060\u20d0-\u20ff\ufe00-\ufe0f\U000e0100-\U000e01ef]"
)
_STROKED = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe", "þ": "th"}
_converter = functools.cache(opencc.OpenCC)


def _simplified(han: str) -> str:
    """A character alone, so that it folds the same in any word."""
    if not han.encode("gb2312", "ignore"):  # 欠 is the Japanese form of 缺, but also Chinese in its own right
        han = _converter("jp2t").convert(han)
    return str(_converter("t2s").convert(han))


def _plain(char: str) -> str:
    if unicodedata.category(char)[0] not in "LNM" or char == "\u02bc":
        return " "
    return _simplified(char) if unicodedata.name(char, "").startswith("CJK") else _STROKED.get(char, char)


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        folded = unicodedata.normalize("NFC", "".join(map(_plain, _IGNORED.sub("", parts))))
        if folded.strip() and unicodedata.category(chr(code))[0] == "S":  # ™ is no part of the word before it
            folded = f" {folded} "
        self[code] = folded
        return folded


FOLDING = _Folding({ord(BREAK): BREAK})


@functools.cache
def _singles() -> Any:
    """By code point: the one that it folds to, or 0 if that is not known or not one."""
    import numpy as np  # late, since a search in the terminal seldom needs it

    return np.zeros(sys.maxunicode + 1, "<u4")


def _translated(text: str) -> str:
    """Outside ASCII, a table is twenty times as fast as `translate`."""
    if len(text) > SHORT and not text.isascii():
        codes = memoryview(text.encode("utf-32-le", "surrogatepass")).cast("I")
        if (folded := _singles().take(codes)).all():
            return str(folded.data, "utf-32-le")
        for code in {codes[at] for at in (folded == 0).nonzero()[0].tolist()}:
            _singles()[code] = ord(single) if len(single := FOLDING[code]) == 1 else 0
    return text.translate(FOLDING)


def fold(text: str) -> str:
    """Without case, accents, widths and traditional forms. All else but letters and digits is a space or a BREAK."""
    return unicodedata.normalize("NFC", _translated(text))


def _spread(run: re.Match[str]) -> str:
    chars = run[0]
    pairs = map(operator.add, chars, chars[1:])
    return f" {' '.join(itertools.chain.from_iterable(zip(chars, pairs, strict=False)))} {chars[-1]} "


def spaced(folded: str) -> str:
    """With spaces between all words."""
    return folded if folded.isascii() else _RUN.sub(_spread, folded)


def pieces(text: str) -> list[str]:
    """What stands between the spaces and the punctuation, folded."""
    return fold(text).replace(BREAK, " ").split()


def is_unspaced(char: str) -> bool:
    return bool(_RUN.match(char))
