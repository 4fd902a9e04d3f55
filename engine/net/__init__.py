"""Sockets, addresses and the traffic rules."""
