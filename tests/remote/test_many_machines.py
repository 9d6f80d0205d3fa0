"""The bwa example on three machines, with PostgreSQL, MinIO and TLS, under three faults."""

import gzip
import shutil
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.harness import Surefoot, kill, until
from tests.support.needs import need, need_program
from tests.support.network import HUB, private_network
from tests.support.services import Minio, Postgres, free_port

EXAMPLE = Path(__file__).parents[2] / "examples/lambda"
DATA = Path("/usr/share/doc/bowtie2/examples")
# It holds each alignment until the faults are in place, and keeps a record outside Surefoot.
HELD_BWA = """#!/bin/sh
if [ "$1" = mem ]; then
  echo "$SUREFOOT_JOB" >> {outside}/record
  until [ -e {outside}/go ]; do sleep 0.02; done
fi
exec {bwa} "$@"
"""


def with_reads(root):
    root.mkdir()
    sf = Surefoot(root)
    shutil.copytree(EXAMPLE, sf.work, dirs_exist_ok=True)
    for end in (1, 2):
        with gzip.open(DATA / f"reads/reads_{end}.fq.gz", "rt") as file:
            lines = file.readlines()
        for lane in range(7):
            sf.write(f"reads/{lane}_{end}.fq", "".join(lines[lane * 6000 :][:6000]))
    return sf


def results(sf):
    bams = sorted(sf.work.glob("bam/*.bam"))
    assert len(bams) == 3
    return sf.read("report.tsv"), [subprocess.check_output(["samtools", "view", b]) for b in bams]


@pytest.mark.timeout(240)
def test_bwa_gives_the_same_result_when_a_link_an_agent_and_the_leader_fail(tmp_path):
    need_program("bwa")
    need_program("samtools")
    need(DATA.exists(), "needs reads: apt-get install bowtie2-examples")
    with closing(with_reads(tmp_path / "alone")) as alone:
        alone("run", "align.yaml")
    (outside := tmp_path / "outside").mkdir()
    (outside / "bwa").write_text(HELD_BWA.format(outside=outside, bwa=shutil.which("bwa")))
    (outside / "bwa").chmod(0o755)
    (record := outside / "record").touch()

    with (
        private_network() as machine,
        closing(Postgres()) as postgres,
        closing(Minio(tmp_path)) as minio,
        closing(with_reads(tmp_path / "many")) as sf,
        closing(Cluster(sf)) as cluster,
    ):
        leader = cluster.serve(
            host=HUB,
            env=minio.keys,
            db=postgres.new_database(),
            store=f"s3://{minio.new_bucket()}/store",
            leader_lease="4s",
            node_lost_after="16s",
        )
        port = free_port()
        standby = cluster.standby("standby", "--listen", f"{HUB}:{port}", env=minio.keys)
        urls = f"https://{HUB}:{cluster.port},https://{HUB}:{port}"
        machines = {name: machine(sf.root, alone.root) for name in ("ash", "birch", "cedar")}

        def start(name, wait=True):
            path = {"PATH": f"{outside}:{sf.env['PATH']}"}
            return cluster.agent(name, url=urls, env=path, prefix=machines[name].prefix, wait=wait)

        agents = {name: start(name) for name in machines}
        user = cluster.user(urls)
        run = user.spawn("run", "align.yaml")
        until(lambda: len(record.read_text().split()) == 3)
        sf.until_counts("1", running=3)

        machines["ash"].cut()
        kill(agents["birch"].pid)
        kill(leader.pid)
        (outside / "go").touch()
        start("birch", wait=False)
        user.finish(run)
        assert results(sf) == results(alone)

        (lost,) = [job for job in standby.jobs() if len(job.attempts) > 1]
        assert [each.reason for each in lost.attempts] == ["node_lost", "succeeded"]
        assert lost.attempts[0].node.startswith("ash")
        assert Counter(record.read_text().split()) == Counter(
            [lost.id, *(f"1/align/{n}" for n in range(1, 8))]
        )
        machines["ash"].mend()
        until(lambda: [node.state for node in standby.client.nodes(False)].count("ready") == 3)
        assert standby.client.audit().problems == []
