"""The search site: pages, a JSON API, RSS and Torznab."""
