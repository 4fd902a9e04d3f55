"""The commands that search the torrents: in the terminal, and as a site."""

import sys
from pathlib import Path

from engine.commands.options import parser_for, settings_of
from storage.search.request import HINTS, MAX_DEPTH, Search, allowed
from storage.torrents.catalog import open_filtered

HELP = {
    "min_size": ("SIZE", "such as 700MB or 1.5GiB"),
    "max_size": ("SIZE", None),
    "since": ("TIME", "first seen from then, such as 2027-01-02; UTC unless it says"),
    "until": ("TIME", "first seen by then"),
    "offset": ("N", "skip so many results"),
    "limit": ("N", f"how many to print (default: 20; at most {MAX_DEPTH})"),
}


def search_command(arguments: list[str]) -> int:
    parser = parser_for("Search the stored torrents. It is safe during a crawl.", network=False)
    parser.usage = "%(prog)s search [WORDS ...] [options]"
    parser.epilog = f"WORDS: {allowed('q')}. Without any, it lists the newest."
    for name in list(HINTS)[1:]:
        metavar, meaning = HELP.get(name, (None, allowed(name)))
        action = "append" if name == "kind" else "store"
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=meaning, action=action)
    parser.add_argument("--json", action="store_true", help="one torrent a line, as `dump --torrents` gives it")
    # The parser would take -word for an option, and -hevc for -h. A leading space hides the dash from it.
    hidden = [f" {word}" if word[:1] == "-" and word[:2] != "--" and word != "-h" else word for word in arguments]
    options, words = parser.parse_known_args(hidden)
    if unknown := [word for word in words if word.startswith("--") and word != "--"]:
        parser.error(f"unrecognized arguments: {unknown[0]}")
    query = " ".join(word.strip() for word in words if word != "--")
    search = Search.of(vars(options) | {"q": query, "kind": ",".join(options.kind or ())}, MAX_DEPTH)
    settings = settings_of(options)

    from storage.search import listing
    from storage.search.upkeep import caught_up

    with open_filtered(Path(settings.data), settings.rules()) as catalog, caught_up(catalog) as finder:
        found = finder.search(search)
        (listing.write_json if options.json else listing.write_text)(found, sys.stdout.buffer)
        sys.stdout.flush()
        print(listing.summary(found, search, finder.pending), file=sys.stderr)
    return 0


def serve_command(arguments: list[str]) -> int:
    parser = parser_for("Serve the search site, its API, RSS and Torznab. It is safe during a crawl.", network=False)
    parser.add_argument("--site", metavar="HOST:PORT", help="where to listen (default: 127.0.0.1:8080)")
    public = "let anyone in on an address other than loopback, without a password"
    parser.add_argument("--public", dest="site_public", action="store_true", default=None, help=public)
    settings = settings_of(parser.parse_args(arguments))

    from engine.serving import serve

    serve(settings)
    return 0
