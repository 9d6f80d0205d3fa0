"""mypy checks the callers of `ledger/tables`. These tests check its functions against their SQL."""

import ast
import importlib
import pkgutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from surefoot.ledger import tables
from surefoot.ledger.connection import open_sqlite
from surefoot.ledger.drivers.base import PARAMETER, migrations, queries

TYPED = {"all", "among", "first", "one", "stream"}
SCALAR = {"column", "stream_column", "first_value", "one_value"}
UNTYPED = {"run", "exists", "changed", "insert", "write", "guarded"}
FAMILIES = ("audit_", "repair_shared_", "repair_batch_", "purge_", "move_batch_", "expire_")
FAMILIES += ("forget_node_", "forget_result_")


def calls():
    """Yield each call that names its query: the module, the method, the query and the call."""
    for listed in pkgutil.iter_modules(tables.__path__):
        module = importlib.import_module(f"{tables.__name__}.{listed.name}")
        for call in ast.walk(ast.parse(Path(module.__file__).read_text())):
            if isinstance(call, ast.Call):
                method = ast.unparse(call.func).removeprefix("self._").removeprefix("database.")
                at = 1 if method in TYPED | SCALAR else 0
                if method in TYPED | SCALAR | UNTYPED and isinstance(call.args[at], ast.Constant):
                    yield module, method, call.args[at].value, call


def test_every_query_is_used_and_every_query_that_is_used_exists():
    named = {query for _, _, query, _ in calls()}
    assert named == {query for query in queries() if not query.startswith(FAMILIES)}


def test_each_call_gives_exactly_the_parameters_that_its_query_has():
    checked = 0
    for _, method, query, call in calls():
        spread = [ast.unparse(each.value) for each in call.keywords if each.arg is None]
        if method in ("write", "guarded") or any("bounds(" not in each for each in spread):
            continue
        given = {each.arg for each in call.keywords if each.arg}
        given |= {"step", "start", "stop"} if spread else set()
        given |= {"values"} if method == "among" else set()
        assert given == set(PARAMETER.findall(queries()[query])), query
        checked += 1
    assert checked > 150


def test_each_field_of_a_row_type_is_a_column_of_its_query():
    checked = 0
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("".join(migrations()))
        for module, method, query, call in calls():
            if method in TYPED:
                cursor = connection.execute(PARAMETER.sub("1", queries()[query]))
                fields = getattr(module, call.args[0].id).__struct_fields__
                assert set(fields) <= {column[0] for column in cursor.description}, query
                checked += 1
        for query in (each for each in queries() if each.startswith("audit_")):
            columns = connection.execute(queries()[query]).description
            assert [column[0] for column in columns] == ["text", "batch"], query
    assert checked > 80


def test_the_reader_can_run_no_statement_that_writes():
    readers = 0
    for module, _, query, call in calls():
        tree = ast.parse(Path(module.__file__).read_text())
        for owner in (each for each in tree.body if isinstance(each, ast.ClassDef)):
            if owner.name.endswith("Reads") and owner.lineno <= call.lineno <= owner.end_lineno:
                assert queries()[query].split()[0] in ("SELECT", "WITH"), query
                readers += 1
    assert readers > 100


def test_a_value_of_the_wrong_type_is_not_passed_on():
    with closing(open_sqlite(":memory:")) as ledger:
        ledger._database._connection.execute("UPDATE counter SET last_batch = 'many'")
        with pytest.raises(ValueError, match="Expected `int`, got `str`"):
            ledger.reader.settings.counters()
