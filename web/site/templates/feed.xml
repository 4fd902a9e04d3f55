<?xml version="1.0" encoding="UTF-8"?>
<rss version="2.0" xmlns:torznab="http://torznab.com/schemas/2015/feed">
<channel>
<title>dhtsweep: {{ search.q or "all torrents" }}</title>
<link>{{ base }}</link>
<description>Torrents from the Mainline DHT</description>
<torznab:response offset="{{ search.offset }}" total="{{ found.total }}"/>
{% for entry, kind in found.hits %}
{% set magnet, infohash = entry.magnet, entry.infohash.hex() %}
<item>
<title>{{ entry | name }}</title>
<guid isPermaLink="false">{{ infohash }}</guid>
<link>{{ magnet }}</link>
<comments>{{ base }}torrent/{{ infohash }}</comments>
<pubDate>{{ entry.first_seen | rfc822 }}</pubDate>
{# Readers take a description for HTML, so it holds nothing from the network. #}
<description>{{ entry.size | size }} in {{ entry.file_count | counted("file") }}</description>
<category>{{ kind }}</category>
<enclosure url="{{ magnet }}" length="{{ entry.size }}" type="application/x-bittorrent"/>
<torznab:attr name="category" value="{{ categories[kind] }}"/>
<torznab:attr name="size" value="{{ entry.size }}"/>
<torznab:attr name="files" value="{{ entry.file_count }}"/>
<torznab:attr name="infohash" value="{{ infohash }}"/>
<torznab:attr name="magneturl" value="{{ magnet }}"/>
{% if entry.seeders is not none %}
<torznab:attr name="seeders" value="{{ entry.seeders }}"/>
<torznab:attr name="peers" value="{{ entry.seeders + entry.leechers }}"/>
{% endif %}
</item>
{% endfor %}
</channel>
</rss>
