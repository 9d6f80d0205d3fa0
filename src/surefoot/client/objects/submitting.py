"""Submit a lowered batch, and find the results of its jobs afterwards."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from surefoot.client.api import Client
from surefoot.client.objects.chosen_paths import ChosenPaths
from surefoot.client.objects.graph import Graph, Node, Source, Task
from surefoot.client.objects.lowering import Lowering, StepNames
from surefoot.client.objects.step_files import listed_outputs
from surefoot.client.objects.stored_files import Stored
from surefoot.client.planning.steps import PlannedStep
from surefoot.client.submission import Draft, SubmitOptions
from surefoot.errors import BadInput
from surefoot.protocol.files import Preview
from surefoot.protocol.states import Action
from surefoot.protocol.views import Status
from surefoot.spec.located_tree import Problems
from surefoot.spec.text import quoted


class Submission:
    """A planned batch of objects, which can be previewed or submitted."""

    def __init__(self, client: Client, lowering: Lowering, options: SubmitOptions) -> None:
        self._client = client
        self._lowering = lowering
        self._options = options
        names, wanted = lowering.names, options.steps
        is_publishing = not wanted or names.publish in wanted
        self._outside = lowering.outside if is_publishing else []
        if wanted and self._outside:
            raise BadInput(
                f"{quoted(names.publish)} cannot be chosen by name, because it has destinations "
                "outside the project. Submit the whole batch."
            )
        # A batch must not end, and look complete, before it has all its publishing steps.
        self._is_held = bool(self._outside) and not options.paused and options.into is None
        first = replace(
            options, steps=names.with_namesakes(wanted), paused=options.paused or self._is_held
        )
        self.draft = Draft(client, lowering.workflow, first, lowering.problems)

    def previews(self) -> Iterator[Preview]:
        yield from self.draft.previews()
        for root, copies in self._outside:
            name = self._lowering.publishing_under(root, copies).steps[0].spec.name
            for number, each in enumerate(copies, 1):
                yield Preview(
                    job=f"{name}/{number}",
                    values={},
                    command=f"publish {each.path} to {root}{each.to}",
                    action="maybe",
                    why=["a destination outside the project is checked only at submission"],
                )

    def submit(self, graph: Graph) -> Status:
        receipt = self.draft.submit()
        status, client = receipt.status, self._client.following(receipt.status)
        try:
            has_grown = bool(self._outside) and self._add_publishing(client, status)
        except BadInput:
            if self._options.into is None and not receipt.existed:
                client.control(Action.CANCEL, status.address)
            raise
        if self._is_held and has_grown:
            client.control(Action.RESUME, status.address)
        names, steps = self._lowering.names, {each.name: each for each in self.draft.steps}
        nodes = [node for node in graph.nodes if names.of(node)[0] in steps]
        written = {node.name: steps[node.name] for node in nodes if not isinstance(node, Task)}
        results = Results(client, status.id, names, self._lowering.chosen, written)
        for node in nodes:
            node.submitted = results
        return status

    def _add_publishing(self, client: Client, status: Status) -> bool:
        has_grown = False
        present = {step.name for step in client.status(status.address).steps}
        options = SubmitOptions(
            into=status.address,
            use_cache=self._options.use_cache,
            paused=self._options.paused,
            joins_only_chosen_files=True,
        )
        for root, copies in self._outside:
            workflow = self._lowering.publishing_under(root, copies)
            if workflow.steps[0].spec.name not in present:
                Draft(client, workflow, options, Problems()).submit()
                has_grown = True
        return has_grown


class Results:
    """Finds the jobs and files of one submission."""

    def __init__(
        self,
        client: Client,
        batch: int,
        names: StepNames,
        chosen: ChosenPaths,
        steps: Mapping[str, PlannedStep],
    ) -> None:
        self._client = client
        self._batch = batch
        self._names = names
        self._chosen = chosen
        self._steps = steps

    def address(self, node: Node) -> str:
        return f"{self._batch}/{self._names.part(node)}"

    def value(self, node: Node, timeout: float | None) -> Any:
        from surefoot.client.calls.results import values_of  # This needs cloudpickle.

        step, position = self._names.of(node)
        positions = range(position or 0, (position or 0) + 1)
        return values_of(self._client, self._batch, {step: positions}, timeout)[0]

    def stored(self, source: Source) -> Stored:
        maker = source.maker
        assert maker
        if isinstance(maker, Task):
            path = self._chosen.made(maker, source)
            return Stored(self._client, self.address(maker), source.name, _exactly(path))
        planned = self._steps[maker.name]
        listed = listed_outputs(planned, source)
        if not listed or len(listed) > 1 or not planned.jobs:
            raise BadInput(
                f"this output of the {maker} is not a single file. To read the file of one job, "
                f'use handle.file("{maker.name}/1", path).'
            )
        ((position, path),) = listed
        job = f"{self.address(maker)}/{planned.jobs.items.number(position)}"
        return Stored(self._client, job, path, _exactly(path))


def _exactly(path: str) -> Callable[[Sequence[str]], str]:
    return lambda _: path
