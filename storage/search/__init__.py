"""The search index over the torrents. It is derived from the catalog, and can be deleted at any time."""
