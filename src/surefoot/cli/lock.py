"""The `lock` command, which solves a workflow's conda environments without running anything."""

from typing import Any

import click

from surefoot.cli import display
from surefoot.cli.options import workflow_options
from surefoot.cli.workflows import planned_workflow
from surefoot.client.conda.solving import CondaSolver
from surefoot.home import Home
from surefoot.spec.batch_checks import groups_of
from surefoot.spec.located_tree import Problems
from surefoot.spec.text import counted, printable


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@click.argument("steps", nargs=-1, metavar="[STEP...]")
@workflow_options
@click.option(
    "--solve-again", is_flag=True, help="Take the newest packages, even if others are locked."
)
def lock(file: str, steps: tuple[str, ...], solve_again: bool, **options: Any) -> None:
    """Write a workflow's exact conda packages to surefoot.lock.

    `run` does this too, for the steps that it runs. To lock only some steps, name them after FILE.
    """
    problems = Problems()
    workflow, planned = planned_workflow(file, options, steps, problems)
    # Planning adds the steps that the named ones need, but those must keep their packages.
    named = [each for each in planned if not steps or {*groups_of(each.name)} & {*steps}]
    solver = CondaSolver(workflow, Home.from_environment(), solve_again)
    solver.fill_in(named, problems, display.note)
    solver.save()
    for each in named:
        if (environment := each.spec.conda) and environment.packages:
            print(f"{each.name}: {printable(environment.in_words())}")
    if solver.solved:
        display.note(f"locked {counted(len(solver.solved), 'environment')} in {solver.lock_path}")
