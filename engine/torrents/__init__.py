"""Finds infohashes and fetches their metadata."""
