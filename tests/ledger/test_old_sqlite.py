"""The real command, with the SQLite of RHEL 8, that of RHEL 9, and one that is too old."""

import copy

import pytest

from tests.support import old_sqlite
from tests.support.doctor import findings
from tests.support.harness import NOTE
from tests.support.needs import need

pytestmark = pytest.mark.sqlite_only
FLOW = f"""
steps:
  a: {{run: '{NOTE}; echo 1 > a', outputs: [a]}}
  b: {{run: '{NOTE}; cat a > b', inputs: [a], outputs: [b]}}
"""


def with_sqlite(sf, version):
    need(old_sqlite.library(version).exists(), f"needs .ci/install-sqlite {version}")
    other = copy.copy(sf)
    other.command = str(old_sqlite.make_python(version, sf.root / version) / "surefoot")
    return other


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.26.0", "3.34.0"])
def test_a_ledger_moves_between_an_old_sqlite_and_the_usual_one(sf, version):
    old = with_sqlite(sf, version)
    old.flow(FLOW)
    assert sf.ran() == ["a/1", "b/1"]
    # The server answers, and it has compiled every query.
    assert findings(sf)["sqlite"]["message"].startswith(f"SQLite {version} accepts")
    sf("server", "stop")

    sf.flow(FLOW.replace("cat a", "cat a a"))
    assert sf.ran() == ["b/1"]
    sf("server", "stop")

    old.flow(FLOW)
    assert (sf.ran(), sf.read("b")) == ([], "1\n")
    old_sqlite.assert_loaded(version, sf.server_pid())
    sf("server", "stop")


def test_every_query_and_migration_compiles_on_the_oldest_version(sf):
    found = findings(with_sqlite(sf, "3.26.0"))
    assert found["sqlite"]["message"].startswith("SQLite 3.26.0 accepts")


def test_an_older_version_is_refused_with_the_remedy_before_a_ledger_is_made(sf):
    old = with_sqlite(sf, "3.24.0")
    refusal = old("run", "--", "true", code=3).err
    assert "has SQLite 3.24.0, but Surefoot needs 3.26 or later. Next: install" in refusal
    assert not (sf.home / "ledger.db").exists()
    assert "conda-forge" in findings(old, code=1)["sqlite"]["remedy"]


def test_a_python_that_was_built_without_sqlite_is_named(sf):
    sf.write("sitecustomize.py", "import sys; sys.modules['_sqlite3'] = None")
    sf.env["PYTHONPATH"] = str(sf.work)
    assert "this Python cannot load SQLite" in sf("run", "--", "true", code=3).err
    assert "conda-forge" in findings(sf, code=1)["sqlite"]["remedy"]
