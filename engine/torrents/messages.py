"""What the torrent processes tell each other, as MessagePack. An address is in compact form: 6 or 18 bytes."""

from enum import IntEnum, auto

import msgspec

from storage.torrents.record import State, Torrent


class Tips(msgspec.Struct, array_like=True):
    """To the indexer, from senders and listeners."""

    sightings: bytes
    rests: bytes = b""
    announces: list[tuple[bytes, bytes]] = []  # a hash and its peer, which is never stored


class Job(msgspec.Struct, array_like=True, gc=False):
    infohash: bytes
    peers: list[bytes] = []
    look_up: bool = True
    fetch: bool = True  # or only count its swarm


class Outcome(msgspec.Struct, array_like=True):
    infohash: bytes
    state: State = State.WAITING
    setback: int = 0  # a Setback, or 0 if it did not fail or nobody could be asked
    torrent: Torrent | None = None
    info: bytes = b""  # if .torrent files are saved
    swarm: tuple[int, int] | None = None  # seeders and leechers


class Report(msgspec.Struct, array_like=True):
    """From a fetcher, which then waits for a list of jobs."""

    fetcher: bytes  # new with each life
    room: int
    outcomes: list[Outcome]
    can_look_up: bool = True  # without a node to start from, it can still dial announced peers


class Funnel(IntEnum):
    SEEN = 0  # hashes new to the store
    TRIED = auto()
    WITH_PEERS = auto()
    CONNECTED = auto()
    FETCHED = auto()
    STORED = auto()
    # From here on, why a fetched torrent was not stored, and why an attempt failed.
    FILTERED = auto()
    PRIVATE = auto()
    INVALID = auto()
    NO_PEERS = auto()
    UNREACHABLE = auto()
    STALLED = auto()
    REFUSED = auto()
    BAD_DATA = auto()
    # From here on, traffic.
    SIGHTINGS = auto()
    LOOKUP_QUERIES = auto()
    DIALS = auto()
    ANNOUNCES = auto()
    LISTENER_REPLIES = auto()
    LISTENER_REFUSALS = auto()


STAGES = [count for count in Funnel if count < Funnel.FILTERED]
LOSSES = [count for count in Funnel if Funnel.FILTERED <= count < Funnel.SIGHTINGS]
TRAFFIC = [count for count in Funnel if count >= Funnel.SIGHTINGS]
encode = msgspec.msgpack.encode
decode_tips = msgspec.msgpack.Decoder(Tips).decode
decode_report = msgspec.msgpack.Decoder(Report).decode
decode_jobs = msgspec.msgpack.Decoder(list[Job]).decode
