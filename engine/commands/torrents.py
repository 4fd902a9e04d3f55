"""`import` and `fetch`: add given torrents to the store."""

from pathlib import Path

from engine.commands.options import parser_for, settings_of


def import_command(arguments: list[str]) -> int:
    parser = parser_for("Add torrents to the store. It is safe during a crawl.", network=False)
    parser.add_argument("files", metavar="FILE", nargs="+", help=".torrent files, folders of them, or JSON Lines")
    options = parser.parse_args(arguments)
    paths = [Path("/dev/stdin" if name == "-" else name) for name in options.files]
    for path in paths:
        if not path.exists():
            parser.error(f"there is no file {str(path)!r}")
    settings = settings_of(options)
    rules = settings.rules()

    from storage.torrents.curator import Curator
    from storage.torrents.importing import Import

    with Curator(Path(settings.data), rules, settings.quota_mb * 10**6) as curator:
        job = Import(curator)
        job.run(paths)
        others = ("known", "filtered", "private", "unreadable")
        counts = "".join(f", {job.counts[name]:,} {name}" for name in others if job.counts[name])
        print(f"Torrents: {job.counts['stored']:,} new{counts}. The store has {curator.count:,}.")
    return 2 if job.counts["unreadable"] else 0
