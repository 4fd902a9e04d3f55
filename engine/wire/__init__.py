"""KRPC bytes in and out. Does no I/O."""
