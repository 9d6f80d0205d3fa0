"""The `schedule` commands."""

from typing import Any, get_args

import click
from msgspec.structs import asdict

from surefoot.cli import display, run
from surefoot.cli.options import json_flag, project_option
from surefoot.client.api import Client
from surefoot.errors import BadInput
from surefoot.protocol.schedules import MissedPolicy, OverlapPolicy, Recurrence, ScheduleView
from surefoot.spec import cron
from surefoot.spec.settings import parse_name
from surefoot.spec.text import printable

_ONLY_FOR_RUN = ("key", "after", "into", "detach", "dry_run", "keep_order")


@click.group()
def schedule() -> None:
    """Run batches on a cron schedule."""


class _SetCommand(run.RunCommand):
    """Parses a schedule's name, followed by the same arguments as `run`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        has_name = bool(args) and not args[0].startswith("-")
        if not has_name and not {"-h", "--help"} & {*args} and not ctx.resilient_parsing:
            raise click.UsageError("Give the schedule's NAME first, before any option.", ctx)
        ctx.meta["schedule"] = args[0] if has_name else None
        return super().parse_args(ctx, args[has_name:])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["NAME", *super().collect_usage_pieces(ctx)]


@schedule.command("set", cls=_SetCommand, context_settings={"allow_extra_args": True})
@click.option(
    "--cron",
    "expression",
    required=True,
    metavar="TIMES",
    help="When to run, as a cron expression such as '30 2 * * mon-fri' or @daily.",
)
@click.option(
    "--tz",
    default="UTC",
    metavar="ZONE",
    help="The time zone of the schedule, such as Europe/Berlin. The default is UTC.",
)
@click.option(
    "--overlap",
    type=click.Choice(get_args(OverlapPolicy)),
    default="skip",
    help="What to do if a run is due while the previous batch has not ended. The default is skip.",
)
@click.option(
    "--missed",
    type=click.Choice(get_args(MissedPolicy)),
    default="once",
    help="What to do about runs that were due while no server was running. The default is once.",
)
@click.pass_context
def _set(
    ctx: click.Context,
    /,
    expression: str,
    tz: str,
    overlap: OverlapPolicy,
    missed: MissedPolicy,
    as_json: bool,
    **options: Any,
) -> None:
    """Create or replace a schedule.

    After NAME, give a command or a workflow file and its options, as for `surefoot run`. The
    submission is saved as it is now, so later edits to the workflow file do not affect the
    schedule.
    """
    client, name = Client(), parse_name(ctx.meta["schedule"])
    query = asdict(Recurrence(expression, tz, overlap, missed))
    options |= dict.fromkeys(_ONLY_FOR_RUN) | {"after": (), "name": options["name"] or name}
    try:
        cron.times(expression, tz, 0)
        draft = run.draft_of(client, ctx.meta, options)
        draft.for_schedule()
        for warning in draft.warnings():
            display.note(warning)
        view = draft.send(
            lambda lines: client.connection.post(
                f"/v1/schedules/{name}", ScheduleView, lines, **query
            )
        )
    except BadInput as error:
        raise BadInput(f"{error}\n  Nothing was scheduled.") from None
    if not options["no_cache"] and all(s.spec.outputs and s.spec.cache for s in draft.steps):
        display.note(
            "every step is cached, so a later run does nothing unless an input at a URL has "
            "changed. To run the steps each time, add --no-cache."
        )
    _print([view], as_json)


_set.params += (each for each in run.run.params if each.name not in _ONLY_FOR_RUN)


def _row(view: ScheduleView) -> tuple[str, ...]:
    rule, progress = view.rule, view.progress

    def when(at: float) -> str:
        return cron.local_time(at, rule.zone).strftime("%Y-%m-%d %H:%M:%S")

    last = (
        progress.last_due_at
        and f"{when(progress.last_due_at)} {progress.last_outcome}: {progress.last_message}"
    )
    following = "paused" if progress.next_at is None else when(progress.next_at)
    cells = view.project, view.name, view.owner, rule.cron, rule.zone, following, last or ""
    return tuple(map(printable, cells))


def _print(views: list[ScheduleView], as_json: bool) -> None:
    headers = ("PROJECT", "SCHEDULE", "OWNER", "CRON", "ZONE", "NEXT", "LAST")
    display.print_listing(views, as_json, headers, map(_row, views))


@schedule.command("list")
@json_flag
def _list(as_json: bool) -> None:
    """List schedules, with their next and last runs."""
    _print(Client().connection.get("/v1/schedules", list[ScheduleView], None), as_json)


def _add(action: str, summary: str) -> None:
    @schedule.command(action, help=summary)
    @click.argument("name")
    @project_option
    @json_flag
    def change(name: str, project: str | None, as_json: bool) -> None:
        path = f"/v1/schedules/{parse_name(name)}/{action}"
        view = Client().connection.post(path, ScheduleView, project=project)
        if action == "delete" and not as_json:
            print(f"schedule {name} was deleted.")
        else:
            _print([view], as_json)


_add("pause", "Pause a schedule. It submits nothing until it is resumed.")
_add("resume", "Resume a schedule from its next scheduled time.")
_add("delete", "Delete a schedule. The batches that it submitted are kept.")
