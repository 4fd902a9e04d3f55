"""libtorrent resolves a file of magnet links, for the benchmark. It prints a line for each, as `fetch` does."""

import resource
import sys
import time
from collections import OrderedDict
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
PATIENCE = 10.0  # seconds, after which a torrent makes room for another


def resolve(links: list[str], folder: str, at_once: int) -> None:
    session, waiting, room = libtorrent.session(OFFLINE | UNTHROTTLED), links[::-1], at_once
    running: OrderedDict[object, float] = OrderedDict()  # when each was added
    while waiting or room < at_once:
        while room and waiting:
            torrent = libtorrent.parse_magnet_uri(waiting.pop())
            torrent.save_path, torrent.flags = folder, libtorrent.torrent_flags.upload_mode
            session.async_add_torrent(torrent)
            room -= 1
        session.wait_for_alert(50)
        ended = []
        for alert in session.pop_alerts():
            if isinstance(alert, libtorrent.add_torrent_alert):
                running[alert.handle] = time.monotonic()
            elif isinstance(alert, libtorrent.metadata_received_alert) and running.pop(alert.handle, 0.0):
                print(alert.handle.info_hash(), alert.torrent_name)
                ended.append(alert.handle)
        while running and next(iter(running.values())) + PATIENCE < time.monotonic():
            ended.append(running.popitem(last=False)[0])
        for handle in ended:
            session.remove_torrent(handle)
        room += len(ended)
        sys.stdout.flush()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    path = Path(sys.argv[1])
    resolve(path.read_text().split(), str(path.parent), int(sys.argv[2]))
