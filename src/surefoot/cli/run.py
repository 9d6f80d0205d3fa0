"""The `run` command: from flags to a batch."""

import os
import re
import sys
from typing import Any

import click

from surefoot.cli import display
from surefoot.cli.attached import Interrupts, attach
from surefoot.cli.options import json_flag
from surefoot.cli.settings import setting_options, written_settings
from surefoot.client.api import Client, Order
from surefoot.client.drafts import Draft
from surefoot.errors import BadInput
from surefoot.spec import sources
from surefoot.spec.commands import Run
from surefoot.spec.items import Range
from surefoot.spec.limits import MAX_JOBS_PER_BATCH
from surefoot.spec.placeholders import names_in
from surefoot.spec.ranges import Frames
from surefoot.spec.settings import Settings, with_changes
from surefoot.spec.text import counted, from_system, printable, quoted, shortened
from surefoot.spec.units import format_cpus
from surefoot.wire.views import Receipt

_SOURCES = ("range", "glob", "lines", "commands", "sheet", "values")


class _RunCommand(click.Command):
    """Keeps what click forgets: where `--` stood, and the order of different flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        flags, ctx.meta["argv"] = args[:split], args[split + 1 :]
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        _, strays, order = self.make_parser(ctx).parse_args(list(flags))
        if strays:
            raise click.UsageError(
                f"Unexpected {quoted(strays[0])}. The command goes after --, and a glob needs "
                "quotes: surefoot run --glob '*.txt' -- gzip {}",
                ctx,
            )
        for option in order:
            takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if takes_one and order.count(option) > 1:
                raise click.UsageError(f"{option.opts[0]} is given more than once.", ctx)
        ctx.meta["sources"] = [option.name for option in order if option.name in _SOURCES]
        return super().parse_args(ctx, flags)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "[-- COMMAND...]"]


_FILE = click.Path(allow_dash=True, readable=False)


@click.command(cls=_RunCommand)
@click.option("--shell", metavar="SCRIPT", help="Run a script with bash -e -o pipefail.")
@click.option(
    "--commands", type=_FILE, metavar="FILE", help="Run each line as a script (- is stdin)."
)
@click.option("--range", metavar="RANGE", help="Numbers, as {i}: 1-240, 1-99x2, 1-10,15.")
@click.option(
    "--chunk",
    type=click.IntRange(1, MAX_JOBS_PER_BATCH),
    metavar="N",
    help="Give each job up to N numbers: {first} {last} {step} {range}.",
)
@click.option("--glob", metavar="PATTERN", help="Matching paths, sorted, as {path}.")
@click.option("--lines", type=_FILE, metavar="FILE", help="Lines, as {line} (- is stdin).")
@click.option(
    "--null", "-0", is_flag=True, help="NUL, and not newline, separates lines or commands."
)
@click.option(
    "--sheet", type=_FILE, metavar="FILE", help="Rows of CSV, TSV, JSON or xlsx, as {column}."
)
@click.option(
    "--by", multiple=True, metavar="COLUMNS", help="One job for each distinct value of these."
)
@click.option("--values", multiple=True, metavar="NAME=A,B", help="Listed values, as {NAME}.")
@click.option("--zip", is_flag=True, help="Pair the sources, and do not combine them.")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="Set a variable for the jobs.")
@setting_options
@click.option("--name", help="A name for the batch.")
@click.option("--project", default="default", help="The project that the batch belongs to.")
@click.option("--key", help="Submit only once: the same key again gives the same batch.")
@click.option("--detach", is_flag=True, help="Print the batch's id, and do not wait.")
@click.option("--dry-run", is_flag=True, help="Print the commands, and submit nothing.")
@click.option("--keep-order", is_flag=True, help="Print output in item order.")
@json_flag
@click.pass_context
def run(ctx: click.Context, /, as_json: bool, **options: Any) -> None:
    """Run a command once for each item.

    \b
    surefoot run --glob 'logs/*.txt' -- gzip -k {}
    surefoot run --range 1-240 --chunk 10 -- render -s {first} -e {last}
    surefoot run --sheet samples.csv --shell 'wc -l {reads} > {sample}.count'

    Ctrl-C cancels the batch. Closing the terminal does not.
    """
    try:
        draft = _draft(ctx.meta["argv"], ctx.meta["sources"], options)
        submission = None if options["dry_run"] else draft.encoded()
    except BadInput as error:
        raise BadInput(f"{error}\n  Nothing was submitted.") from None
    for warning in draft.warnings():
        display.note(warning)
    if submission is None:
        _print_dry_run(draft, as_json)
        return
    client = Client()
    interrupts = Interrupts()
    receipt = client.submit(submission)
    _print_notes(receipt, draft, options["key"])
    if not options["detach"]:
        order: Order = "item" if options["keep_order"] else "ended"
        attach(client, receipt.status, interrupts, None if as_json else order, as_json)
    status = receipt.status
    for obstacle in status.obstacles:
        display.note(f"{obstacle.message}\n  Next: {obstacle.hint}")
    if as_json:
        display.print_json(status)
    else:
        print(status.id, flush=True)
        jobs = counted(status.total, "job")
        print(f"batch {status.id} has {jobs}. Next: surefoot wait {status.id}", file=sys.stderr)


def _draft(argv: list[str], source_order: list[str], options: dict[str, Any]) -> Draft:
    _check_combination(argv, source_order, options)
    settings = with_changes(Settings(), written_settings(options))
    env = dict(map(_variable, options["env"]))
    command: Run = None
    if options["commands"] is None:
        command = tuple(map(from_system, argv)) if argv else from_system(options["shell"])
    templates = [*((command,) if isinstance(command, str) else command or ()), *env.values()]
    wanted = {name for template in templates for name in names_in(template)}
    values = iter(options["values"])
    read = [
        sources.read_values(next(values)) if kind == "values" else _source(kind, options, wanted)
        for kind in source_order
    ]
    return Draft(
        command,
        read,
        zipped=options["zip"],
        env=env,
        settings=settings,
        name=_default_name(argv, options) if options["name"] is None else options["name"],
        project=options["project"],
        key=options["key"],
    )


def _check_combination(argv: list[str], order: list[str], options: dict[str, Any]) -> None:
    ways = bool(argv) + (options["shell"] is not None) + (options["commands"] is not None)
    if ways != 1:
        raise BadInput("give exactly one command: after --, with --shell, or with --commands.")
    if "commands" in order and len(order) > 1:
        raise BadInput("--commands runs each line as it is, so it takes no other source.")
    needs = {"chunk": ("range",), "by": ("sheet",), "null": ("lines", "commands")}
    for name, kinds in needs.items():
        if options[name] and not any(kind in order for kind in kinds):
            raise BadInput(f"--{name} needs {' or '.join(f'--{kind}' for kind in kinds)}.")
    if options["zip"] and len(order) < 2:
        raise BadInput("--zip needs two or more sources to pair.")
    if options["lines"] == options["sheet"] == "-":
        raise BadInput("--lines and --sheet cannot both read standard input.")


def _source(kind: str, options: dict[str, Any], wanted: set[str]) -> Range | sources.Rows:
    given = options[kind]
    if kind == "range":
        try:
            Frames(given)
        except BadInput as error:
            raise BadInput(f"--range: {error}") from None
        return Range(given, options["chunk"])
    if kind == "glob":
        return sources.read_glob(from_system(given))
    if kind == "sheet":
        from surefoot.spec.sheets import read_sheet

        by = [name.strip() for listed in options["by"] for name in listed.split(",")]
        return read_sheet(given, wanted, by)
    read = sources.read_lines if kind == "lines" else sources.read_commands
    return read(given, options["null"])


def _variable(written: str) -> tuple[str, str]:
    name, equals, value = from_system(written).partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise BadInput(f"--env: {quoted(written)} must be a name and a value, like MODE=fast.")
    return name, value


def _default_name(argv: list[str], options: dict[str, Any]) -> str:
    words = argv or (options["shell"] or options["commands"] or "").split()
    programs = (word for word in words if re.fullmatch(r"[\w./+@-]*\w", word))
    name = os.path.basename(argv[0] if argv else next(programs, ""))
    return shortened(printable(name), 40) or "commands"


def _print_dry_run(draft: Draft, as_json: bool) -> None:
    for number, values, command in draft.jobs():
        if as_json:
            display.print_json({"job": f"main/{number}", "values": values, "command": command})
        else:
            print(command)
    sys.stdout.flush()
    print(f"{counted(draft.items.total, 'job')}. Nothing was submitted.", file=sys.stderr)


def _print_notes(receipt: Receipt, draft: Draft, key: str | None) -> None:
    if receipt.existed:
        display.note(
            f"the key {quoted(key or '')} is batch {receipt.status.id}: nothing new was submitted."
        )
        return
    asked, fit = draft.settings.max_parallel, receipt.slots
    if asked and fit and fit < min(asked, draft.items.total):
        smaller = format_cpus(max(1, draft.settings.millicpus * fit // asked))
        display.note(
            f"-j {asked} is more than fits: {counted(fit, 'job')} can run at once. "
            f"If they mostly wait, ask for less with --cpus {smaller}"
            + (" and a smaller --memory." if draft.settings.memory_bytes else "")
        )
