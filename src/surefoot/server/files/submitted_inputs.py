"""List the input files that a batch was submitted with, so that a client can check for changes."""

from collections.abc import Iterator

from surefoot.ledger.addresses import Scope
from surefoot.ledger.reader import LedgerReader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.tables.declared_files import output_key
from surefoot.protocol.files import InputsPage, SubmittedInput
from surefoot.server.files.input_resolver import InputResolver
from surefoot.server.http.cursors import invalid_cursor
from surefoot.spec.files import InputRequest, ProducedInput, Reference, UserInput
from surefoot.spec.text import from_bytes

_PATHS_PER_PAGE = 500


def page(ledger: LedgerReader, scope: Scope, cursor: str, for_redo: bool = False) -> InputsPage:
    """Return one page of inputs. Only a redo needs the steps whose jobs have all succeeded."""
    first, entry, text = _parsed(cursor)
    found: list[SubmittedInput] = []
    room, resolver = _PATHS_PER_PAGE, InputResolver(ledger)
    for index, part in enumerate(scope.parts[first:], first):
        if index > first:
            entry, text = 0, b""
        if not for_redo and part.step.succeeded + part.step.omitted == part.step.total:
            continue
        stored = ledger.specs.step(part.step.id)
        if not stored.spec.inputs:
            continue
        rows = ledger.declared_files.inputs_after(stored.id, entry, text, room)
        for row in rows:
            if stored.spec.workdir.is_own:
                found += _user_files(ledger, stored, row.references())
            elif files := resolver.files_of(stored, InputRequest(row.entry, from_bytes(row.text))):
                # This step also reads other jobs' outputs from the project directory, where a newer
                # batch may have replaced them.
                found.append(SubmittedInput(stored.context.directory, files, False, True))
        if not (room := room - len(rows)):
            return InputsPage(found, f"{index}.{rows[-1].entry}.{rows[-1].text.hex()}")
    return InputsPage(found, None)


def _parsed(cursor: str) -> tuple[int, int, bytes]:
    if not cursor:
        return 0, 0, b""
    try:
        index, entry, text = cursor.split(".")
        return max(int(index), 0), min(max(int(entry), 0), 1 << 53), bytes.fromhex(text)
    except ValueError:
        raise invalid_cursor(cursor) from None


def _user_files(
    ledger: LedgerReader, stored: StoredStep, references: list[Reference]
) -> Iterator[SubmittedInput]:
    has_outputs = any(isinstance(each, ProducedInput) for each in references)
    for fixed in references:
        if isinstance(fixed, UserInput) and fixed.files:
            low = output_key(stored.context.destination, fixed.path) + b"/"
            is_mixed = fixed.path.endswith("/") and (
                has_outputs
                or ledger.declared_files.first_output(stored.batch, low, low[:-1] + b"0")
            )
            yield SubmittedInput(stored.context.directory, fixed.files, not is_mixed)
