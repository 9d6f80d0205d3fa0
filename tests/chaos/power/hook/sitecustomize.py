"""Pause or skip Surefoot's syncs from outside. Python runs this at start-up, from `PYTHONPATH`.

While a pause is wanted, the file that `CHAOS_PAUSE` names has three lines: a number N, a pattern,
and the path of a reply. The Nth sync of a matching path writes the reply and waits, so that the
power can be cut just before that sync. A path that matches `CHAOS_UNSYNCED` is never synced, which
shows whether the checks notice a missing sync.
"""

import os
import re
import time

_PAUSE_SECONDS = 1.0
_matches_by_request = {}


def _pause_if_wanted(path):
    try:
        with open(os.environ["CHAOS_PAUSE"]) as file:
            request = file.read()
    except FileNotFoundError:
        return
    number, pattern, reply_path = request.splitlines()
    if re.search(pattern, path):
        _matches_by_request[request] = _matches_by_request.get(request, 0) + 1
        if _matches_by_request[request] >= int(number):
            with open(reply_path, "a") as reply:
                print(path, file=reply)
            # The pause ends by itself, because the test may be waiting for this process to answer.
            time.sleep(_PAUSE_SECONDS)


def _hooked(sync):
    def hooked_sync(descriptor):
        number = descriptor if isinstance(descriptor, int) else descriptor.fileno()
        path = os.readlink(f"/proc/self/fd/{number}")
        unsynced = os.environ.get("CHAOS_UNSYNCED")
        if not (unsynced and re.search(unsynced, path)):
            _pause_if_wanted(path)
            sync(descriptor)

    return hooked_sync


os.fsync, os.fdatasync = _hooked(os.fsync), _hooked(os.fdatasync)
