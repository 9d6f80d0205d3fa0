"""Commands that control jobs: cancel, pause, resume, retry, redo, skip and omit."""

from collections.abc import Mapping

import click

from surefoot.cli import display, selectors
from surefoot.cli.options import address_argument, client_for, json_flag
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.states import DONE_IN_WORDS, Action
from surefoot.spec.text import counted


def control_jobs(
    action: Action,
    address: str,
    where: tuple[str, ...],
    as_json: bool,
    settings: Mapping[str, str] | None = None,
) -> None:
    client = client_for(where)
    if action in (Action.RETRY, Action.REDO):
        # Imported late because it is slow to load, and `cancel` must be fast.
        from surefoot.client.retry import run_again

        result = run_again(client, action, address)
    else:
        result = client.control(action, address, settings)
    status = result.status
    for warning in result.warnings:
        display.note(warning)
    if as_json:
        display.print_json(result)
        return
    done = f"{DONE_IN_WORDS[action]} {counted(result.changed, 'job')}"
    if settings and settings.keys() == {"first"}:
        where_to = "at the front" if settings["first"] == "true" else "back in order"
        done = f"put {counted(result.changed, 'job')} {where_to}"
    is_stopping = action in (Action.CANCEL, Action.SKIP, Action.OMIT) and status.state == "running"
    state = "stopping" if is_stopping and result.changed == status.total else status.shown_state
    print(
        f"{done if result.changed else f'nothing to {action}'}; "
        f"{status.subject} is {state}: {display.tally(status)}"
    )


def _command(action: Action, help: str) -> click.Command:
    @click.command(action.value, help=help)
    @address_argument()
    @json_flag
    def command(address: str, where: tuple[str, ...], as_json: bool) -> None:
        control_jobs(action, address, where, as_json)

    return command


def _selecting_command(action: Action, states_help: str, help: str) -> click.Command:
    @click.command(action.value, help=help)
    @selectors.selector_options(states_help)
    @click.option("--dry-run", is_flag=True, help="Show which jobs would change, and change none.")
    @click.option("--yes", is_flag=True, help="Do not ask before changing other users' jobs.")
    @json_flag
    def command(
        addresses: tuple[str, ...],
        where: tuple[str, ...],
        dry_run: bool,
        yes: bool,
        as_json: bool,
        running: bool = False,
        **flags: tuple[str, ...],
    ) -> None:
        selectors.require_selection(addresses, flags)
        if len(addresses) == 1 and not (dry_run or running or any(flags.values())):
            control_jobs(action, addresses[0], where, as_json)
            return
        from surefoot.cli.selected_control import control_selected

        chosen = Action.REQUEUE if running else action
        control_selected(chosen, selectors.query_of(addresses, where, flags), dry_run, yes, as_json)

    return command


cancel = _selecting_command(
    Action.CANCEL,
    "Cancel only the jobs that are waiting, ready or running.",
    "Stop running jobs, and start no more.",
)
pause = _selecting_command(
    Action.PAUSE,
    "Select the steps that are running, which means not paused.",
    "Start no more jobs for now. Running jobs continue.",
)
resume = _selecting_command(
    Action.RESUME, "Select the steps that are paused.", "Let paused jobs start again."
)
retry = _selecting_command(
    Action.RETRY,
    "Retry only the jobs that are failed, cancelled or skipped. With any other selector, the "
    "default is failed.",
    "Run failed, cancelled and skipped jobs again.\n\nWith --state failed, this runs only the "
    "failed jobs, and the jobs that did not run because of them.",
)
retry = selectors.cause_option(retry)
retry.params.insert(
    -1, click.Option(["--running"], is_flag=True, help="Kill running jobs, and queue them again.")
)


@click.command()
@address_argument()
@click.option("--dry-run", is_flag=True, help="Show which jobs would run again, and change none.")
@json_flag
def redo(address: str, where: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Run succeeded jobs again, and jobs that you omitted.

    Later jobs also run again if their inputs change as a result.
    """
    from surefoot.cli import redo_preview

    if dry_run:
        redo_preview.print_preview(client_for(where), address, as_json)
        return
    notes = []
    if where or parse_address(address).job is not None:
        notes = redo_preview.notes_about_chunks(client_for(where), address)
    control_jobs(Action.REDO, address, where, as_json)
    for note in notes:
        display.note(note)


skip = _command(Action.SKIP, "Stop unfinished jobs, and mark them and failed jobs as skipped.")
omit = _command(
    Action.OMIT, "Stop jobs that are not needed, and mark them as omitted, which is not a failure."
)
