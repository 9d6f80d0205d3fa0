"""What users are told when a pool's nodes share no file system with them."""

import pytest

from surefoot.client.planning import copy_warnings

pytestmark = pytest.mark.one_ledger
MOUNTS = r"""/dev/sda1 / ext4 rw 0 0
nfsd /proc/fs/nfsd nfsd rw 0 0
filer:/home /home nfs4 rw,vers=4.2 0 0
10.0.0.1@o2ib:/fs /lab\040data lustre rw,flock 0 0
"""


def test_a_pool_with_nothing_shared_is_asked_about(sf, pools):
    assert "add this to the pool's file: shared: [" in pools.apply().err
    assert pools.apply(shared=[str(sf.work)]).err == ""


def test_the_network_file_systems_of_this_machine_are_suggested(tmp_path, monkeypatch):
    (table := tmp_path / "mounts").write_text(MOUNTS)
    monkeypatch.setattr(copy_warnings, "_MOUNT_TABLE", table)
    said = copy_warnings.nothing_shared_warning("hpc", "/home/ada")
    assert "/home (nfs4), /lab data (lustre)" in said
    assert said.endswith('shared: ["/home", "/lab data"]')


@pytest.mark.slow
def test_a_large_copy_is_announced_unless_it_is_not_needed(sf, pools):
    def announced(size, *flags):
        with (sf.work / "reads").open("wb") as file:
            file.truncate(size)
        said = sf("run", *flags, "--input", "reads", "--output", "out", "--", "touch", "out").err
        return "will be copied into the server's store" in said

    sf.configure("cpus: 0")
    pools.apply(shared=[str(sf.work)])
    assert not announced(64 << 20, "--dry-run")
    pools.apply()
    assert not announced((64 << 20) - 1, "--dry-run")
    assert announced(64 << 20, "--dry-run") and announced(64 << 20)
    assert not announced(64 << 20, "--dry-run"), "the store has it already"
