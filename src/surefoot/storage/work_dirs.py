"""Find the directories that a node leaves behind: failed attempts' and batches' scratch space."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from surefoot.storage.local import files

_NAME = re.compile(
    r"([0-9]{1,18})(?:\.control|\.shared-inputs|\.value)?|batch-([0-9]{1,18})(?:\..+)?"
)


class Leftover(NamedTuple):
    """A directory that an attempt or a batch has left on a node."""

    path: str
    attempt: int
    batch: int
    """The directory belongs to either an attempt or a batch. The other id is 0."""

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def size(self) -> int:
        size = 0
        with suppress(OSError):
            for entry in files.walk(os.fsencode(self.path)):
                size += entry.stat(follow_symlinks=False).st_size
        return size


def leftovers_in(work_directory: str) -> list[Leftover]:
    with suppress(FileNotFoundError, NotADirectoryError):
        matches = filter(None, map(_NAME.fullmatch, sorted(os.listdir(work_directory))))
        return [
            Leftover(f"{work_directory}/{m[0]}", int(m[1] or 0), int(m[2] or 0)) for m in matches
        ]
    return []
