"""The `set` command, which changes the settings of a batch that has been submitted."""

from typing import Any

import click

from surefoot.cli.control import control_jobs
from surefoot.cli.key_flags import key_options, written_flags
from surefoot.cli.options import address_argument, json_flag
from surefoot.protocol.states import Action
from surefoot.spec.workflow.declaration import KeyKind


@click.command("set")
@address_argument()
@key_options(KeyKind.SETTING)
@click.option(
    "--first/--not-first",
    default=None,
    help="Start these jobs, and the jobs that they wait for, before the rest of their batch. This "
    "also works on single jobs and with --where.",
)
@json_flag
def set_(
    address: str, where: tuple[str, ...], first: bool | None, as_json: bool, **options: Any
) -> None:
    """Change the settings of a batch or step, or pull some of its jobs to the front.

    Attempts that start from now on use the new settings. Running attempts keep their old settings.
    The value `none` restores a default.
    """
    settings = written_flags(options, KeyKind.SETTING)
    if first is not None:
        settings["first"] = "true" if first else "false"
    control_jobs(Action.SET, address, where, as_json, settings)
