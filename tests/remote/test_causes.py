"""Error messages are recorded wherever a job runs, and wherever its log is stored."""

import pytest

from tests.support import old_release
from tests.support.harness import gate, until

FAIL = "case {i} in 1) echo no space left;; *) echo error: bad reads in s{i};; esac >&2"
GROUPS = [(2, "error: bad reads in …"), (1, "no space left")]


def groups(sf):
    return [(cause.count, cause.error) for cause in sf.status("1").causes]


def start_jobs_that_print_and_then_wait(sf):
    sf.detach("--range", "1-3", "--shell", f"{FAIL}; {gate()}; exit 1")
    until(lambda: sf("logs", "--stderr", "1").out.count("\n") == 3)


@pytest.mark.slow
def test_an_old_agents_failures_are_grouped_although_their_logs_have_left_for_a_bucket(
    sf, cluster, minio, tmp_path_factory
):
    cluster.serve("--store", f"s3://{minio.new_bucket()}", env=minio.keys)
    cluster.token()
    cluster.sf = old_release.using(sf, old_release.install(tmp_path_factory.mktemp("release")))
    cluster.agent("ash", "--shared", sf.work, cpus=3)
    cluster.sf = sf
    start_jobs_that_print_and_then_wait(sf)
    until(lambda: not [*sf.home.rglob("logs/1/*.log")])
    sf.touch()
    sf("wait", 1, code=1)
    assert sf.client.nodes(False)[-1].version == "0.1.0"
    assert groups(sf) == GROUPS


@pytest.mark.slow
@pytest.mark.one_ledger
def test_an_error_that_was_printed_before_the_server_restarted_still_counts(sf, cluster):
    server = cluster.serve(local="cpus: 3")
    start_jobs_that_print_and_then_wait(sf)
    server.terminate()
    server.wait()
    cluster.serve(local="cpus: 3")
    sf.touch()
    sf("wait", 1, code=1)
    assert groups(sf) == GROUPS
