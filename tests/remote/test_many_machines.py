"""The bwa example on three machines, with PostgreSQL, MinIO and TLS, under three faults."""

from collections import Counter
from contextlib import closing

import pytest

from tests.support.cluster import Cluster
from tests.support.harness import Surefoot, kill, until
from tests.support.lambda_phage import held_bwa, results, with_reads
from tests.support.network import HUB, private_network
from tests.support.services import Minio, Postgres, free_port


def in_folder(root):
    root.mkdir()
    return with_reads(Surefoot(root))


@pytest.mark.timeout(240)
@pytest.mark.slow
def test_bwa_gives_the_same_result_when_a_link_an_agent_and_the_leader_fail(tmp_path):
    with closing(in_folder(tmp_path / "alone")) as alone:
        alone("run", "align.yaml")
    record = held_bwa(outside := tmp_path / "outside")

    with (
        private_network() as machine,
        closing(Postgres()) as postgres,
        closing(Minio(tmp_path)) as minio,
        closing(in_folder(tmp_path / "many")) as sf,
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
