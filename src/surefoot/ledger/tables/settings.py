"""The values that every server on a ledger shares, and the ledger's counters."""

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables


class CounterRow(Row):
    """The last id and the last batch number that were given out."""

    last_id: int
    last_batch: int


class SettingRow(Row):
    """One shared value."""

    name: str
    value: bytes


class SettingReads(Tables):
    """Reads shared values, such as the server's certificate and its pools' ports."""

    def get(self, name: str) -> bytes | None:
        return self._database.first_value(bytes, "setting", name=name)

    def pool_ports(self) -> list[SettingRow]:
        return self._database.all(SettingRow, "pool_ports")

    def counters(self) -> CounterRow:
        return self._database.one(CounterRow, "counters")


class SettingWrites(SettingReads):
    """Changes shared values."""

    def save(self, name: str, value: bytes) -> None:
        self._database.run("save_setting", name=name, value=value)

    def save_if_missing(self, name: str, value: bytes) -> bytes:
        """Save `value` unless the setting already has one. Return the value that it now has."""
        self._database.run("insert_setting", name=name, value=value)
        return self._database.one_value(bytes, "setting", name=name)

    def save_last_id(self, last_id: int) -> None:
        self._database.run("save_counter", last_id=last_id)
