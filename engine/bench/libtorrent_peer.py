"""libtorrent resolves a file of magnet links, for the benchmark. It prints a line for each, as `fetch` does."""

import sys
from pathlib import Path

import libtorrent

OFFLINE = {"dht_bootstrap_nodes": "", "webtorrent_stun_server": ""} | dict.fromkeys(
    ("enable_lsd", "enable_upnp", "enable_natpmp"), False
)
# Its defaults would allow 30 dials a second, and try uTP first.
UNTHROTTLED = {
    "listen_interfaces": "127.0.0.1:0",
    **dict.fromkeys(("enable_dht", "enable_outgoing_utp", "smooth_connects"), False),
    **dict.fromkeys(("connections_limit", "connection_speed", "alert_queue_size"), 1_000_000),
    "torrent_connect_boost": 255,
    "peer_connect_timeout": 4,
    "tick_interval": 100,
    "out_enc_policy": 2,  # plain text
    "alert_mask": int(libtorrent.alert_category.status),
}
PATIENCE_MS = 6000


def resolve(links: list[str], folder: str, at_once: int) -> None:
    """A torrent with no live peer is not waited for, and takes none of the places."""
    session, waiting = libtorrent.session(OFFLINE | UNTHROTTLED), links[::-1]
    room, silent_ms = at_once, 0
    while silent_ms < PATIENCE_MS:
        while room and waiting:
            torrent = libtorrent.parse_magnet_uri(waiting.pop())
            torrent.save_path, torrent.flags = folder, libtorrent.torrent_flags.upload_mode
            session.async_add_torrent(torrent)
            room -= 1
        if not session.wait_for_alert(50):
            room, silent_ms = at_once, silent_ms + 50
        for alert in session.pop_alerts():
            if isinstance(alert, libtorrent.metadata_received_alert):
                print(alert.handle.info_hash(), alert.torrent_name)
                session.remove_torrent(alert.handle)
                room, silent_ms = room + 1, 0
        sys.stdout.flush()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    resolve(path.read_text().split(), str(path.parent), int(sys.argv[2]))
