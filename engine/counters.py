"""The fixed vocabulary of everything that a crawl counts."""

from enum import IntEnum, auto


class Count(IntEnum):
    QUERIES = 0
    FIRST_QUERIES = auto()
    WAVE_QUERIES = auto()
    REPLIES = auto()
    ERROR_REPLIES = auto()
    TIMEOUTS = auto()
    RTT_TOTAL_MS = auto()
    KNOWN = auto()  # addresses in a sweep's table
    MENTIONED = auto()  # of those, the ones named or answering in that sweep
    RESPONSIVE = auto()
    LATE_FINDS = auto()  # responsive nodes first heard of during the closing waves
    NEAR_CONTACTS = auto()  # from replies about a node's own neighbourhood, for the size estimate
    NEAR_RADIUS = auto()
    NEAR_KNOWN = auto()
    NEAR_RECAPTURED = auto()
    HANDED = auto()  # replies into a sender's pipe, and out of it
    HEARD = auto()
    FORWARDED = auto()  # contacts into a sender's pipe, and out of it
    TAKEN = auto()
    SEND_ERRORS = auto()
    # From here on, the reasons for dropping a packet or a contact.
    MALFORMED = auto()
    OVERSIZED = auto()
    UNSOLICITED_QUERY = auto()
    WRONG_TID = auto()
    REPLAYED = auto()
    FORGED_IDS = auto()
    FORBIDDEN_ADDRESS = auto()
    CROWDED_HOST = auto()
    TABLE_FULL = auto()
    SENDER_BUSY = auto()
    KERNEL = auto()


DROPS = [count for count in Count if count >= Count.MALFORMED]
