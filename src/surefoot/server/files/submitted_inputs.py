"""List the input files that a batch was submitted with, so that a client can check for changes."""

from collections.abc import Iterator

from surefoot.errors import BadInput
from surefoot.ledger.addresses import Scope
from surefoot.ledger.job_queries import Reader
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.submissions import output_key
from surefoot.protocol import codec
from surefoot.protocol.files import InputsPage, SubmittedInput
from surefoot.server.files.input_resolver import InputResolver
from surefoot.spec.files import InputRequest, ProducedInput, Reference, UserInput
from surefoot.spec.text import from_bytes, quoted

_PATHS_PER_PAGE = 500


def page(reader: Reader, scope: Scope, cursor: str) -> InputsPage:
    """Return one page of inputs. Steps whose jobs have all succeeded are skipped."""
    first, entry, text = _parsed(cursor)
    found: list[SubmittedInput] = []
    room, resolver = _PATHS_PER_PAGE, InputResolver(reader)
    for index, part in enumerate(scope.parts[first:], first):
        if index > first:
            entry, text = 0, b""
        if part.step["succeeded"] == part.step["total"]:
            continue
        stored = reader.specs.step(part.step["id"])
        if not stored.spec.inputs:
            continue
        rows = reader.database.all(
            "inputs_after", step=stored.id, entry=entry, text=text, limit=room
        )
        for row in rows:
            if stored.context.has_own_workdir(stored.spec):
                found += _user_files(reader, stored, codec.decode(row["refs"], list[Reference]))
            elif files := resolver.files_of(
                stored, InputRequest(row["entry"], from_bytes(row["text"]))
            ):
                # This step also reads other jobs' outputs from the project directory, where a newer
                # batch may have replaced them.
                found.append(SubmittedInput(stored.context.directory, files, False, True))
        if not (room := room - len(rows)):
            return InputsPage(found, f"{index}.{rows[-1]['entry']}.{rows[-1]['text'].hex()}")
    return InputsPage(found, None)


def _parsed(cursor: str) -> tuple[int, int, bytes]:
    if not cursor:
        return 0, 0, b""
    try:
        index, entry, text = cursor.split(".")
        return max(int(index), 0), min(max(int(entry), 0), 1 << 53), bytes.fromhex(text)
    except ValueError:
        raise BadInput(f"{quoted(cursor)} is not a cursor.") from None


def _user_files(
    reader: Reader, stored: StoredStep, references: list[Reference]
) -> Iterator[SubmittedInput]:
    has_outputs = any(isinstance(each, ProducedInput) for each in references)
    for fixed in references:
        if isinstance(fixed, UserInput) and fixed.files:
            low = output_key(stored.context.destination, fixed.path) + b"/"
            bounds = {"batch": stored.batch, "low": low, "high": low[:-1] + b"0"}
            is_mixed = fixed.path.endswith("/") and (
                has_outputs or reader.database.one("first_output", **bounds)
            )
            yield SubmittedInput(stored.context.directory, fixed.files, not is_mixed)
