"""`merge`: join the stores of separate machines."""

import contextlib
import shutil
from pathlib import Path

from engine.commands.options import parser_for, settings_of
from engine.settings import Settings
from storage.errors import UsageError

NODES, TORRENTS = "nodes.lmdb", "torrents.lmdb"


def merge_command(arguments: list[str]) -> int:
    parser = parser_for("Add the nodes, snapshots and torrents of other data folders to --data.", network=False)
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+", help="only read; a crawl may be writing there")
    options = parser.parse_intermixed_args(arguments)
    settings = settings_of(options)
    for folder in options.folders:
        if not (folder / NODES).is_file() and not (folder / TORRENTS).is_file():
            parser.error(f"{str(folder)!r} is not a folder with {NODES} or {TORRENTS} in it")
    # A pattern such as runs/* may well take in the target.
    sources = [folder for folder in options.folders if folder.resolve() != Path(settings.data).resolve()]
    if not sources:
        parser.error(f"{settings.data} cannot be merged into itself; name the target with --data")
    _merge_nodes([folder for folder in sources if (folder / NODES).is_file()], settings)
    _merge_torrents([folder for folder in sources if (folder / TORRENTS).is_file()], settings)
    return 0


def _merge_nodes(sources: list[Path], settings: Settings) -> None:
    from storage.merge import merge
    from storage.store import Store, claim

    kinds = {}
    for folder in sources:
        with Store(folder) as source:
            kinds[source.meta().simulated] = folder
    if len(kinds) > 1:
        raise UsageError(f"{kinds[True]} holds demo data, which never mixes with the real data in {kinds[False]}.")
    if not kinds:
        return
    with claim(Path(settings.data), True in kinds), Store(Path(settings.data), writable=True) as target:
        for folder in sources:
            with Store(folder) as source:
                gain = merge(source, target, settings.quota_mb * 10**6)
            print(f"{folder}: {gain.nodes:,} new nodes, {gain.updated:,} updated, {gain.snapshots:,} snapshots.")
        nodes, responsive = map(sum, zip(*(shelf.census.total for shelf in target.meta().shelves), strict=True))
        print(f"The store has {nodes:,} nodes ({responsive:,} responsive).")


def _merge_torrents(sources: list[Path], settings: Settings) -> None:
    if not sources:
        return
    from storage.torrents.catalog import Catalog
    from storage.torrents.curator import Curator, saved_path

    target = Path(settings.data)
    with Curator(target, settings.rules(), settings.quota_mb * 10**6) as curator:
        for folder in sources:
            with Catalog(folder) as source:
                print(f"{folder}: {curator.absorb(source):,} new torrents.")
            for file in folder.glob("torrents/*/*.torrent"):
                with contextlib.suppress(ValueError):  # not a file of ours
                    entry = curator.find(bytes.fromhex(file.stem)[:20])
                    if entry and not (copy := saved_path(target, entry.infohash)).exists():
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        Path(shutil.copy(file, copy.with_suffix(".new"))).rename(copy)
        print(f"The store has {curator.count:,} torrents.")
