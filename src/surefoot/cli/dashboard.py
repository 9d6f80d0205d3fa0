"""The commands for the dashboard and reports: `ui`, `report` and `workflow`."""

import os
import sys
from collections.abc import Iterable
from urllib.parse import urlencode

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import LONG_SECONDS, Client
from surefoot.client.server_choice import is_remote
from surefoot.client.submission import process_context, root_and_name
from surefoot.errors import BadInput
from surefoot.home import current_umask
from surefoot.protocol import codec
from surefoot.protocol.access import SignIn
from surefoot.protocol.addresses import parse_address
from surefoot.protocol.overviews import Overview
from surefoot.protocol.projects import ProjectView
from surefoot.protocol.workflows import Registration, WorkflowView
from surefoot.spec.settings import parse_name
from surefoot.spec.text import from_system, printable
from surefoot.storage.local import files
from surefoot.transport.remote import RemoteConnector


@click.command()
@click.argument("address", required=False)
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="N", help="Serve the dashboard on this port."
)
@click.option("--no-open", is_flag=True, help="Print the link, but do not open a browser.")
@json_flag
def ui(address: str | None, port: int | None, no_open: bool, as_json: bool) -> None:
    """Open the dashboard in a browser.

    The command prints a link that signs you in. The link works only once.
    """
    client = Client()
    page = {"next": f"/ui/b/{client.wait(address, 0).address}"} if address else {}
    link, connector = (
        client.connection.post("/v1/sign-ins", SignIn, port=port),
        client.connection.connector,
    )
    origin = (
        connector.servers.current.url() if isinstance(connector, RemoteConnector) else link.origin
    )
    url = f"{origin}/ui/sign-in?{urlencode({'code': link.code, **page})}"
    if as_json:
        display.print_json({"url": url, "expires_at": link.expires_at})
        return
    print(url, flush=True)
    # Without a display, a text browser would open and take over the terminal.
    can_open = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))) and not no_open
    if can_open:
        import webbrowser

        can_open = webbrowser.open(url)
    if not can_open:
        display.note("open that link within five minutes. It works only once.")
    if not can_open and link.origin and os.environ.get("SSH_CONNECTION"):
        number = link.origin.rpartition(":")[2]
        display.note(
            "before you open the link, run this on your own computer: ssh -L "
            f"{number}:127.0.0.1:{number} THIS-HOST"
        )


def _write(file: str, blocks: Iterable[bytes]) -> None:
    """Write to a file, or to stdout for `-`. An existing file is replaced atomically."""
    if file == "-":
        sys.stdout.buffer.writelines(blocks)
        return
    draft = b"%s.%d.part" % (target := os.fsencode(os.path.realpath(file)), os.getpid())
    try:
        if os.path.exists(target) and not os.path.isfile(target):
            raise BadInput(
                f"{printable(file)} is not a regular file. To write to standard output, use - as "
                "the file name."
            )
        files.write(draft, blocks, 0o666 & ~current_umask())
        os.rename(draft, target)
    except OSError as error:
        raise BadInput(f"cannot write {printable(file)}: {error.strerror}.") from None
    display.note(f"wrote {printable(file)}")


@click.command()
@click.argument("address", metavar="BATCH")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write the HTML report to this file, or to stdout if FILE is -. A name that ends in .csv "
    "gets CSV instead. The default is surefoot-BATCH.html.",
)
@click.option(
    "--csv",
    metavar="FILE",
    help="Write every attempt as CSV to this file, or to stdout if FILE is -.",
)
def report(address: str, output: str | None, csv: str | None) -> None:
    """Write a report on a batch, as HTML or CSV.

    The HTML report is a single file. The CSV file lists every attempt.
    """
    from surefoot.web import reports

    parse_address(address)
    if not csv and output and output.lower().endswith(".csv"):
        output, csv = None, output
    if "" in (output, csv):
        raise click.UsageError(f"The file name after {'-o' if output == '' else '--csv'} is empty.")
    if output and output == csv:
        raise click.UsageError(
            f"-o and --csv are both {printable(output)}. Give them different files."
        )
    client = Client()
    overview = client.get("overview", address, Overview, None)
    address = overview.summary.status.address

    def attempts() -> Iterable[bytes]:
        return client.connection.blocks(f"/v1/attempts/{address}", {}, LONG_SECONDS)

    if csv:
        _write(csv, attempts())
    if output or not csv:
        embedded = b"".join(attempts()) if reports.can_embed_attempts(overview) else None
        name = output or f"surefoot-{address.replace('/', '-')}.html"
        _write(name, [reports.report(overview, embedded)])


@click.group()
def workflow() -> None:
    """Offer workflows as forms in the dashboard."""


def _print(views: list[WorkflowView], as_json: bool) -> None:
    rows = ((each.name, each.project, printable(each.path)) for each in views)
    display.print_listing(views, as_json, ("WORKFLOW", "PROJECT", "FILE"), rows)


@workflow.command("register")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--name", help="The name to register the workflow under. By default, it is taken from the file."
)
@click.option(
    "--project",
    envvar="SUREFOOT_PROJECT",
    default="default",
    help="The project whose members may run the workflow.",
)
@click.option(
    "--shared-outputs",
    is_flag=True,
    help="Publish every run's outputs to the same place, so that a run replaces the outputs of "
    "the run before. By default, members' runs are kept apart.",
)
@json_flag
def _register(
    file: str, name: str | None, project: str, shared_outputs: bool, as_json: bool
) -> None:
    """Offer a workflow file as a form in the dashboard.

    The project's members can then run FILE. It runs in its own directory, with your environment.
    """
    root, own_name = root_and_name(file)
    context = process_context(root)
    if is_remote():
        raise BadInput(
            "a workflow cannot be registered from a remote client, because the server must be able "
            "to read its file. Run this command on the server's computer, with "
            "SUREFOOT_SERVER=local."
        )
    path = os.path.join(root, os.path.basename(from_system(file)))
    new = Registration(path, project, context.environment, context.umask, shared_outputs)
    route = f"/v1/workflows/{parse_name(name or own_name)}"
    connection = Client().connection
    view = connection.post(route, WorkflowView, [codec.encode(new)])
    _print([view], as_json)
    if view.replaced:
        display.note(
            f"this replaces {printable(view.replaced)}, which was workflow {view.name} in project "
            f"{project}. To keep both, register that file again with another --name."
        )
    if project not in (
        each.name for each in connection.get("/v1/projects", list[ProjectView], None)
    ):
        display.note(
            f"project {project} does not exist yet, so it has no members. Next: surefoot project "
            f"create {project}"
        )


@workflow.command("list")
@json_flag
def _list(as_json: bool) -> None:
    """List your projects' workflows."""
    _print(Client().connection.get("/v1/workflows", list[WorkflowView], None), as_json)


@workflow.command("delete")
@click.argument("name")
@click.option("--project", help="The workflow's project, if several projects use its name.")
@json_flag
def _delete(name: str, project: str | None, as_json: bool) -> None:
    """Remove a workflow's form from the dashboard.

    The workflow's file and its batches are kept.
    """
    route = f"/v1/workflows/{parse_name(name)}/delete"
    view = Client().connection.post(route, WorkflowView, project=project)
    if as_json:
        display.print_json(view)
    else:
        print(f"workflow {name} was deleted from project {view.project}.")
