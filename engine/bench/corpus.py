"""Made-up torrents with the statistics of real ones: skewed words, about 30 files each, and six scripts.

A block of them depends only on its number, so any part of a corpus can be made again.
"""

import functools
import itertools
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from storage.torrents.curator import Curator
from storage.torrents.record import HALF_LIFE, Torrent
from storage.torrents.rules import Rules

BLOCK = 5000
START, SECONDS_EACH = 1_735_689_600, 6  # the first was seen in 2025, and ten million take two years
COMMON = "the of and a in to love you my on i for is with me it night man life world new from la de one time live"
# Script: its share of the torrents, its words, the letters they are made of, and what stands between them.
SCRIPTS = {
    "latin": (
        0.62,
        1_000_000,
        [a + b + c for c in ("", "n", "r", "s") for a in "tsrnlmdbkpghfvw" for b in "aeoiu"],
        " ",
    ),
    "accented": (0.05, 100_000, [a + b for a in "tsrnlmdçcpñ" for b in "aeoiuéèüöá"], " "),
    "cyrillic": (0.12, 300_000, [a + b for a in "нтсрвлкмдпзбгч" for b in "оеаиуяы"], " "),
    "han": (0.13, 100_000, [bytes([0xB0 + i % 39, 0xA1 + i // 39]).decode("gb2312") for i in range(3600)], ""),
    "japanese": (
        0.06,
        60_000,
        [*map(chr, [*range(0x3042, 0x3094), *range(0x30A2, 0x30F4)]), *"時間東京愛戦姫物語劇場"],
        "",
    ),
    "hangul": (0.02, 50_000, [chr(0xAC00 + i * 4) for i in range(1200)], " "),
}
QUALITIES = ["1080p"] * 9 + ["720p"] * 5 + ["2160p"] * 2 + ["480p", "XviD"]
SOURCES = ["WEB-DL", "WEBRip", "BluRay", "BluRay", "HDTV", "BDRip", "DVDRip", "WEB"]
CODECS = ["x264", "x264", "x265", "H.264", "HEVC", "AAC.x264", "DDP5.1.H.264"]
SUBTITLES = ["English", "Spanish", "French", "German", "Russian", "Chinese"]


def _skewed(random: np.random.Generator, size: int, count: int, flat: float) -> list[int]:
    """Zipf's law: rank r comes in proportion to 1 / (r + flat)."""
    return list((flat * ((size + flat) / flat) ** random.random(count) - flat).astype(int).clip(0, size - 1).tolist())


@functools.cache
def _vocabulary(script: str) -> list[str]:
    _, size, letters, _ = SCRIPTS[script]
    random = np.random.default_rng(size + len(letters))
    shortest = {"han": 1, "japanese": 2}.get(script, 2)
    lengths = (shortest + random.binomial(2, np.linspace(0.4, 0.8, size))).tolist()
    drawn = iter([letters[i] for i in _skewed(random, len(letters), sum(lengths), 20)])
    words = ["".join(itertools.islice(drawn, length)).capitalize() for length in lengths]
    return [*COMMON.title().split(), *words] if script == "latin" else words


class _Maker:
    def __init__(self, block: int) -> None:
        self.dice, self._random = random.Random(block), np.random.default_rng(block)
        self._titles = {script: self._endless(script) for script in SCRIPTS}
        self._noise = self._random.lognormal(0, 0.35, 40_000)

    def _endless(self, script: str) -> Iterator[str]:
        words, gap = _vocabulary(script), SCRIPTS[script][3]
        while True:
            ends = (1 + self._random.binomial(5, 0.36, 500)).cumsum().tolist()
            drawn = [words[i] for i in _skewed(self._random, len(words), ends[-1], 3)]
            yield from [gap.join(drawn[start:end]) for start, end in itertools.pairwise([0, *ends])]

    def _many(self, least: int, tail: float) -> int:
        return min(int(least * self.dice.paretovariate(tail)), 20_000)

    def _sizes(self, count: int, usual: float) -> list[int]:
        start = self.dice.randrange(20_000)
        return list((self._noise[start : start + count] * usual * self.dice.uniform(0.3, 2)).astype(int).tolist())

    def torrent(self, script: str, form: float) -> tuple[str, list[str], list[int]]:
        titles, pick = self._titles[script], self.dice.choice
        title, year, latin = next(titles), int(2027 - self.dice.expovariate(0.08)), self._titles["latin"]
        if form < 0.52:
            group = _vocabulary("latin")[int(5000 ** self.dice.random()) + 100].upper()
            tags, title = f"{pick(QUALITIES)}.{pick(SOURCES)}.{pick(CODECS)}-{group}", title.replace(" ", ".")
            return self._video(title, year, tags, form / 0.52, titles)
        if form < 0.72:
            ending, albums = pick(["mp3", "mp3", "flac"]), self._many(3, 1.8) if form < 0.57 else 1
            folders = [f"{year - i % 30} - {next(titles)}/" for i in range(min(albums, 500))] if albums > 1 else [""]
            paths = [f"{at}{n:02} - {next(titles)}.{ending}" for at in folders for n in range(1, pick(range(9, 19)))]
            sizes = self._sizes(len(paths), 3e7 if ending == "flac" else 8e6)
            name = f"{next(titles)} - {title} ({year}) [{ending.upper()}]"
            return name, [*paths, *(f"{at}cover.jpg" for at in folders)], sizes + self._sizes(len(folders), 3e5)
        if form < 0.80:
            stem, first = pick(["IMG_", "DSC", "page ", "", f"{title} "]), pick([1, 1, self.dice.randrange(9000)])
            paths = [f"{stem}{n:04}.jpg" for n in range(first, first + self._many(55, 1.7))]
            return f"[{next(titles)}] {title}", paths, self._sizes(len(paths), 2e6)
        if form < 0.89:
            count = self._many(15, 1.4) if form < 0.82 else 1
            paths = [f"{next(titles)} - {next(titles)}.{pick(['pdf', 'epub'])}" for _ in range(count)]
            return f"{title} ({year})" if count > 1 else paths[0], paths, self._sizes(count, 6e6)
        name = f"{title} v{pick(range(1, 20))}.{pick(range(10))} {pick(['x64', 'Portable', 'Repack', 'Linux'])}"
        if form < 0.95:
            return f"{name}.zip", [f"{name}.zip"], self._sizes(1, 5e8)
        folders = [f"{pick(['data', 'bin', 'assets', 'lib'])}/{next(latin).lower()}/" for _ in range(6)]
        files = (next(latin).lower().replace(" ", "_") for _ in range(self._many(45, 1.5)))
        paths = [f"{folders[n // 9 % 6]}{file}.{('dll', 'pak', 'xml')[n % 3]}" for n, file in enumerate(files)]
        return name, paths, self._sizes(len(paths), 2e7)

    def _video(
        self, title: str, year: int, tags: str, form: float, titles: Iterator[str]
    ) -> tuple[str, list[str], list[int]]:
        season, ending = f"S{int(self.dice.paretovariate(1.2)) % 30:02}", self.dice.choice(["mkv", "mkv", "mp4"])
        if form < 0.25:
            name, episodes = f"{title}.{season}.{tags}", range(1, self.dice.randrange(8, 27))
            stems = [f"{title}.{season}E{n:02}.{next(titles).replace(' ', '.')}.{tags}" for n in episodes]
        else:
            middle = f"{season}E{self.dice.randrange(1, 25):02}" if form < 0.55 else year
            stems = [name := f"{title}.{middle}.{tags}"]
        paths, sizes = [f"{stem}.{ending}" for stem in stems], self._sizes(len(stems), 1.5e9)
        if self.dice.random() < 0.4:
            languages = SUBTITLES[: self.dice.randrange(1, 7)]
            extras = [f"{name}.nfo", *(f"Subs/{stem}/{language}.srt" for stem in stems for language in languages)]
            return name, paths + extras, sizes + self._sizes(len(extras), 6e4)
        return paths[0] if len(paths) == 1 else name, paths, sizes


def block(number: int) -> list[Torrent]:
    maker, torrents = _Maker(number), []
    dice = maker.dice
    for at, script in enumerate(dice.choices(list(SCRIPTS), [share for share, *_ in SCRIPTS.values()], k=BLOCK)):
        first = START + (number * BLOCK + at) * SECONDS_EACH
        last = first + int(dice.expovariate(1 / (30 * 86400)) % (40 * 86400))
        heat = last / HALF_LIFE + dice.expovariate(0.7)
        swarm = (int(dice.paretovariate(1)) % 5000, dice.randrange(9), last) if at % 3 else (0, 0, 0)
        torrents.append(
            Torrent(dice.randbytes(20), *maker.torrent(script, dice.random()), b"", [], first, last, heat, swarm)
        )
    return torrents


def fill(folder: Path, count: int) -> None:
    """Top a store up to `count` torrents, rounded up to whole blocks. No filter applies."""
    with Curator(folder, Rules()) as curator:
        for number in range(curator.last_number // BLOCK, -(-count // BLOCK)):
            curator.add(block(number))
