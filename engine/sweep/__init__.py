"""Whom to ask, for what, and when to stop. Takes packets and the time; does no I/O."""
