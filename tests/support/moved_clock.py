"""A wall clock that a test can move, for the processes that are given its variables."""

import glob
import time

from tests.support.needs import need


class MovedClock:
    """Only the wall clock moves, and it keeps running from wherever it is put."""

    def __init__(self, folder):
        libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        need(libraries, "needs libfaketime: apt-get install libfaketime")
        self._file = folder / "clock-offset"
        self.env = {
            "LD_PRELOAD": libraries[0],
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self.set_offset(0)

    def set_offset(self, seconds):
        """Put the clock this far ahead of the real one."""
        self._offset_seconds = seconds
        # The library reads the file at every call, so it must never see the file half written.
        staged = self._file.with_suffix(".next")
        staged.write_text(f"{seconds:+.3f}")
        staged.replace(self._file)

    def move_to(self, timestamp):
        self.set_offset(timestamp - time.time())

    def now(self):
        return time.time() + self._offset_seconds
