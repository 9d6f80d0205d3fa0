"""What a worker and its node tell each other. Messages are tuples, encoded with `marshal`.

The keeper sends one `Request` at a time on a socket, and the worker answers with a `Reply`. The
agent builds the request, and the keeper does not look inside it. A keeper outlives an upgrade and
then starts workers from the new files, so the fields of a reply must never change.

This module and `main.py` must load in an old Python, so that they can report that it is too old.
"""

from __future__ import annotations

import marshal
import os
import resource
from collections import namedtuple

SOCKET = 99
"""The worker's descriptor for the socket. A step's `setup` is unlikely to use so high a number."""
MARSHAL_VERSION = 4
MAX_MESSAGE_BYTES = 96 << 10
"""A longer request is put in a file, and the message is then only that file's path."""
MAX_INLINE_BYTES = 16 << 10
"""A pickle up to this size travels in messages and is kept in the ledger. It needs no file."""
MAX_EXCEPTION_BYTES = 20_000
"""The limit on a pickled exception, and also on the text of its traceback."""
FOLDER = ".surefoot-call"
"""The folder in an attempt's directory for the pickles that are not inline."""
VALUE_FILE, EXCEPTION_FILE = FOLDER + "/value", FOLDER + "/exception"
BOOTSTRAP = """\
def start():
    import sys
    del globals()["start"]
    sys.path[:] = filter(None, sys.path)
    package = sys.modules["surefoot_python_worker"] = type(sys)("surefoot_python_worker")
    package.__path__ = [sys.argv[1]]
    __import__("surefoot_python_worker.main").main.serve(sys.argv[2:])
start()
"""
"""The argument of `python -c`. The next is this package's directory, and then any request's path.

It leaves `__main__` empty, and keeps a user's `pickle.py` from hiding the standard library's.
"""

# `typing.NamedTuple` would make every worker import `typing` before it can check its version.
Request = namedtuple(
    "Request",
    [
        "python",  # The version that the call was made with, such as "3.11".
        "forks",  # Whether the call gets a process of its own.
        "project",  # The directory to run in, if it exists and the worker is not there already.
        "directory",  # The attempt's directory, which may not exist yet.
        "variables",
        "setup",  # A piece, which is a pickle or the path of one in `directory`.
        "function",  # A piece.
        "arguments",  # Pieces, to be read as one stream.
        "values",  # A piece for each of the other calls' values among the arguments.
        "paths",  # A path, or a list of paths, for each file among the arguments.
        "links",  # The symlinks to create in `directory`, each with its target.
    ],
)
Outcome = namedtuple(
    "Outcome",
    [
        "data",  # The pickled value or exception. It is empty if the value is in its file.
        "evidence",
        "has_failed",
    ],
)
Reply = namedtuple(
    "Reply",
    [
        "outcome",  # An encoded `Outcome`. It is empty if the call's process ended too early.
        "wait_status",
        "cpu_seconds",  # Of the worker and its children, since the worker started.
        "peak_bytes",
        "peak_is_bound",  # Whether the peak may be that of an earlier call.
        "stays",  # Whether the worker can take another call. If not, it exits.
    ],
)


def receive() -> bytes:
    """Wait for the keeper's next message. It is empty if the worker is to exit."""
    return os.read(SOCKET, MAX_MESSAGE_BYTES)


def decode_request(message: bytes) -> Request:
    fields = marshal.loads(message)
    if isinstance(fields, str):
        with open(fields, "rb") as file:
            fields = marshal.load(file)
    return tuple.__new__(Request, fields)


def send_reply(outcome: Outcome, stays: bool) -> None:
    """Report on a call that ran in the worker's own process."""
    own = resource.getrusage(resource.RUSAGE_SELF)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    encoded, status = marshal.dumps(tuple(outcome), MARSHAL_VERSION), outcome.has_failed << 8
    reply = encoded, status, seconds, own.ru_maxrss << 10, True, stays
    os.write(SOCKET, marshal.dumps(reply, MARSHAL_VERSION))
