"""End a streamed reply early, in such a way that its receiver knows that it is incomplete."""

import logging


class CutShort(Exception):
    """A reply that has begun cannot be finished, for a cause that is not a bug.

    An exception is ASGI's only way to break a connection. It must not be a `SurefootError`, which
    would be turned into a second reply.
    """


def is_worth_logging(record: logging.LogRecord) -> bool:
    """Filter uvicorn's log, which would otherwise show a traceback for each `CutShort`."""
    return not (record.exc_info and isinstance(record.exc_info[1], CutShort))
