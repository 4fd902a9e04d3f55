"""Times as users write them: ISO 8601, in UTC unless they say otherwise."""

import datetime

TIME = "an ISO 8601 time, such as 2027-01-02 or 2027-01-02T14:00Z"


def start_of(text: str) -> float:
    moment = datetime.datetime.fromisoformat(text.upper())
    return (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp()


def end_of(text: str) -> float:
    """A date alone takes in its whole day."""
    return start_of(text) + (86399 if len(text) <= len("2027-01-02") else 0)
