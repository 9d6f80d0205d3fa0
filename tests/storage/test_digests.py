"""A cached digest is never used for a file that has changed."""

import mmap
import os
import tempfile
from hashlib import sha256
from pathlib import Path

import pytest

from surefoot.storage.local.digests import Digests, seconds_until_settled
from tests.support.harness import until

SIZE = 1_100_000


@pytest.fixture
def digests(tmp_path):
    return Digests(str(tmp_path / "digests"))


def digest_once_settled(digests, path):
    """Wait until the file is old enough for its digest to be cached, and return the digest."""
    until(lambda: not seconds_until_settled(path.stat().st_ctime_ns))
    return digests.of(bytes(path)).digest


def test_one_changed_byte_with_the_same_size_and_time_is_seen(digests, tmp_path):
    (path := tmp_path / "in").write_bytes(b"0" * SIZE)
    assert digest_once_settled(digests, path) == digests.cached(bytes(path))
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"1")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.of(bytes(path)).digest == sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("place", [None, "/dev/shm"], ids=["disk", "memory"])
def test_a_write_through_a_mapping_that_was_already_open_is_seen(digests, tmp_path, place):
    with tempfile.TemporaryDirectory(dir=place or tmp_path) as folder:
        (path := Path(folder, "in")).write_bytes(b"0" * SIZE)
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            for byte in (b"A", b"B"):
                mapped[:1] = byte
                assert digest_once_settled(digests, path) == sha256(mapped).hexdigest()
