"""A home on a small NFS export: when it is full, and when two hosts mount it."""

import subprocess
from pathlib import Path

import pytest

from tests.support.harness import NOTE, Surefoot, gate, until
from tests.support.hosts import Host

EXPORT, MOUNT = Path("/srv/export/small"), Path("/mnt/small")
# Each mount has a cache of its own, as each real host has.
MOUNT_IT = f"mount -t nfs -o vers=4.2,nosharecache,local_lock=all 127.0.0.1:/small {MOUNT}"
# The export is filled on the file server, where another user or host would fill it.
FILL = f"{{ cat /dev/zero > {EXPORT}/filler || true; }} 2> /dev/null"


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


@pytest.fixture
def export():
    shell(f"""
        mkdir -p {EXPORT} {MOUNT}
        mount -t tmpfs -o size=60M small {EXPORT}
        exportfs -i -o rw,fsid=1,no_root_squash,no_subtree_check 127.0.0.1:{EXPORT}
        {MOUNT_IT}""")
    yield
    shell(f"umount --lazy {MOUNT}; exportfs -u 127.0.0.1:{EXPORT}; umount --lazy {EXPORT}")


@pytest.fixture
def sf(export, tmp_path):
    surefoot = Surefoot(tmp_path)
    surefoot.use_home(MOUNT / "home")
    surefoot.configure(idle_exit="1h")
    yield surefoot
    surefoot.close()


@pytest.mark.slow
def test_the_spool_loses_nothing_while_the_export_is_full(sf):
    script = f"{NOTE}; {gate()}; seq 2000; {gate('end')}; echo end"
    sf.detach("--shell", script)
    sf.until_words("record", 1)
    sf("server", "stop")
    (spool,) = (sf.home / "nodes").glob("*/spool.*")
    shell(FILL)
    sf.touch()
    until(lambda: spool.stat().st_size > 4096)  # The keeper has tried to write the output.
    spool.read_bytes()  # Opening the file sends whatever this host has only cached.
    (EXPORT / "filler").unlink()
    sf.touch("end")
    sf("wait", 1)
    assert (sf.ran(), sf("logs", 1).lines) == (["main/1"], [*map(str, range(1, 2001)), "end"])


def test_an_output_that_the_file_server_refused_is_never_accepted(sf):
    # The shell ignores the error from close, and there is room again when the job exits.
    # The keeper may notice the full disk first. Its TERM must not stop the `rm` that makes room.
    script = f"""trap '' TERM; trap 'rm -f {EXPORT}/filler' EXIT
                 [ -e $WORK/record ] || {FILL}; {NOTE}; printf %05000d 0 > out"""
    sf("run", "--grace", "5m", "--output", "out", "--shell", script)
    first, second = sf.job().attempts
    assert (first.reason, second.reason) == ("disk_shortage", "succeeded")
    assert sf.read("out") == "0" * 5000


@pytest.mark.slow
def test_a_home_passes_back_and_forth_between_hosts_that_share_no_cache_and_no_locks(sf):
    hosts = [Host(sf, name, f"umount {MOUNT}; {MOUNT_IT}") for name in ("ash", "oak")]
    try:
        ash, oak = (host.sf for host in hosts)
        ash("run", "--", "true")
        assert "is in use on the host ash" in oak("status", code=3).err
        ash("server", "stop")
        assert oak.json("run", "--", "true")["id"] == 2
        oak("server", "stop")
        assert len(ash.json_lines("status")) == 2
    finally:
        for host in hosts:
            host.power_off()
