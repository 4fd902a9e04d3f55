"""The crawler: wire format, sockets, sweep, processes, metrics and the simulated network."""

VERSION = "0.2.0"
