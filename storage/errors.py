"""Failures that the user can act on. Each is shown as one line, without a traceback."""


class Failure(Exception):
    """The job could not be done."""

    exit_status = 1


class UsageError(Failure):
    """An option, setting or input file is wrong."""

    exit_status = 2
