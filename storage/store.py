"""The node store: opening it, its format, and reading it while a crawler writes."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

import lmdb
import msgspec

from storage.census import Census
from storage.compiled import Array
from storage.errors import Failure, UsageError
from storage.rows import PLACES
from storage.runs import Runs

FORMAT = 1
FILE_NAME = "nodes.lmdb"
SLICE_ROWS = 1 << 17  # what a reader holds in memory at a time
T = TypeVar("T")


class Shelf(msgspec.Struct):
    """The bookkeeping of one address family."""

    runs: dict[int, int] = {}
    census: Census = msgspec.field(default_factory=Census)
    most_rows: int = 0  # that the file has had room for
    tidy_from: int = 0  # the place where the next tidying step starts
    tidied_at: float = 0

    @property
    def rows(self) -> int:
        return sum(self.runs.values())


class Meta(msgspec.Struct):
    simulated: bool
    node_id: bytes
    shelves: tuple[Shelf, Shelf]
    snapshots: int = 0

    @classmethod
    def read(cls, txn: lmdb.Transaction) -> Self:
        return msgspec.json.decode(txn.get(b"meta") or b"", type=cls)

    def write(self, txn: lmdb.Transaction) -> None:
        txn.put(b"meta", msgspec.json.encode(self))


class Store:
    """One process opens a store once, and closes it before it forks."""

    def __init__(self, folder: Path, writable: bool = False) -> None:
        self.path = folder / FILE_NAME
        try:
            if not self.path.is_file():
                raise Failure(f"there is no store in {folder}. Crawl first, or name the right folder with --data.")
            self.env = _open(self.path, writable)
            with self.begin() as txn:
                version = bytes(txn.get(b"format") or b"")
        except (lmdb.Error, OSError) as error:
            raise Failure(f"cannot open the store: {error}") from None
        if version != b"%d" % FORMAT:
            self.env.close()
            found = f"has format {int(version)}" if version.isdigit() else "is not a dhtsweep store"
            raise Failure(f"{self.path} {found}; this version reads format {FORMAT}. Upgrade, or use another --data.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.env.close()

    def begin(self) -> lmdb.Transaction:
        while True:
            try:
                return self.env.begin(buffers=True)
            except lmdb.MapResizedError:
                self.env.set_mapsize(0)

    def meta(self) -> Meta:
        with self.begin() as txn:
            return Meta.read(txn)

    def change(self, edit: Callable[[lmdb.Transaction, Meta], T]) -> T:
        """Commit an edit together with the bookkeeping, growing the file as needed."""
        while True:
            try:
                with self.env.begin(write=True, buffers=True) as txn:
                    meta = Meta.read(txn)
                    result = edit(txn, meta)
                    meta.write(txn)
                return result
            except lmdb.MapFullError:
                self.env.set_mapsize(2 * self.env.info()["map_size"])

    def slices(self, family: int, start: int = 0, end: int = PLACES) -> Iterator[Array]:
        """Each node in a range of places once. No transaction stays open while the caller works."""
        while start < end:
            with self.begin() as txn:
                shelf = Meta.read(txn).shelves[family]
                stop = min(end, start + span_of(SLICE_ROWS, shelf.rows))
                rows = Runs(txn, family, shelf.runs).read(start, stop)
            if len(rows):
                yield rows
            start = stop


def span_of(rows: int, total: int) -> int:
    """How many places hold about `rows` of `total` rows."""
    return max(1, PLACES * rows // max(1, total))


def _open(path: Path, writable: bool) -> lmdb.Environment:
    # Where the lock file cannot be written, as on a read-only copy, read without it.
    lock = writable or os.access(f"{path}-lock", os.W_OK) or os.access(path.parent, os.W_OK)
    return lmdb.open(
        str(path), subdir=False, readonly=not writable, lock=lock, map_size=1 << 30, max_readers=512, mode=0o644
    )


@contextlib.contextmanager
def claim(folder: Path, simulated: bool) -> Iterator[Meta]:
    """Create the store if need be, and keep every other crawler out of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "crawler.lock").open("a+b", buffering=0)
    except OSError as error:
        raise Failure(f"cannot use {folder} for data: {error.strerror}. Name another folder with --data.") from None
    with lock:
        _hold(lock, folder)
        if not (folder / FILE_NAME).exists():
            _create(folder / FILE_NAME, simulated)
        with Store(folder) as store:
            meta = store.meta()
        if meta.simulated != simulated:
            holds, wanted = ("demo", "real") if meta.simulated else ("real", "demo")
            raise UsageError(f"{folder} holds {holds} data, which never mixes with {wanted} data. Use another --data.")
        yield meta


def _hold(lock: BinaryIO, folder: Path) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Failure(f"another crawler is already writing to {folder}. Stop it, or use another --data.") from None


def _create(path: Path, simulated: bool) -> None:
    """Build the store under another name, so that a crash never leaves half of one."""
    draft = path.with_suffix(".new")
    draft.unlink(missing_ok=True)
    try:
        with lmdb.open(str(draft), subdir=False, lock=False, mode=0o644) as env, env.begin(write=True) as txn:
            txn.put(b"format", b"%d" % FORMAT)
            Meta(simulated, os.urandom(20), (Shelf(), Shelf())).write(txn)
    except lmdb.Error as error:
        raise Failure(f"cannot create the store: {error}. Free some space, or use another --data.") from None
    draft.rename(path)
