"""The commands that maintain the ledger and the store: `audit`, `gc` and `backup`."""

import os
import sys
from collections.abc import Callable
from typing import TypeVar

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import LONG_SECONDS, Client
from surefoot.errors import BadInput
from surefoot.protocol import codec
from surefoot.protocol.maintenance import Collect, Collected
from surefoot.spec.text import counted, printable, quoted, shell_word
from surefoot.spec.units import format_bytes, parse_age, parse_bytes

T = TypeVar("T")


@click.command()
@click.option(
    "--repair", is_flag=True, help="Rebuild counts, totals and references that are wrong."
)
@json_flag
def audit(repair: bool, as_json: bool) -> None:
    """Check the ledger for inconsistencies.

    This recounts everything and compares the results with the stored counts. The exit status is 1
    if there is any mismatch.
    """
    result = Client().audit(repair)
    if as_json:
        display.print_json(result)
    else:
        for line in (*(f"repaired: {each}" for each in result.repaired), *result.problems):
            print(printable(line))
        verdict = "clean" if result.ok else counted(len(result.problems), "problem")
        sizes = (result.batches, "batch"), (result.jobs, "job"), (result.attempts, "attempt")
        print(f"audit: {verdict} ({', '.join(counted(*each) for each in sizes)})")
        if not result.ok and not repair:
            print("Next: surefoot backup FILE, and then surefoot audit --repair")
    sys.exit(0 if result.ok else 1)


def _parsed(flag: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except BadInput as error:
        raise BadInput(f"{flag}: {error}") from None


@click.command()
@click.option(
    "--older-than",
    metavar="T",
    help="Remove batches that ended at least this long ago. The default is the keep_history "
    "setting.",
)
@click.option(
    "--max-store",
    metavar="SIZE",
    help="Then shrink the store to this size. The default is the max_store setting.",
)
@click.option(
    "--intermediates",
    is_flag=True,
    help="Remove stored outputs that were only used as inputs of other jobs.",
)
@click.option(
    "--missing-links",
    is_flag=True,
    help="Remove stored files whose published symlinks were deleted.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be removed, but remove nothing.")
@json_flag
def gc(
    older_than: str | None,
    max_store: str | None,
    intermediates: bool,
    missing_links: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove old batches to free disk space.

    Their logs, files and cache entries are removed too. Batches that have not ended are not
    affected.
    """
    age = _parsed("--older-than", older_than, parse_age)
    cap = _parsed("--max-store", max_store, parse_bytes)
    asked = Collect(age, cap, intermediates, dry_run, missing_links)
    done = Client().connection.post("/v1/gc", Collected, [codec.encode(asked)], LONG_SECONDS)
    if as_json:
        display.print_json(done)
        return
    print(f"{'Would remove' if dry_run else 'Removed'} {done}.")
    if done.store_bytes_left or not done.warnings:  # The store is not measured if gc skips it.
        print(f"That leaves {format_bytes(done.store_bytes_left)} in the store.")
    if done.ledger_bytes:
        print(f"The ledger is {format_bytes(done.ledger_bytes)} smaller.")
    for warning in done.warnings:
        display.note(printable(warning))


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False))
@json_flag
def backup(file: str, as_json: bool) -> None:
    """Back up the ledger to FILE.

    Jobs keep running during the backup. The backup does not include the store or the key that
    encrypts secrets.
    """
    # `audit` and `gc` start faster without these imports.
    from surefoot.storage.local import files, replace

    if os.path.basename(file) == "-":
        raise BadInput("a backup cannot be written to standard output (-). Give a file name.")
    if not os.path.basename(file):
        raise BadInput(f"{quoted(file)} does not end in a file name.")
    client, target = Client(), os.fsencode(os.path.abspath(file))
    if os.path.lexists(target):
        raise BadInput(f"{file} already exists, and was not overwritten. Choose a new name.")
    draft = b"%s.%d.part" % (target, os.getpid())
    try:
        files.write(draft, client.connection.blocks("/v1/backup", {}, LONG_SECONDS), 0o600)
        files.sync(draft)
        if not replace.rename_if_free(draft, target):
            raise BadInput(
                f"another program created {file} during the backup. That file was not overwritten. "
                f"The complete backup is in {os.fsdecode(draft)}"
            )
        files.sync(os.path.dirname(target))
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}.") from None
    size = os.path.getsize(target)
    if as_json:
        display.print_json({"file": file, "bytes": size})
    else:
        print(
            f"Wrote {format_bytes(size)} to {file}. To restore it: surefoot restore "
            f"{shell_word(file)}"
        )
