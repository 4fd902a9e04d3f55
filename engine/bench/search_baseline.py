"""The same torrents in SQLite with FTS5, laid out as magnetico does: a row for each torrent and each file.

magnetico indexes names alone. A second index also has the paths, as ours does.
"""

import contextlib
import itertools
import sqlite3
import time
from pathlib import Path

from storage.torrents.catalog import Catalog

INDEXES = ("names", "paths")
_TABLES = """
create table torrents (id integer primary key, infohash unique, name, size, file_count, first_seen, last_seen, heat);
create table files (id integer primary key, torrent, size, path);
create index files_of on files (torrent);
create virtual table names.names using fts5(name, content='');
create virtual table paths.paths using fts5(name, files, content='');
"""


def _connect(folder: Path) -> sqlite3.Connection:
    database = sqlite3.connect(folder / "rows.sqlite")
    for name in INDEXES:
        database.execute(f"attach ? as {name}", [str(folder / f"{name}.sqlite")])
    for name in ("main", *INDEXES):
        database.executescript(
            f"pragma {name}.journal_mode = off; pragma {name}.cache_size = -500000; pragma {name}.mmap_size = {1 << 40}"
        )
    return database


def build(catalog: Catalog, folder: Path, count: int) -> None:
    if folder.exists():
        return
    draft = folder.with_suffix(".new")
    draft.mkdir(exist_ok=True)
    for old in draft.iterdir():
        old.unlink()
    with contextlib.closing(_connect(draft)) as database, database:
        database.executescript(_TABLES)
        for each in itertools.islice(catalog.entries(), count):
            number, (paths, sizes) = each.number, each.files()
            row = (
                number,
                each.infohash,
                each.name,
                each.size,
                each.file_count,
                each.first_seen,
                each.last_seen,
                each.heat,
            )
            database.execute("insert into torrents values (?, ?, ?, ?, ?, ?, ?, ?)", row)
            database.executemany(
                "insert into files values (null, ?, ?, ?)", zip(itertools.repeat(number), sizes, paths)
            )
            database.execute("insert into names (rowid, name) values (?, ?)", (number, each.name))
            database.execute("insert into paths (rowid, name, files) values (?, ?, ?)", (*row[0:3:2], "\n".join(paths)))
        for name in INDEXES:
            database.execute(f"insert into {name} ({name}) values ('optimize')")
        database.commit()
        for name in INDEXES:
            database.execute(f"vacuum {name}")
    draft.rename(folder)


def disk_bytes(folder: Path, index: str) -> int:
    return sum((folder / f"{name}.sqlite").stat().st_size for name in ("rows", index))


def timed(folder: Path, index: str, queries: list[str]) -> list[float]:
    """Seconds for the best 20 of each query, in this process and without a count."""
    best = f"select rowid as id, rank from {index} where {index} match ? order by rank limit 20"
    times = []
    with contextlib.closing(_connect(folder)) as database:
        for query in queries:
            start, words = time.perf_counter(), " ".join(f'"{word}"' for word in query.split())
            database.execute(f"select * from ({best}) join torrents using (id) order by rank", [words]).fetchall()
            times.append(time.perf_counter() - start)
    return times
