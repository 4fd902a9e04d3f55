"""A zone: the IDs that start with some bits."""

import re
from typing import NamedTuple, Self

MAX_ZONE_BITS = 24
ALLOWED = f"up to {MAX_ZONE_BITS} binary digits, such as 010110"


class Zone(NamedTuple):
    bits: int = 0
    prefix: int = 0  # as the top 32 bits of an ID

    @classmethod
    def of(cls, text: str) -> Self:
        if not re.fullmatch(f"[01]{{0,{MAX_ZONE_BITS}}}", text):
            raise ValueError(text)
        return cls(len(text), int(text.ljust(32, "0"), 2))

    @property
    def mask(self) -> int:
        return -1 << 32 - self.bits & 0xFFFFFFFF

    def shared_with(self, other: Self) -> Self | None:
        outer, inner = sorted((self, other))
        return inner if inner.prefix & outer.mask == outer.prefix else None

    def __str__(self) -> str:
        return f"{self.prefix:032b}"[: self.bits]
