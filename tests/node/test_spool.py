import pytest

from surefoot.node.keeper.own_folder import OwnFolder
from surefoot.node.keeper.spool import SpoolReader, SpoolWriter

RECORDS = [("output", n, 1, 0, bytes([n]) * (700_000 * (n % 3))) for n in range(20)]


@pytest.fixture
def written(tmp_path):
    writer = SpoolWriter(OwnFolder(str(tmp_path)))
    for record in RECORDS:
        writer.add(record)
        assert writer.flush()
    return writer


def read_all(reader, position=0):
    records = []
    while (found := reader.read(position))[0]:
        records, position = records + found[0], found[1]
    return records, position


def test_reading_resumes_at_any_acknowledged_position_after_trimming(tmp_path, written):
    reader, position, seen = SpoolReader(str(tmp_path)), 0, []
    while position < written.position:
        records, position = reader.read(position)
        seen += records
        reader.trim(position)
        assert seen + read_all(SpoolReader(str(tmp_path)), position)[0] == RECORDS
    assert (len(list(tmp_path.iterdir())), reader.damaged) == (1, False)


def test_a_record_cut_short_by_a_kill_is_not_damage(tmp_path, written):
    last = max(tmp_path.iterdir())
    last.write_bytes(last.read_bytes()[:-5])
    reader = SpoolReader(str(tmp_path))
    assert (read_all(reader)[0], reader.damaged) == (RECORDS[:-1], False)


def test_a_changed_byte_is_noticed_and_later_files_are_still_read(tmp_path, written):
    first = min(tmp_path.iterdir())
    data = bytearray(first.read_bytes())
    data[1000] ^= 1
    first.write_bytes(data)
    reader = SpoolReader(str(tmp_path))
    records, position = read_all(reader)
    assert (reader.damaged, position) == (True, written.position)
    assert RECORDS[1] not in records
    assert all(record in RECORDS for record in records)
