"""The `run` command, which submits a command or a workflow file and follows the batch."""

import os
import sys
from typing import Any

import click

from surefoot.cli import display
from surefoot.cli.attach import Interrupts, attach
from surefoot.cli.dry_run import print_dry_run
from surefoot.cli.key_flags import key_options
from surefoot.cli.logout_warning import warn_if_stopped_at_logout
from surefoot.cli.notify import notify_options, with_notify_flags
from surefoot.cli.options import json_flag, workflow_options
from surefoot.cli.progress import UploadNotes
from surefoot.cli.run_flags import command_workflow
from surefoot.client.api import Client, Order
from surefoot.client.server_choice import is_remote
from surefoot.client.submission import Draft, SubmitOptions, current_directory, project_directory
from surefoot.errors import BadInput
from surefoot.protocol.views import Receipt
from surefoot.spec.batch import CommandLine
from surefoot.spec.limits import MAX_JOBS_PER_BATCH
from surefoot.spec.located_tree import Problems
from surefoot.spec.settings import flag
from surefoot.spec.text import counted, from_system, quoted
from surefoot.spec.units import format_cpus
from surefoot.spec.workflow.declaration import KeyKind

_SOURCES = ("range", "glob", "lines", "commands", "sheet", "values")


class RunCommand(click.Command):
    """A click command that also records where `--` is, and the order of the flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        flags, ctx.meta["argv"] = args[:split], args[split + 1 :]
        ctx.meta["arguments"] = tuple(args)
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        _, words, order = self.make_parser(ctx).parse_args(list(flags))
        ctx.meta["words"] = words
        has_command = ctx.meta["argv"] or any(
            option.name in ("shell", "commands") for option in order
        )
        if words and has_command:
            raise click.UsageError(
                f"Unexpected {quoted(words[0])}. The command goes after --, and a glob needs "
                "quotes: surefoot run --glob '*.txt' -- gzip {}",
                ctx,
            )
        if words and not _is_workflow(words[0]):
            raise click.UsageError(
                f"{quoted(words[0])} is not a workflow file. To run it as a command, put -- before "
                "it: surefoot run -- COMMAND",
                ctx,
            )
        for option in order:
            takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if takes_one and order.count(option) > 1:
                raise click.UsageError(f"{option.opts[0]} is given more than once.", ctx)
        ctx.meta["sources"] = [option.name for option in order if option.name in _SOURCES]
        return super().parse_args(ctx, flags)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "[FILE [STEP...] | -- COMMAND...]"]

    def get_help(self, ctx: click.Context) -> str:
        if ctx.meta.get("words"):
            from surefoot.cli.workflows import workflow_help

            return workflow_help(ctx.meta["words"][0])
        return super().get_help(ctx)


def _is_workflow(word: str) -> bool:
    if word == "-" or word.lower().endswith((".yaml", ".yml", ".json", ".xml")):
        return True
    return os.path.exists(word) and not os.access(word, os.X_OK)


_FILE = click.Path(allow_dash=True, readable=False)


@click.command(cls=RunCommand, context_settings={"allow_extra_args": True})
@click.option("--shell", metavar="SCRIPT", help="Run a script with bash -e -o pipefail.")
@click.option(
    "--commands",
    type=_FILE,
    metavar="FILE",
    help="Run each line of FILE as a script. Use - for stdin.",
)
@click.option(
    "--range",
    metavar="RANGE",
    help="Run a job for each number, available as {i}. Examples are 1-240, 1-99x2 and 1-10,15.",
)
@click.option(
    "--chunk",
    type=click.IntRange(1, MAX_JOBS_PER_BATCH),
    metavar="N",
    help="Give each job up to N numbers, available as {first}, {last}, {step} and {range}.",
)
@click.option(
    "--glob",
    metavar="PATTERN",
    help="Run a job for each matching path, in sorted order. The path is available as {path}.",
)
@click.option(
    "--lines",
    type=_FILE,
    metavar="FILE",
    help="Run a job for each line of FILE, available as {line}. Use - for stdin.",
)
@click.option(
    "--null",
    "-0",
    is_flag=True,
    help="Split lines or commands at NUL characters instead of newlines.",
)
@click.option(
    "--sheet",
    type=_FILE,
    metavar="FILE",
    help="Run a job for each row of a CSV, TSV, JSON or xlsx file. Each cell is available under "
    "its column's name, as {column}.",
)
@click.option(
    "--where", metavar="EXPRESSION", help="Use only the sheet's rows for which this is true."
)
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMNS",
    help="Run one job for each distinct value of these columns.",
)
@click.option(
    "--header",
    metavar="N|none",
    help="The number of the sheet's header row. With none, the columns are named {1}, {2} and so "
    "on.",
)
@click.option(
    "--delimiter",
    metavar="CHARACTER",
    help="The character that separates the sheet's cells, such as ';', tab or space.",
)
@click.option(
    "--encoding",
    metavar="NAME",
    help="The text encoding of the sheet, such as cp1251 or shift_jis.",
)
@click.option(
    "--section",
    metavar="NAME|none",
    help="The [Section] of the sheet that lists the jobs. Use none if the sheet has no sections.",
)
@click.option(
    "--comment",
    metavar="MARK|none",
    help="The mark that starts a comment in the sheet. The default is #.",
)
@click.option(
    "--values",
    multiple=True,
    metavar="NAME=A,B",
    help="Run a job for each listed value, available as {NAME}.",
)
@click.option(
    "--zip",
    is_flag=True,
    help="Pair the first items of the sources, then the second items, and so on, instead of "
    "running every combination.",
)
@key_options(KeyKind.VALUE, KeyKind.SWITCH, KeyKind.CUSTOM)
@workflow_options
@key_options(KeyKind.SETTING)
@click.option("--name", help="Give the batch a name.")
@click.option(
    "--project",
    help="The project of the batch. It decides which fair share and cache the batch uses, and who "
    "may see it.",
)
@click.option(
    "--key", help="Submit only once. Submitting again with the same key returns the same batch."
)
@click.option(
    "--after", multiple=True, metavar="BATCH", help="Start once this batch has succeeded."
)
@click.option("--into", metavar="BATCH", help="Add the steps to this batch.")
@click.option(
    "--webhook", metavar="URL", help="Send a signed request to this URL when the batch ends."
)
@notify_options
@click.option("--paused", is_flag=True, help="Start no job until the batch is resumed.")
@click.option("--detach", is_flag=True, help="Print the batch's id, and do not wait.")
@click.option("--dry-run", is_flag=True, help="Print what would run, and submit nothing.")
@click.option("--no-cache", is_flag=True, help="Run every job, and replace its cache entry.")
@click.option(
    "--solve-again", is_flag=True, help="Take the newest conda packages, even if others are locked."
)
@click.option("--keep-order", is_flag=True, help="Print output in item order.")
@json_flag
@click.pass_context
def run(ctx: click.Context, /, as_json: bool, **options: Any) -> None:
    """Run a command for each item, or run a workflow file.

    To run only some steps of a workflow, name them after FILE.

    \b
    surefoot run --glob 'logs/*.txt' -- gzip -k {}
    surefoot run --range 1-240 --chunk 10 -- render -s {first} -e {last}
    surefoot run --sheet samples.csv --shell 'wc -l {reads} > {sample}.count'
    surefoot run pipeline.yaml -p reference=hg38.fa

    Ctrl-C cancels the batch. Closing the terminal does not.
    """
    client = Client()
    try:
        draft = draft_of(client, ctx.meta, options, _repeatable(ctx.meta, options))
        for warning in draft.warnings():
            display.note(warning)
        if options["dry_run"]:
            print_dry_run(draft, as_json)
            return
        draft.upload(UploadNotes())
        interrupts = Interrupts()
        receipt = draft.submit()
    except BadInput as error:
        raise BadInput(f"{error}\n  Nothing was submitted.") from None
    _print_notes(receipt, draft, options["key"])
    status = receipt.status
    if options["paused"] and status.state == "paused":
        display.note(f"batch {status.id} is paused. Next: surefoot resume {status.id}")
    if not options["detach"]:
        if draft.is_command and options["into"]:
            # Follow only the new step. Someone else follows the rest of that batch.
            status = client.wait(f"{status.id}/{draft.steps[0].name}", 0)
        order: Order = "item" if options["keep_order"] else "ended"
        attach(
            client, status, interrupts, order if draft.is_command and not as_json else None, as_json
        )
    if status.is_live:
        warn_if_stopped_at_logout(client)
    for warning in status.warnings:
        display.note(warning)
    for obstacle in status.obstacles:
        display.note_obstacle(obstacle)
    if as_json:
        display.print_json(status)
    else:
        print(status.id, flush=True)
        jobs = counted(status.total, "job")
        print(f"batch {status.id} has {jobs}. Next: surefoot wait {status.id}", file=sys.stderr)


def _repeatable(parsed: dict[str, Any], options: dict[str, Any]) -> CommandLine | None:
    """Return the command line, unless the server could not get a whole batch by repeating it."""
    files = [*parsed["words"][:1], *options["params_file"]]
    files += [options[name] for name in ("commands", "lines", "sheet") if options[name]]
    files += [each.partition("=")[2] for each in options["param"]]
    if is_remote() or options["into"] or any(map(_is_stream, files)):
        return None
    return CommandLine(tuple(map(from_system, parsed["arguments"])), current_directory())


def _is_stream(path: str) -> bool:
    is_descriptor = path == "-" or path.startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    is_ordinary = os.path.isfile(path) or os.path.isdir(path)
    return is_descriptor or (os.path.exists(path) and not is_ordinary)


def draft_of(
    client: Client,
    parsed: dict[str, Any],
    options: dict[str, Any],
    command_line: CommandLine | None = None,
) -> Draft:
    problems = Problems()
    file, *steps = parsed["words"] or [None]
    if file is not None:
        from surefoot.cli.workflows import file_workflow  # YAML is slow to import.

        workflow = file_workflow(file, options, problems)
    elif options["param"]:
        raise BadInput("-p needs a workflow file. For a command, use --values or --env.")
    elif name := next((n for n in ("params_file", "profile", "set") if options[n]), None):
        raise BadInput(f"{flag(name)} needs a workflow file.")
    else:
        if options["directory"] is not None:
            os.chdir(project_directory(options["directory"]))
            os.environ["PWD"] = os.getcwd()
        workflow = command_workflow(parsed["argv"], parsed["sources"], options)
    if options["name"] is not None:
        workflow.name = from_system(options["name"])
    workflow.notify = with_notify_flags(workflow.notify, options)
    batch = {
        name: options[name] for name in ("project", "key", "after", "into", "webhook", "paused")
    }
    batch |= {"solve_again": options["solve_again"], "note": display.note}
    batch["command_line"] = command_line
    return Draft(
        client,
        workflow,
        SubmitOptions(steps=steps, use_cache=not options["no_cache"], **batch),
        problems,
    )


def _print_notes(receipt: Receipt, draft: Draft, key: str | None) -> None:
    if receipt.existed:
        batch = f"batch {receipt.status.id}"
        if key is None:
            cause = f"the same work is running as {batch}"
        else:
            cause = f"the key {quoted(key)} was already used for {batch}"
        display.note(f"{cause}, so nothing new was submitted.")
        return
    settings = draft.steps[-1].spec.settings
    asked, fit = settings.max_parallel, receipt.slots
    if asked and fit and draft.is_command and fit < min(asked, draft.total):
        smaller = format_cpus(max(1, settings.millicpus * fit // asked))
        display.note(
            f"-j {asked} is more than the nodes have room for: only {counted(fit, 'job')} can run "
            "at once. If the jobs spend most of their time waiting, request less with --cpus "
            f"{smaller}" + (" and a smaller --memory." if settings.memory_bytes else "")
        )
