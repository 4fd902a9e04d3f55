"""Stores and exports. Knows no sockets."""
