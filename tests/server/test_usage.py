import csv
import io

from surefoot.spec.csv_escape import write_csv
from tests.support.harness import NOTE, gate, until


def test_usage_sums_to_the_nodes_whole_bill_and_comes_as_a_table_json_and_csv(sf):
    sf("price", "set", "local", "3600")
    sf.flow(
        "steps: {a: {each: {range: 1-3}, memory: 2G, run: sleep 0.05}, b: {run: 'false'}}", code=1
    )
    sf.detach("--project", "=1+1", "--shell", gate())
    sf.until_counts("2", running=1)
    rows = sf.json("usage", "--by", "project,user,batch,step,day")["rows"]
    assert [(r["project"], r["batch"], r["step"], r["kind"], r["count"]) for r in rows] == [
        ("=1+1", 2, "main", "running", 1),
        ("default", 1, "a", "succeeded", 3),
        ("default", 1, "b", "failed", 1),
        (None, None, None, "idle", 1),
    ]
    assert sum(row["cpu_milliseconds"] for row in rows) == 2 * rows[-1]["milliseconds"]
    unpriced = rows[-1]["milliseconds"] - sum(row["cost_millionths"] for row in rows) // 1000
    since, node = sf.json("price", "list")["since"], sf.client.nodes(False)[0]
    assert abs(unpriced - 1000 * (since - node.started_at)) <= 2

    table = list(csv.DictReader(sf("usage", "--csv").lines))
    assert [row["project"] for row in table] == ["'=1+1", "default", "default", ""]
    assert int(table[1]["cost_millionths"]) == rows[1]["cost_millionths"] > 0
    assert "1/a: asked for 2G of memory, and used up to" in sf("usage", 1).out
    assert sf("usage", "--until", "2001-01-01").out == "No usage was found.\n"
    for bad in (("--by", "colour"), ("--since", "March"), ("1/a/1",), ("9",)):
        sf("usage", *bad, code=2)


def test_no_cell_becomes_a_formula_or_a_number():
    texts = ["=A1", "+1", "-1", "@x", "\t=1", " =1", "007", "1e5", "a;=1", 'a",=1', "plain"]
    write_csv(file := io.StringIO(), [[*texts, 5]])
    assert next(csv.reader([file.getvalue()])) == [*(f"'{t}" for t in texts[:8]), *texts[8:], "5"]
    assert ',"a;=1",' in file.getvalue()


def test_a_node_that_never_started_stands_apart(sf):
    pool = "{name: p, engine: local, node: {cpus: 1}, scale: {max: 1, max_failed_starts: 1}, "
    sf.write(
        "p.yaml", pool + "price: {node_hour: 3600}, start: [{name: s, run: sleep 0.1; false}]}"
    )
    sf("pool", "apply", "p.yaml")
    sf.detach("--pool", "p", "--", "true")
    until(lambda: sf.json("pool", "list")["state"] == "paused")
    rows = [row for row in sf.json("usage", "--by", "pool")["rows"] if row["pool"] == "p"]
    assert [(r["kind"], r["count"], r["cost_millionths"] >= 10**5) for r in rows] == [
        ("never_started", 1, True)
    ]
    assert "pool file" in sf("price", "set", "p", "1", code=2).err


def test_a_budget_warns_and_then_holds_until_it_is_raised(sf):
    sf("price", "set", "local", "3600")
    sf("project", "create", "lab", "--budget", "0.04", "--warn", 0, "--per", "total")
    job = "--project", "lab", "--cpus", 2, "--shell", f"{NOTE}; sleep 0.05"
    assert (
        "has spent 0.00 of its budget of 0.04" in sf("run", "--detach", "--range", "1-2", *job).err
    )
    assert until(lambda: sf.status("1").obstacles)[0].reason == "budget"
    sf.until_counts("1", succeeded=1)
    assert (sf.json("why", "1/main/2")["reason"], sf.ran()) == ("budget", ["main/1"])
    sf("project", "set", "lab", "--budget", "none")
    sf("wait", 1)
