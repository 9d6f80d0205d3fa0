import os
import time

import pytest

from surefoot.spec.files import File
from surefoot.spec.provenance import Origin, Record
from surefoot.storage.local.provenance import RECORDS_FILE, RecordFile, current


def record(path, command="make", started_at=None, **fields):
    origin = Origin("server", "lab", "1/a/1", time.time() if started_at is None else started_at)
    files = [File(path, "a" * 64)]
    return Record(
        outputs=[path], files=files, origin=origin, command=command, cache_key="b" * 64, **fields
    )


def test_reruns_do_not_make_the_file_grow_and_packages_are_listed_once(tmp_path):
    records, packages = RecordFile(str(tmp_path)), tuple(f"tool{n}=1.0=h0" for n in range(200))
    sizes = []
    for run in range(20):
        records.add([record(f"o{n}", f"run {run:02}", conda=packages) for n in range(200)], 0o022)
        sizes.append((tmp_path / RECORDS_FILE).stat().st_size)
    assert sizes[0] < 200 * 500 and max(sizes) < 5 * sizes[0]
    latest = current(records.read())
    assert [(each.command, each.conda) for each in latest] == [("run 19", packages)] * 200


def test_an_old_record_of_a_deleted_file_stays_only_while_another_record_reads_it(tmp_path):
    records = RecordFile(str(tmp_path))
    (tmp_path / "final").touch()
    old = [record(name, started_at=1) for name in ("deleted", "temporary/")]
    records.add([*old, record("final", started_at=1, inputs={"temporary/x": "a" * 64})], 0o022)
    for _ in range(2):
        records.add([record("new", "x" * 100_000)], 0o022)
    assert [each.outputs[0] for each in records.read()] == ["temporary/", "final", "new"]


def test_a_torn_line_loses_only_its_own_record(tmp_path):
    records, path = RecordFile(str(tmp_path)), tmp_path / RECORDS_FILE
    records.add([record("a\udcff"), record("b")], 0o022)
    os.truncate(path, path.stat().st_size - 20)
    records.add([record("c")], 0o022)
    assert [each.outputs[0] for each in records.read()] == ["a\udcff", "c"]


@pytest.mark.parametrize("link", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_records_are_never_written_through_a_link_or_into_a_pipe(tmp_path, link):
    records, mine = RecordFile(str(tmp_path)), tmp_path / "mine"
    mine.write_text("my thesis")
    (tmp_path / RECORDS_FILE).parent.mkdir()
    link(mine, tmp_path / RECORDS_FILE)
    records.add([record("a")], 0o022)
    assert (mine.read_text(), len(list(records.read()))) == ("my thesis", 1)
