"""Resolve an address to the rows that it covers."""

from typing import NamedTuple

from surefoot.errors import BadInput, NotFound
from surefoot.ledger.database import Database, Row
from surefoot.ledger.specs import Specs
from surefoot.spec.text import counted, quoted, suggestion
from surefoot.wire.addresses import parse_address


class Part(NamedTuple):
    step: Row
    positions: range

    def bounds(self) -> dict[str, int]:
        return {"step": self.step["id"], "start": self.positions.start, "stop": self.positions.stop}

    def only(self, position: int) -> "Part":
        return Part(self.step, range(position, position + 1))

    def starting_at(self, position: int) -> "Part":
        return Part(self.step, range(max(position, self.positions.start), self.positions.stop))


class Scope(NamedTuple):
    address: str
    batch: Row
    parts: list[Part]
    is_job: bool = False

    def the_job(self, what: str) -> Part:
        if len(self.parts) > 1 or len(self.parts[0].positions) > 1:
            raise BadInput(f"{what} needs the address of one job, and {self.address} has several.")
        return self.parts[0]


def whole_batch(database: Database, batch: Row) -> Scope:
    steps = database.all("steps", batch=batch["id"])
    return Scope(str(batch["id"]), batch, [Part(step, range(step["total"])) for step in steps])


def resolve(database: Database, specs: Specs, text: str) -> Scope:
    address = parse_address(text)
    last = database.one("last_batch")
    if last is None:
        raise NotFound(f"there is no batch {text.partition('/')[0]}: nothing has been submitted.")
    batch = last if address.batch is None else database.one("batch", id=address.batch)
    if batch is None:
        raise NotFound(f"there is no batch {address.batch}. The last is {last['id']}.")
    scope = whole_batch(database, batch)
    if address.step is None:
        return scope

    parts = [p for p in scope.parts if f"{p.step['name']}.".startswith(f"{address.step}.")]
    if address.job is not None:
        parts = [part for part in parts if part.step["name"] == address.step]
    if not parts:
        hint = suggestion(address.step, (part.step["name"] for part in scope.parts))
        if address.step.lstrip("-").isdigit():
            hint = f"A job's address is like {batch['id']}/{scope.parts[0].step['name']}/7."
        raise NotFound(f"batch {batch['id']} has no step {quoted(address.step)}. {hint}")
    if address.job is None:
        return Scope(f"{batch['id']}/{address.step}", batch, parts)

    (part,) = parts
    items = specs.items(part.step["id"])
    position = items.position(address.job)
    if position is None:
        raise NotFound(
            f"{batch['id']}/{address.step} has no job {address.job}. It has "
            f"{counted(items.total, 'job')}, from {items.number(0)} to "
            f"{items.number(items.total - 1)}."
        )
    return Scope(job_address(specs, part.step, position), batch, [part.only(position)], True)


def job_address(specs: Specs, step: Row, position: int) -> str:
    return f"{step['batch']}/{step['name']}/{specs.items(step['id']).number(position)}"
