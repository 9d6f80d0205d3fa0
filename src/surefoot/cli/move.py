"""The `move` command, which moves a batch to another project."""

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import Client


@click.command()
@click.argument("batch")
@click.option(
    "--to", "--project", "project", required=True, metavar="PROJECT", help="The new project."
)
@click.option("--dry-run", is_flag=True, help="Check the move, and change nothing.")
@json_flag
def move(batch: str, project: str, dry_run: bool, as_json: bool) -> None:
    """Move a batch to another project.

    The batch's outputs, cache entries and costs move with it. Running jobs continue.
    """
    moved = Client().move(batch, project, dry_run)
    for warning in moved.warnings:
        display.note(warning)
    if as_json:
        display.print_json(moved)
    elif moved.from_project == moved.project:
        print(f"batch {moved.batch} is in project {moved.project}")
    else:
        verb = "would move" if dry_run else "moved"
        print(f"{verb} batch {moved.batch} from project {moved.from_project} to {moved.project}")
