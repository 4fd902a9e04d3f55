"""What a search asks for, read the same way from an address and from the command line."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, get_args, get_type_hints

import msgspec
from msgspec import Meta

from storage.errors import UsageError
from storage.search.kinds import KINDS, Kind
from storage.times import TIME, end_of, start_of

MAX_DEPTH = 10_000  # results that paging reaches
MAX_PAGE = 100  # over HTTP
Sort = Literal["relevance", "date", "size", "popularity", "files"]
_SIZE = "a size in bytes, or with a unit such as 700MB or 1.5GiB"


class Search(msgspec.Struct, frozen=True):
    """Each description says what is allowed."""

    q: Annotated[str, Meta(description='words, "a phrase", -word, this OR that, an infohash or a magnet link')] = ""
    kind: Annotated[tuple[Kind, ...], Meta(description=f"any of {', '.join(KINDS)}")] = ()
    min_size: Annotated[int | None, Meta(description=_SIZE)] = None
    max_size: Annotated[int | None, Meta(description=_SIZE)] = None
    since: Annotated[int | None, Meta(description=TIME)] = None
    until: Annotated[int | None, Meta(description=TIME)] = None
    sort: Annotated[Sort, Meta(description=f"one of {', '.join(get_args(Sort))}")] = "relevance"
    order: Annotated[Literal["desc", "asc"], Meta(description="desc or asc")] = "desc"
    offset: Annotated[int, Meta(ge=0, lt=MAX_DEPTH, description=f"a whole number from 0 to {MAX_DEPTH - 1}")] = 0
    limit: Annotated[int, Meta(ge=1, description="a whole number from 1")] = 20

    @classmethod
    def of(cls, texts: Mapping[str, str | None], most: int = MAX_PAGE) -> Self:
        """A blank value counts as none, as a form sends it. A limit above `most` is cut to that."""
        values = {}
        for name, hint in HINTS.items():
            if text := (texts.get(name) or "").strip():
                try:
                    values[name] = msgspec.convert(_READERS.get(name, str.lower)(text), hint, strict=False)
                except (ValueError, OverflowError):
                    raise UsageError(f"{name} cannot be {text[:80]!r}. Allowed: {allowed(name)}.") from None
        search = cls(**values)
        return msgspec.structs.replace(search, limit=min(search.limit, most, MAX_DEPTH - search.offset))


def allowed(name: str) -> str:
    return str(get_args(HINTS[name])[-1].description)


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?) *(?:([kmgt])(i)?)?b?", text.lower())):
        raise ValueError(text)
    unit: int = (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    return min(round(float(match[1]) * unit), 1 << 63)


HINTS = get_type_hints(Search, include_extras=True)
_READERS: dict[str, Callable[[str], Any]] = {
    "q": lambda text: text.encode(errors="replace").decode(),  # a command line may hold bytes that are no text
    "kind": lambda text: sorted(set(text.lower().replace(",", " ").split())),
    "min_size": _bytes,
    "max_size": _bytes,
    "since": lambda text: int(start_of(text)),
    "until": lambda text: int(end_of(text)),
}
