"""Decide the modification times that a job's outputs get when they are published or staged.

Tools such as samtools and make compare modification times, so an output must never look older than
the inputs that it was made from. The output's real time can be older: the input may have been
touched, made again with the same bytes, or written on a node whose clock is ahead.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from surefoot.spec.files import File

# An input that is dated further in the future than this has a wrong date. Outputs must not copy
# that date.
_MAX_CLOCK_ERROR_NS = 86_400 * 10**9


def newest(files: Iterable[File]) -> int:
    return max((file.modified_ns for file in files), default=0)


def earliest_allowed(input_dates: Iterable[int], now_ns: int) -> int:
    """Return the earliest modification time that a job's outputs may have."""
    return max((each for each in input_dates if each <= now_ns + _MAX_CLOCK_ERROR_NS), default=0)


def earliest_for_cached(from_inputs: int, published_ns: int, replaces: bool, now_ns: int) -> int:
    """Return the earliest modification time for an output that is taken from the cache.

    The output normally keeps the time that it has in the project. If it replaces another result, it
    gets the current time, because other tools would not notice new contents with an older time.
    """
    return max(from_inputs, now_ns if replaces else published_ns)


def dated(files: list[File], result: int, not_before_ns: int) -> list[File]:
    """Move earlier modification times forward to `not_before_ns`, and keep the times in order."""
    # Format 1 did not record modification times, so the result's id is the fallback. That id is the
    # time in microseconds when the attempt began.
    own = [file.modified_ns or result * 1000 if file.digest else 0 for file in files]
    moved, next_free = {0: 0}, not_before_ns
    for date in sorted(set(own) - {0}):
        if date < result * 1000 - _MAX_CLOCK_ERROR_NS:
            moved[date] = date  # The job chose this date, as `tar -x` does.
            continue
        moved[date] = max(date, next_free)
        next_free = moved[date] + 1
    return [
        file if file.modified_ns == moved[date] else replace(file, modified_ns=moved[date])
        for file, date in zip(files, own, strict=True)
    ]
