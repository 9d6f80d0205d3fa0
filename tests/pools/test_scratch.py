"""A pool's scratch space on a tmpfs, where every file takes some of the node's memory."""

import subprocess
import sys

import pytest

from tests.support.harness import until
from tests.support.needs import need_namespaces
from tests.support.small_disks import SmallDisk

pytestmark = pytest.mark.one_ledger


@pytest.mark.parametrize(
    ("in_memory", "tmpdir", "expected"),
    [("/tmp", "/tmp", "/var/tmp"), ("/tmp /var/tmp", "", "/tmp"), ("/mnt", "/mnt", "/mnt")],
)
def test_a_disk_is_preferred_to_a_tmpfs_that_nobody_chose(in_memory, tmpdir, expected):
    need_namespaces()
    code = (
        "import os\nfrom surefoot.node.bootstrap.scratch import default_scratch\n"
        f"assert not os.system('for d in {in_memory}; do mount -t tmpfs tmpfs $d; done')\n"
        f"os.environ['TMPDIR'] = '{tmpdir}'\nprint(default_scratch())"
    )
    command = ["unshare", "--map-root-user", "--mount", sys.executable, "-c", code]
    assert subprocess.check_output(command, text=True).strip() == expected


@pytest.mark.slow
def test_a_cache_in_memory_stays_small_and_the_nodes_log_says_why(sf, pools):
    sf.configure("cpus: 0")
    with SmallDisk(sf.root / "shm", "size=1G") as disk:
        agent = [*disk.prefix, sys.executable, "-m", "surefoot"]
        pools.apply(node={"memory": "200M"}, scratch=str(sf.root / "shm"), agent=agent)
        for number in range(4):
            (sf.work / "reads").write_bytes(bytes([number]) * (3 << 20))
            sf("run", "--input", "reads", "--", "true")
        until(lambda: len([*disk.path.glob("*/objects/??/*")]) == 1)
        (node,) = pools.nodes()
        assert "count against the node's memory" in sf("node", "logs", node.id).out
        pools.close()
