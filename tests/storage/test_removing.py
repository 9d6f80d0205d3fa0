import os

import pytest

from surefoot.storage.local import files


def test_a_symlink_that_is_swapped_in_during_a_removal_is_not_followed(tmp_path, monkeypatch):
    (inner := tmp_path / "job" / "inner").mkdir(parents=True)
    (tmp_path / "job" / "file").touch()
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    may_access = files.may_access

    def swap_once_listed(path, mode):
        if path == bytes(inner) and not inner.is_symlink():
            inner.rmdir()
            inner.symlink_to(outside)
        return may_access(path, mode)

    monkeypatch.setattr(files, "may_access", swap_once_listed)
    with pytest.raises(OSError):
        files.remove(bytes(tmp_path / "job"))

    assert os.listdir(outside) == ["kept"]
