import os
import tempfile
from pathlib import Path

import pytest

from surefoot.storage.local.digests import Digests
from surefoot.storage.local.files import copy_quickly


@pytest.mark.parametrize("folder", [None, "/dev/shm"], ids=["same disk", "another file system"])
def test_a_large_file_is_copied_whole(tmp_path, folder):
    content, digests = os.urandom(3_000_001), Digests(str(tmp_path / "digests"))
    (source := tmp_path / "source").write_bytes(content)
    with tempfile.TemporaryDirectory(dir=folder) as other:
        target = Path(other, "target")
        copy_quickly(bytes(source), bytes(target), digests.of(bytes(source)).digest, digests)
        assert target.read_bytes() == content
