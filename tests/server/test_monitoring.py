import json
import sqlite3
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.harness import gate, until


def test_metrics_and_json_logs_tell_what_has_happened(sf, cluster):
    cluster.serve(local="cpus: 2", log_format="json")
    project = 'a "b"\\'
    sf("run", "--project", project, "--range", "1-3", "--shell", "[ {i} != 2 ]", code=1)
    sf.detach("--range", "1-5", "--shell", gate())
    sf.until_counts("2", running=2)
    text = cluster.ask("GET", "/metrics", cluster.token("admin"))[1].decode()
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    found = {
        (each.name.removeprefix("surefoot_"), *each.labels.values()): each.value for each in samples
    }
    assert (
        found["attempts_total", project, "succeeded"],
        found["attempts_total", project, "exit_code"],
    ) == (2, 1)
    assert (found["jobs", "default", "ready"], found["cpus_held", "local", "default"]) == (3, 2)
    assert (found["nodes", "local", "ready"], found["cpus", "local"]) == (1, 2)

    lines = list(map(json.loads, (sf.root / "server.log").read_text().splitlines()))
    assert [(each["batch"], each["event"]) for each in lines if "batch" in each] == [
        (1, "submitted"),
        (1, "ended"),
        (2, "submitted"),
    ]


@pytest.mark.sqlite_only
@pytest.mark.slow
def test_health_needs_no_token_and_fails_while_nothing_can_be_saved(sf, cluster):
    cluster.serve()
    assert cluster.ask("GET", "/health") == (200, b'{"ok":true}')
    with closing(sqlite3.connect(sf.home / "ledger.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        sf("run", "--detach", "--", "true", code=3)
        assert cluster.ask("GET", "/health") == (503, b'{"ok":false}')
    until(lambda: cluster.ask("GET", "/health")[0] == 200)
