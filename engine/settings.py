"""The settings, from config.toml and flags."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_type_hints

import msgspec
from msgspec import Meta

from engine.net.addresses import split_host_port
from engine.net.ranges import parse_range
from storage.errors import UsageError
from storage.torrents.links import read_links
from storage.torrents.rules import DEFAULT_WORDS, Rules
from storage.zone import ALLOWED, Zone

ROUTERS = ("dht.libtorrent.org:25401", "dht.transmissionbt.com:6881", "router.bt.ouinet.work:6881")
METRICS = "127.0.0.1:9881"
MAX_BOOTSTRAP = 1000
Start = Literal["ranked", "unranked", "cold"]
Rate = Literal["auto", "max"] | Annotated[float, Meta(ge=1, le=1e9)]


class Settings(msgspec.Struct, frozen=True):
    """Each description says what is allowed."""

    data: Annotated[str, Meta(min_length=1, description="the name of a folder")] = "data"
    procs: Annotated[int, Meta(ge=0, le=128, description="a whole number from 1 to 128, or 0 for the cores")] = 0
    port: Annotated[int, Meta(ge=0, le=65535, description="a whole number from 0 to 65535")] = 0
    bootstrap: Annotated[
        tuple[str, ...], Meta(max_length=MAX_BOOTSTRAP, description=f"up to {MAX_BOOTSTRAP} HOST:PORT, in a list")
    ] = ROUTERS
    rate: Annotated[Rate, Meta(description='"auto", "max" or a number from 1 to 1000000000')] = "auto"
    zone: Annotated[str, Meta(description=f"{ALLOWED}, in quotes")] = ""
    start: Annotated[Start, Meta(description='"ranked", "unranked" or "cold"')] = "ranked"
    interval: Annotated[float, Meta(ge=0, le=1e8, description="seconds, from 0 to 100000000")] = 0
    edges: Annotated[bool, Meta(description="true or false")] = False
    exclude: Annotated[tuple[str, ...], Meta(description="a list of ranges or file names")] = ()
    allow: Annotated[tuple[str, ...], Meta(description="a list of ranges such as 10.0.0.0/8")] = ()
    ipv6: Annotated[bool, Meta(description="true or false")] = True
    metrics: Annotated[str, Meta(description='HOST:PORT or "off"')] = METRICS
    expire_days: Annotated[float, Meta(gt=0, le=36500, description="a number above 0, up to 36500")] = 7
    quota_mb: Annotated[int, Meta(ge=0, description="a whole number of megabytes, or 0 for none")] = 0
    geo: Annotated[tuple[str, ...], Meta(max_length=8, description="a list of up to 8 .mmdb files")] = ()
    torrents: Annotated[bool, Meta(description="true or false")] = False
    listeners: Annotated[int, Meta(ge=0, le=256, description="a whole number from 0 to 256")] = 8
    listener_port: Annotated[int, Meta(ge=0, le=65280, description="a whole number from 0 to 65280")] = 0
    save_torrents: Annotated[bool, Meta(description="true or false")] = False
    default_filter: Annotated[bool, Meta(description="true or false")] = True
    block_words: Annotated[tuple[str, ...], Meta(max_length=100_000, description="a list of words or phrases")] = ()
    block_patterns: Annotated[
        tuple[str, ...], Meta(max_length=1000, description="a list of up to 1000 regular expressions")
    ] = ()
    block_hashes: Annotated[tuple[str, ...], Meta(description="a list of infohashes or file names")] = ()
    site: Annotated[str, Meta(description="HOST:PORT")] = "127.0.0.1:8080"
    site_password: Annotated[str, Meta(description="text in quotes")] = ""
    site_api_key: Annotated[str, Meta(description="text in quotes")] = ""
    site_hosts: Annotated[tuple[str, ...], Meta(max_length=100, description="a list of host names")] = ()
    site_rate: Annotated[float, Meta(gt=0, le=1e6, description="requests a second, above 0")] = 10
    site_public: Annotated[bool, Meta(description="true or false")] = False

    @property
    def workers(self) -> int:
        return self.procs or min(len(os.sched_getaffinity(0)), 16)

    def rules(self) -> Rules:
        words = self.block_words + (DEFAULT_WORDS if self.default_filter else ())
        hashes = (infohash for link in read_links(self.block_hashes) for infohash in link.hashes)
        return Rules(words, self.block_patterns, hashes)


_HINTS = get_type_hints(Settings, include_extras=True)


def _checked(key: str, value: Any, label: str) -> Any:
    try:
        if key in ("rate", "metrics", "start", "zone") and isinstance(value, str):
            value = value.strip().lower()
        if key == "rate" and isinstance(value, str) and value[:1].isdigit():
            value = float(value)
        value = msgspec.convert(value, _HINTS[key], strict=False)
        if key == "zone":
            Zone.of(value)
        if key == "site" or (key == "metrics" and value != "off"):
            split_host_port(value)
        for item in value if key in ("bootstrap", "allow") else ():
            split_host_port(item) if key == "bootstrap" else parse_range(item)
    except ValueError:
        allowed = get_args(_HINTS[key])[-1].description
        raise UsageError(f"{label} cannot be {repr(value)[:200]}. Allowed: {allowed}.") from None
    return value


def _from_file(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    values: dict[str, Any] = {}
    for name, value in table.items():
        key = name.lower().replace("-", "_")
        if key not in _HINTS or key in values:
            problem = "is set twice" if key in values else "is not a setting"
            raise UsageError(f"{path}: {name!r} {problem}. Allowed: {', '.join(_HINTS)}.")
        values[key] = _checked(key, value, f"{path}: {name}")
    if "data" in values:
        values["data"] = str(path.parent / Path(values["data"]).expanduser())
    for key in values.keys() & {"exclude", "geo", "block_hashes"}:
        values[key] = tuple(_beside(path, entry) for entry in values[key])
    return values


def _beside(config: Path, entry: str) -> str:
    path = config.parent / Path(entry).expanduser()
    return str(path) if os.path.exists(path) else entry


def load(config: Path | None, flags: dict[str, Any]) -> Settings:
    """Without a named file, config.toml in the current folder, or else in the checkout, applies."""
    usual = (Path("config.toml"), Path(__file__).parent.parent / "config.toml")
    path = config or next((path for path in usual if path.is_file()), None)
    values = _from_file(path) if path else {}
    for key in _HINTS:
        if flags.get(key) is not None:
            value = _checked(key, flags[key], f"--{key.replace('_', '-')}")
            values[key] = values.get(key, ()) + value if key == "exclude" else value
    return Settings(**values)
