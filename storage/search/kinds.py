"""What a torrent holds, judged by the endings of the files that take most of its size."""

import re
from typing import Literal, get_args

Kind = Literal["video", "tv", "movie", "audio", "image", "document", "software", "archive", "other"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_ENDINGS: dict[Kind, str] = {
    "video": "3gp asf avi divx flv m2ts m4v mkv mov mp4 mpeg mpg mts ogm ogv rm rmvb ts vob webm wmv",
    "audio": "aac ac3 aif aiff alac ape dff dsf dts flac m4a m4b mka mp2 mp3 oga ogg opus tak tta wav wma wv",
    "image": "avif bmp cr2 dng gif heic jpeg jpg jxl nef png psd svg tif tiff webp",
    "document": "azw azw3 cb7 cbr cbz chm djv djvu doc docx epub fb2 htm html mobi odt pdf ppt pptx rtf txt xls xlsx",
    "software": "apk appimage bin cab deb dll dmg exe img ipa iso jar mdf msi nsp pak pkg rpm wim xci",
    "archive": "7z bz2 gz rar tar tgz xz zip zst " + " ".join(f"r{part:02}" for part in range(100)),
}
_KIND_OF = {ending: kind for kind, endings in _ENDINGS.items() for ending in endings.split()}
_PACKED_VIDEO = re.compile(r"\b((480|720|1080|2160)p|[xh]26[45]|xvid)\b", re.IGNORECASE)
_EPISODE = re.compile(
    r"(?<![a-z0-9])(s\d{1,2}(?![0-9a-df-z])|\d{1,2}x\d\d\b|(ep?|episode|season|saison|staffel|temporada)[ ._]?\d"
    r"|(19|20)\d\d[ ._-][01]\d[ ._-][0-3]\d)| - \d{2,4}(v\d)? *[\[(.]|\]\[\d\d\]|\d[集話话화]|第.{1,3}季|сезон|серии"
)


def kinds_of(name: str, paths: list[str], sizes: list[int]) -> list[Kind]:
    """The widest first: a video is also tv if its name or its largest file's tells of an episode, or else a movie."""
    by_ending: dict[str, int] = {}
    for path, size in zip(paths, sizes, strict=True):
        ending = path.rpartition(".")[2]
        by_ending[ending] = by_ending.get(ending, 0) + size
    by_kind: dict[Kind, int] = {}
    for ending, size in by_ending.items():
        kind = _KIND_OF.get(ending.lower(), "other")
        by_kind[kind] = by_kind.get(kind, 0) + size
    kind = max(by_kind, key=by_kind.__getitem__, default="other")
    if kind != "video" and not (kind == "archive" and _PACKED_VIDEO.search(name)):
        return [kind]
    return ["video", "tv" if _EPISODE.search(f"{name}/{paths[sizes.index(max(sizes))]}".lower()) else "movie"]
