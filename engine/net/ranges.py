"""Reads address ranges as people keep them: CIDRs, single addresses and `first - last`."""

import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path

from storage.errors import UsageError

MAX_LIST_BYTES = 512 << 20
Range = tuple[int, int, int]  # family, first address, one past the last
COMMENT = re.compile(r"#.*|//.*|(?:^|\s);.*")
ITEM = re.compile(r"[^\s,;\"']+")
JOINER = re.compile(r"\s*([-\u2013/])\s*")
NETMASKS = {2**32 - 2 ** (32 - length): length for length in range(33)}
FORMS = "an address, a CIDR such as 192.0.2.0/24 or a range such as 192.0.2.1-192.0.2.9"
DOTTED = r"\d+\.\d+\.\d+\.\d+"
ANY_ADDRESS = re.compile(r"\d\.\d|[0-9a-f]:[0-9a-f]*:|::|^\W*\d", re.IGNORECASE)
# Blocklists name their ranges: `name:first-last` (PeerGuardian), `first - last , level , name` (eMule).
NAMED_RANGE = re.compile(rf"(?:.*:)?({DOTTED}-{DOTTED})(?:\s*,\s*\d+\s*,.*)?")


def _address(text: str) -> tuple[int, int]:
    if ":" in text:
        return 1, int.from_bytes(socket.inet_pton(socket.AF_INET6, text.strip("[]")))
    try:
        return 0, int.from_bytes(socket.inet_pton(socket.AF_INET, text))
    except OSError:
        # Blocklists pad octets with zeros and mean decimal.
        return 0, int.from_bytes(socket.inet_pton(socket.AF_INET, re.sub(r"\b0+(?=\d)", "", text)))


def parse_range(text: str) -> Range:
    """Raises ValueError for anything but one address, CIDR or range."""
    try:
        if "-" in text:
            (family, first), (other, last) = map(_address, text.split("-"))
            if family != other or first > last:
                raise ValueError(text)
            return family, first, last + 1
        address, slash, prefix = text.partition("/")
        family, first = _address(address)
        bits = 128 if family else 32
        length = NETMASKS[_address(prefix)[1]] if "." in prefix else int(prefix) if slash else bits
        if not 0 <= length <= bits:
            raise ValueError(text)
    except (OSError, KeyError):
        raise ValueError(text) from None
    size = 1 << bits - length
    return family, first & -size, (first & -size) + size


def _parse_line(line: str) -> list[Range]:
    """The ranges on a line. Words may label them, but anything like an address must be one."""
    line = JOINER.sub(r"\1", COMMENT.sub("", line)).replace("\u2013", "-").strip()
    if named := NAMED_RANGE.fullmatch(line):
        return [parse_range(named[1])]
    items = ITEM.findall(line)
    labelled = len(items) > 1
    return [parse_range(item) for item in items if ANY_ADDRESS.search(item) and not (labelled and item.isdigit())]


def _read_file(path: Path) -> Iterator[Range]:
    found = False
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        words = None  # the first line without an address
        for number, line in enumerate(lines, 1):
            try:
                try:
                    ranges = [parse_range(line.strip())]
                except ValueError:
                    ranges = _parse_line(line)
                if "\0" in line:
                    raise UsageError(f"{path} is not UTF-8 text. Unpack it, or save it as UTF-8.")
                if not ranges and ITEM.search(COMMENT.sub("", line)):
                    # Titles may stand above the list; inside it, words are a mistake.
                    if found or re.search(r"\w\.\w", line):
                        raise ValueError(line)
                    words = words or f"line {number}: {line.strip()[:80]!r}"
            except ValueError:
                raise UsageError(f"{path}, line {number}: {line.strip()[:80]!r} is not {FORMS}.") from None
            found = found or bool(ranges)
            yield from ranges
    if words and not found:
        raise UsageError(f"{path}, {words} is not {FORMS}.")


def read_ranges(entries: Iterable[str]) -> Iterator[Range]:
    """Each entry is a range, or a file of them."""
    for entry in entries:
        try:
            yield parse_range(JOINER.sub(r"\1", entry.strip()))
        except ValueError:
            path = Path(entry).expanduser()
            try:
                if path.stat().st_size > MAX_LIST_BYTES:
                    raise UsageError(
                        f"{path} is larger than {MAX_LIST_BYTES >> 20} MiB, the limit for a list."
                    ) from None
                yield from _read_file(path)
            except OSError as error:
                raise UsageError(
                    f"{entry!r} is neither {FORMS}, nor a file that can be read: {error.strerror}."
                ) from None
