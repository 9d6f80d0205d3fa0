"""Build a one-step workflow from the flags of `run`."""

import os
import re
from typing import Any

from surefoot.cli.key_flags import written_flags
from surefoot.client.planning.steps import texts_of
from surefoot.client.submission import current_directory
from surefoot.errors import BadInput
from surefoot.spec import containers, sources, units
from surefoot.spec.batch import StepSpec
from surefoot.spec.commands import Run
from surefoot.spec.conda import parse_conda
from surefoot.spec.files import FileEntry
from surefoot.spec.items import Range
from surefoot.spec.located_tree import Place
from surefoot.spec.placeholders import names_in
from surefoot.spec.ranges import Frames
from surefoot.spec.settings import Settings, flag
from surefoot.spec.sheets.options import SHEET_KEYS, parse_options
from surefoot.spec.text import from_system, printable, quoted, shortened
from surefoot.spec.workflow.declaration import KeyKind
from surefoot.spec.workflow.keys import STEP_KEYS, with_changes
from surefoot.spec.workflow.model import Glob, Workflow, WorkflowStep


def command_workflow(argv: list[str], source_order: list[str], options: dict[str, Any]) -> Workflow:
    _check_combination(argv, source_order, options)
    run: Run = None
    if options["commands"] is None:
        run = tuple(map(from_system, argv)) if argv else from_system(options["shell"])
    spec = StepSpec(
        name="main",
        run=run,
        zipped=options["zip"],
        env=dict(map(variable, options["env"])),
        settings=with_changes(Settings(), written_flags(options, KeyKind.SETTING)),
        setup=options["setup"] and from_system(options["setup"]),
        inputs=tuple(FileEntry(from_system(path)) for path in options["inputs"]),
        outputs=tuple(FileEntry(from_system(path)) for path in options["outputs"]),
        checkpoint=options["checkpoint"] and from_system(options["checkpoint"]),
        mounts=tuple(
            containers.parse_mount(from_system(each), current_directory())
            for each in options["mounts"]
        ),
        entrypoint=containers.parse_entrypoint(from_system(options["entrypoint"] or "")),
        conda=parse_conda(from_system(options["conda"] or ""), current_directory()),
        **_declared_fields(options),
    )
    texts = list(texts_of(spec))
    values = iter(options["values"])
    read = [
        sources.read_values(next(values)) if kind == "values" else _source(kind, options, texts)
        for kind in source_order
    ]
    step = WorkflowStep(spec, sources=read)
    step.source_files = [
        (options[kind], Place()) for kind in source_order if kind in ("sheet", "lines", "commands")
    ]
    step.input_places, step.output_places = (
        [Place()] * len(spec.inputs),
        [Place()] * len(spec.outputs),
    )
    return Workflow(_default_name(argv, options), current_directory(), [step], is_command=True)


def _declared_fields(options: dict[str, Any]) -> dict[str, Any]:
    """Read the flags of the keys that are declared as `VALUE` or `SWITCH`."""
    fields: dict[str, Any] = {}
    for name, text in written_flags(options, KeyKind.VALUE).items():
        try:
            fields[name] = STEP_KEYS[name].value_of(from_system(text), current_directory())
        except BadInput as error:
            raise BadInput(f"{flag(name)}: {error}") from None
    for name, text in written_flags(options, KeyKind.SWITCH).items():
        fields[name] = units.parse_switch(text)
    return fields


def _check_combination(argv: list[str], order: list[str], options: dict[str, Any]) -> None:
    given = [f"--{name}" for name in ("shell", "commands") if options[name] is not None]
    if argv:
        given.append("a command after --")
    if not given:
        raise BadInput(
            "there is nothing to run. Give a command after --, or use --shell or --commands, or "
            "name a workflow file."
        )
    if len(given) > 1:
        raise BadInput(f"{given[0]} cannot be used with {given[1]}. Give only one command.")
    if "commands" in order and len(order) > 1:
        raise BadInput(
            "--commands runs each line as a command, so it cannot be used with another source of "
            "items."
        )
    needs = {"chunk": ("range",), "by": ("sheet",), "null": ("lines", "commands")}
    needs |= dict.fromkeys(SHEET_KEYS, ("sheet",))
    for name, kinds in needs.items():
        if options[name] and not any(kind in order for kind in kinds):
            raise BadInput(f"--{name} needs {' or '.join(f'--{kind}' for kind in kinds)}.")
    if options["zip"] and len(order) < 2:
        raise BadInput("--zip needs two or more sources to pair.")
    if options["lines"] == options["sheet"] == "-":
        raise BadInput("--lines and --sheet cannot both read standard input.")


def _source(kind: str, options: dict[str, Any], texts: list[str]) -> Range | sources.Rows | Glob:
    given = options[kind]
    if kind == "range":
        try:
            Frames(given)
        except BadInput as error:
            raise BadInput(f"--range: {error}") from None
        return Range(given, options["chunk"])
    if kind == "glob":
        return Glob(from_system(given), Place())
    if kind == "sheet":
        from surefoot.spec.sheets.reader import read_sheet

        by = [name.strip() for listed in options["by"] for name in listed.split(",")]
        wanted = {name for text in texts for name in names_in(text)}
        stated = parse_options({key: from_system(options[key] or "") for key in SHEET_KEYS})
        return read_sheet(given, wanted, by, stated, texts)
    read = sources.read_lines if kind == "lines" else sources.read_commands
    return read(given, options["null"])


def variable(written: str) -> tuple[str, str]:
    name, equals, value = from_system(written).partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise BadInput(
            f"--env: {quoted(name)} is not a valid name for an environment variable. Write a name "
            "and a value, like MODE=fast."
        )
    if not equals:
        if name not in os.environ:
            raise BadInput(
                f"--env: the variable {name} is not set in this shell. Set it, or give a value "
                f"with --env {name}=VALUE."
            )
        value = from_system(os.environ[name])
    return name, value


def _default_name(argv: list[str], options: dict[str, Any]) -> str:
    # Split on shell operators too, as they need no spaces around them: "(head -5 in; true)".
    words = re.split(r"[\s;&|()`]+", options["shell"] or options["commands"] or "")
    programs = (word for word in words if re.fullmatch(r"(?!-)[\w./+@-]*\w", word))
    name = os.path.basename(argv[0] if argv else next(programs, ""))
    return shortened(printable(name), 40) or "commands"
