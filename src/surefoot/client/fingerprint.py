"""Compute a fingerprint, by which a submission attaches to a live batch with the same work."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

from msgspec import UNSET
from msgspec.structs import replace

from surefoot.client.planning.steps import PlannedStep
from surefoot.protocol import codec
from surefoot.spec import inherited_variables
from surefoot.spec.batch import BatchSpec, Calls, Context, Inputs, Part
from surefoot.spec.files import Reference, UserInput


class Fingerprint:
    """A checksum of a submission, without the details that differ when it is submitted again."""

    def __init__(self, spec: BatchSpec, steps: Sequence[PlannedStep]) -> None:
        context = spec.context
        variables = inherited_variables.variables_that_matter(
            ((planned.spec, _names_read_by(planned)) for planned in steps),
            context.environment,
            context.use_cache,
        )
        context = replace(
            context, environment=variables, client_publishes=False, private_env=(), installed={}
        )
        context = replace(context, command_line=UNSET)
        work = replace(spec, context=context, paused=False, notify=UNSET)
        self._checksum = sha256(codec.encode(work))

    def add(self, part: Part, encoded: bytes) -> None:
        # Ignore modification times, because an input that was only touched is the same input.
        if isinstance(part, Inputs):
            bound = [(entry, text, list(map(_undated, found))) for entry, text, found in part.bound]
            encoded = codec.encode(Inputs(part.step, bound))
        if isinstance(part, Calls):  # The same call has another pickle in each run.
            encoded = codec.encode([(c.identity, c.needs, c.files) for c in part.page.calls])
        self._checksum.update(encoded)

    def text(self) -> str:
        return self._checksum.hexdigest()


def _undated(reference: Reference) -> Reference:
    if not isinstance(reference, UserInput):
        return reference
    return replace(reference, files=[replace(file, modified_ns=0) for file in reference.files])


def _names_read_by(planned: PlannedStep) -> set[str]:
    texts = inherited_variables.command_texts(planned.spec)
    if planned.spec.run is None:  # In a step with no `run`, each item is a command.
        for table in planned.tables.values():
            if "command" in table.columns:
                column = table.columns.index("command")
                texts += (row[column] for row in table.rows)
    return inherited_variables.names_read(texts)


def inherited_variable_warnings(planned: PlannedStep, context: Context) -> Iterator[str]:
    """Warn if a cached step reads an inherited variable that is not in its cache key.

    Such a step would get a cache hit even after the variable had changed.
    """
    if not inherited_variables.is_cached(planned.spec):
        return
    named = _names_read_by(planned)
    for name in inherited_variables.outside_the_key(planned.spec, named, context.environment):
        yield (
            f"{planned.subject} reads the inherited variable {name}, which is not in its cache "
            "key. A later run with a different value would therefore reuse this run's result. To "
            f"add the variable to the key, set it under env: in a workflow, or use --env {name} "
            "for a command."
        )
