"""The `restore` command, for a backup or for a home that was copied as files."""

import os
import shlex
import shutil
from typing import TYPE_CHECKING

import click

from surefoot.cli.migrate import postgresql_moving
from surefoot.cli.server_setup import take_over
from surefoot.client.server_choice import use_own_server
from surefoot.errors import BadInput, SurefootError, Unavailable
from surefoot.home import Home
from surefoot.server.remembered_flags import (
    options_outside_the_ledger,
    remember,
    remembered_config,
    remembered_flags,
)
from surefoot.spec.config import load_config, parse_db
from surefoot.spec.text import counted
from surefoot.storage.local.home_identity import original_of, record_location

if TYPE_CHECKING:
    from surefoot.ledger.backups import Restored


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("--db", metavar="URL", help="Restore into this empty PostgreSQL database.")
def restore(file: str, db: str | None) -> None:
    """Restore this home's ledger from a backup.

    An existing ledger is never replaced. If this home is a copy of another home, FILE may be the
    copy's own ledger.db.
    """
    use_own_server()
    os.umask(0o077)
    home = Home.from_environment()
    home.create()
    url = parse_db(db) if db else remembered_config(home).db
    is_copy = original_of(home) is not None
    is_in_place = is_copy and not url and os.path.realpath(file) == os.path.realpath(home.ledger)
    if is_copy:
        _check_copy(home)
    if not (url or is_in_place):
        _check_has_no_ledger(home)
    with take_over(home, may_be_copy=True):
        if is_copy:
            _forget_original(home)
        if is_in_place:
            copied_at = max(map(os.path.getmtime, _ledger_files(home)))
            restored = _make_ready(home, home.ledger, file, copied_at)
        else:
            restored = _restore_backup(home, file, url)
        if db and url:
            remember(home, remembered_flags(home) | {"db": url})
        if is_copy:
            try:
                # Do this last, so that the copy is still refused if the restore is interrupted.
                record_location(home)
            except OSError as error:
                raise Unavailable(f"cannot write to {home.location}: {error.strerror}.") from None
    _report(restored)
    _report_lost_options(
        restored.server_options, options_outside_the_ledger(remembered_config(home))
    )


def _ledger_files(home: Home) -> list[str]:
    return [path for path in (home.ledger, f"{home.ledger}-wal") if os.path.exists(path)]


def _check_has_no_ledger(home: Home) -> None:
    if old := _ledger_files(home):
        raise BadInput(
            f"this home already has a ledger. First stop its server, and move {' and '.join(old)} "
            "to another directory."
        )


def _check_copy(home: Home) -> None:
    files = [path for path in (home.ledger, home.server_lock) if os.path.exists(path)]
    if linked := [path for path in files if os.path.islink(path) or os.stat(path).st_nlink > 1]:
        raise BadInput(
            f"{linked[0]} is a {'symbolic' if os.path.islink(linked[0]) else 'hard'} link, so "
            "writing to it would change another home. Next: copy this home with cp -rL, and "
            "restore that copy"
        )
    if listen := load_config(home.config).listen:
        raise BadInput(
            f"this home is a copy. Its server would listen at {listen}, so the agents of the "
            f"original home would connect to it. Next: remove listen from {home.config}, and "
            "restore again"
        )


def _forget_original(home: Home) -> None:
    """Remove a copied home's references to the original's keepers, agents and address."""
    for folder in (home.nodes, home.pools):
        if os.path.islink(folder):
            os.unlink(folder)  # The link points to the original's folder, which must stay.
        else:
            shutil.rmtree(folder, ignore_errors=True)
    remember(home, {k: v for k, v in remembered_flags(home).items() if k in ("db", "store")})


def _restore_backup(home: Home, file: str, url: str | None) -> "Restored":
    from tempfile import TemporaryDirectory

    from surefoot.storage.local.files import sync

    with TemporaryDirectory(dir=home.path, prefix="restore-") as folder:
        shutil.copyfile(file, draft := os.path.join(folder, "ledger.db"))
        # The file is a home's own ledger, and its write-ahead log has the latest commits.
        if os.path.exists(wal := f"{file}-wal"):
            shutil.copyfile(wal, f"{draft}-wal")
        restored = _make_ready(home, draft, file, None)
        if url:
            postgresql_moving().copy_ledger(draft, url)
        else:
            sync(os.fsencode(draft))
            os.rename(draft, home.ledger)
            sync(os.fsencode(home.path))
    return restored


def _make_ready(home: Home, path: str, named: str, copied_at: float | None) -> "Restored":
    from surefoot.ledger.backups import make_ready
    from surefoot.server.home_lock import place_of

    try:
        return make_ready(path, place_of(home), copied_at)
    except SurefootError as error:
        cause = str(error).replace(path, named).partition(" Next:")[0]
        raise BadInput(f"{named} cannot be restored: {cause}") from None


def _report(restored: "Restored") -> None:
    totals = restored.totals
    print(f"Restored {counted(totals['batches'], 'batch')} with {counted(totals['jobs'], 'job')}.")
    print(
        "gc will not remove any stored file until you confirm that the old ledger is no longer in "
        "use. Next: surefoot gc"
    )
    for batch in restored.paused_batches:
        print(f"Batch {batch} had not ended, so it is now paused. Next: surefoot resume {batch}")
    for project, name in restored.paused_schedules:
        print(
            f"Schedule {name} is paused, because the original server may still be running it. "
            f"Next: surefoot schedule resume {name} --project {project}"
        )
    for prefix in restored.nodes_left_alone:
        print(
            f"Nodes named {prefix}N still belong to the original server. If that server is gone, "
            "use the pool's engine to stop any of them that are still running."
        )


def _report_lost_options(original: dict[str, str], own: dict[str, str]) -> None:
    """Say which options this home lacks. They are not applied, because this may be a trial."""
    if not (lost := {name: value for name, value in original.items() if name not in own}):
        return
    effects = {
        "listen": "agents and remote users cannot connect",
        "tls_cert": "the server does not use that certificate",
        "store": "the server looks for files only in the home's own store",
    }
    effect = ", and ".join(words for name, words in effects.items() if name in lost)
    print(
        f"The original server had {_as_flags(lost)}, and this home does not, so {effect}. If this "
        f"home replaces the original, run: surefoot server run --background "
        f"{_as_flags(original | own)}"
    )


def _as_flags(options: dict[str, str]) -> str:
    return " ".join(
        f"--{name.replace('_', '-')} {shlex.quote(value)}" for name, value in options.items()
    )
