"""One sweep across a Ray cluster. Ray places the zones and retries them; each host runs the ordinary engine."""
