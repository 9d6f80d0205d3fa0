"""A wall clock that a test can move, for the processes that are given its variables."""

import glob

from tests.support.needs import need


class MovedClock:
    """Only the wall clock moves. The monotonic clock, which timers use, does not."""

    def __init__(self, folder):
        libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        need(libraries, "needs libfaketime: apt-get install libfaketime")
        self._file = folder / "clock-offset"
        self.env = {
            "LD_PRELOAD": libraries[0],
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_FMT": "%s",
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        self.set_offset(0)

    def set_offset(self, seconds):
        """Let the clock run this far ahead of the real one."""
        self._write(f"{seconds:+.3f}")

    def stop_at(self, timestamp):
        self._write(f"{timestamp:.0f}")

    def _write(self, setting):
        # The library reads the file at every call, so it must never see the file half written.
        staged = self._file.with_suffix(".next")
        staged.write_text(setting)
        staged.replace(self._file)
