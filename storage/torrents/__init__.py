"""Torrents and infohashes: their store, their filter, and the files that carry them."""
