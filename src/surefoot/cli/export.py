"""The `export` command."""

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import Client
from surefoot.client.provenance.export import export as export_batch
from surefoot.spec.text import counted, from_system, printable, quoted


@click.command()
@click.argument("batch")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="Write the crate to this directory, which must be new or empty.",
)
@click.option("--license", "license_", metavar="URL", help="State the license of the crate.")
@json_flag
def export(batch: str, output: str, license_: str | None, as_json: bool) -> None:
    """Write a batch as a Workflow Run RO-Crate.

    The crate has the workflow, its inputs and outputs, and a description of each job.
    """
    done = export_batch(Client(), batch, from_system(output), license_ and from_system(license_))
    if done.missing:
        display.note(
            f"the crate describes but does not hold {counted(len(done.missing), 'file')}, such as "
            f"{quoted(done.missing[0], 300)}. Neither the store nor the project has those contents."
        )
    if as_json:
        display.print_json(done._asdict())
    else:
        contents = f"{counted(done.jobs, 'job')} and {counted(done.files, 'file')}"
        print(f"batch {done.batch} was exported to {printable(done.path)}, with {contents}.")
