"""The items of the jobs that the placeholders of dynamic steps have been expanded into."""

from collections.abc import Mapping

from surefoot.ledger.drivers.base import Row
from surefoot.ledger.tables.base import Tables
from surefoot.protocol import codec
from surefoot.spec.late_sources import LateItem


class LateItemRow(Row):
    """One job's item, and the placeholder that the job came from."""

    placeholder: int
    outer_item: int
    data: bytes

    def item(self) -> LateItem:
        return LateItem(self.outer_item, codec.decode(self.data, list[str]))


class _AddedRow(Row):
    low: int | None
    high: int | None


class LateItemReads(Tables):
    """Looks up the items of dynamic steps. A row never changes."""

    def get(self, step: int, position: int) -> LateItemRow | None:
        """Return None if the job is still a placeholder."""
        return self._database.first(LateItemRow, "late_item", step=step, position=position)

    def count(self, step: int) -> int:
        """Return one more than the highest position that has an item."""
        return self._database.one_value(int, "count_late_items", step=step)

    def expanded(self, step: int, placeholders: int) -> list[int]:
        return self._database.column(int, "expanded_placeholders", step=step, stop=placeholders)

    def added_by(self, step: int, placeholder: int) -> range:
        """Return the positions of a placeholder's jobs, apart from the first."""
        row = self._database.one(_AddedRow, "jobs_added_by", step=step, placeholder=placeholder)
        return range(0) if row.low is None or row.high is None else range(row.low, row.high + 1)

    def made_from(self, step: int, placeholder: int) -> str | None:
        """Return the digest of the sheet or the list from which a placeholder got its items."""
        return self._database.first_value(str, "made_from", step=step, position=placeholder)


class LateItemWrites(LateItemReads):
    """Saves the items of a placeholder's jobs."""

    def insert(
        self, step: int, placeholder: int, items: Mapping[int, LateItem], made_from: str | None
    ) -> None:
        rows = [
            {
                "step": step,
                "position": position,
                "placeholder": placeholder,
                "outer_item": item.outer,
                "data": codec.encode(item.values),
                "made_from": made_from if position == placeholder else None,
            }
            for position, item in items.items()
        ]
        self._database.write("insert_late_item", rows)
