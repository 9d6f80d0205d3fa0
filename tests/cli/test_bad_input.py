import os

import pytest

pytestmark = pytest.mark.one_ledger
FILES = {
    "s.csv": "sample,n\na,1\nb,x\n",
    "ragged.csv": "sample,n\na,1\nb\n",
    "nul.csv": "sample\na\0b\n",
    "long.txt": "ok\n" + "x" * 200_000,
    "empty.txt": "\n",
}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rnage 1-3 -- true", "--range"),
        ("--range 1-3", "there is nothing to run"),
        ("--shell true -- true", "--shell cannot be used with a command after --"),
        ("gzip a.txt", '"gzip" is not a workflow file'),
        ("--glob a.txt b.txt -- true", 'Unexpected "b.txt"'),
        ("--range 1 --range 2 -- true", "--range is given more than once"),
        ("--range 1-3,4-x -- true", '--range: "4-x" in "1-3,4-x" is not a range'),
        ("--range 1-1000000000000000 -- true", "has a number of more than 15 digits"),
        ("--range 1-3 --chunk 0 -- true", "--chunk"),
        ("--chunk 2 -- true", "--chunk needs --range"),
        ("--range 1-2000000000 -- true", "2,000,000,000 jobs; the limit is 1,000,000,000"),
        ("--memory 4 -- true", '--memory: "4" is not a size'),
        ("--timeout soon -- true", '--timeout: "soon" is not a duration'),
        ("--cpus 0 -- true", "--cpus"),
        ("-j 0 -- true", "--max-parallel"),
        ("--memory 2G --max-memory 1G -- true", "--max-memory (1G) is less than --memory (2G)"),
        ("--env 1=2 -- true", '--env: "1" is not a valid name'),
        ("--env NOT_SET_ANYWHERE -- true", "NOT_SET_ANYWHERE is not set in this shell"),
        ("-- echo {memory_mb}", "the step does not set memory"),
        ("--glob *.none -- true", '"*.none" matches nothing'),
        ("--lines empty.txt -- true", "empty.txt has no lines"),
        ("--lines missing.txt -- true", "cannot read missing.txt: No such file"),
        ("--lines long.txt -- echo {}", "long.txt, line 2: the value is 200,000 bytes"),
        ("--sheet ragged.csv -- echo {n}", 'row 3 has 1 cell, so it has no value for column "n"'),
        ("--sheet nul.csv -- echo {}", 'nul.csv, row 2, column "sample": the value contains a NUL'),
        ("--sheet s.csv -- echo {n:03d}", 's.csv, row 3, column "n": {n:03d} needs a whole number'),
        ("--sheet s.csv -- echo {smaple}", "Did you mean {sample}?"),
        ("--sheet s.csv --values n=1 -- true", "{n} is defined twice"),
        ("--sheet s.csv --range 1-3 --zip -- true", "{sample} has 2, {i} has 3"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_place_and_submits_nothing(sf, arguments, message):
    for name, text in FILES.items():
        (sf.work / name).write_text(text)
    result = sf("run", *arguments.split(), code=2)
    assert message in result.err
    assert (result.out, os.listdir(sf.home)) == ("", ["config.yaml"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("why", "Say what to explain"),
        ("why 1 --node oak", "ADDRESS cannot be used with --node"),
        ("why --node oak --where i=1", "--where needs an ADDRESS"),
        ("why --pool=", "The value of --pool is empty"),
        ("report 1 --csv=", "The file name after --csv is empty"),
        ("report 1 -o same --csv same", "-o and --csv are both same"),
        ("backup -", "cannot be written to standard output"),
        ("backup absent/", '"absent/" does not end in a file name'),
    ],
)
def test_arguments_that_do_not_fit_together_are_refused_with_their_own_cause(
    sf, arguments, message
):
    assert message in sf(*arguments.split(), code=2).err


def test_a_quota_and_its_pool_each_ask_for_the_other(sf):
    assert "need --pool" in sf("project", "create", "lab", "--ceiling", "2", code=2).err
    assert "--pool needs" in sf("project", "create", "lab", "--pool", "local", code=2).err


@pytest.mark.sqlite_only
def test_server_move_says_why_there_is_no_sqlite_ledger(sf):
    url = "postgresql:///unused"
    assert "has no ledger yet" in sf("server", "move", "--db", url, code=2).err
    sf.configure(db=url)
    assert "already uses PostgreSQL" in sf("server", "move", "--db", url, code=2).err
    sf.configure()


def test_an_address_that_matches_nothing_says_what_there_is(sf):
    assert "nothing has been submitted" in sf("status", "last", code=2).err
    sf("run", "--range", "5-6", "--", "true")
    for arguments, message in {
        "why 9": "there is no batch 9. The latest batch is 1",
        "jobs 1/mian": 'Did you mean "main"?',
        "cancel 1/main/1": "It has 2 jobs, from 5 to 6",
        "logs 1/5": "like 1/main/7",
        "history one": "is not an address",
        "logs 1/main/5 --attempt 2": "has no attempt 2",
        "pause 1/main/5": "works on a whole step or batch",
        "set 1": "needs a setting",
        "set 1 --memory lots": '--memory: "lots" is not a size',
        "why --node oak": 'no node "oak"',
        "stauts": "Did you mean 'status'?",
    }.items():
        assert message in sf(*arguments.split(), code=2).err


def test_a_bad_config_is_reported_by_the_command_that_needed_a_server(sf):
    sf.configure(local="cpus: many")
    assert 'config.yaml:1: cpus: "many" is not a number' in sf("status", code=2).err
    assert "config.yaml:1" in sf("doctor", code=1).out


@pytest.mark.sqlite_only
def test_a_home_that_cannot_be_used_exits_3(sf):
    (sf.home / "ledger.db").write_text("not a database" * 100)
    assert "file is not a database" in sf("status", code=3).err
    assert "file is not a database" in sf("doctor", code=1).out
    sf.env["SUREFOOT_HOME"] = str(sf.home / "ledger.db" / "home")
    assert "Not a directory" in sf("status", code=3).err
