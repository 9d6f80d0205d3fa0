"""Add to a submission what provenance needs: offers from records, and the workflow's files."""

import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from surefoot.client.api import Client
from surefoot.client.planning.steps import PlannedStep
from surefoot.spec import urls
from surefoot.spec.batch import BatchSpec, Context, Part
from surefoot.spec.workflow.model import Workflow
from surefoot.storage.local.digests import Digests

# The other modules are imported late, because a command with no outputs needs none of them.


def recorded_context(spec: BatchSpec) -> Context:
    """Add to a batch's context what the server must know to write its records."""
    if not any(step.outputs for step in spec.steps):
        return spec.context
    from surefoot.client.provenance.installed import installed_in
    from surefoot.spec.redaction import taken_from_shell

    private = taken_from_shell((step.env for step in spec.steps), os.environ)
    installed = installed_in(spec.context.environment)
    return replace(spec.context, private_env=tuple(sorted(private)), installed=installed)


class ProvenanceParts:
    """The parts of one submission that are about provenance."""

    def __init__(
        self, client: Client, workflow: Workflow, steps: Sequence[PlannedStep], digests: Digests
    ) -> None:
        self.is_wanted = True
        self.uploads: dict[str, bytes] = {}
        """The files that the store must have for the offers. `parts` fills this in."""
        self._client = client
        self._workflow = workflow
        self._steps = steps
        self._digests = digests

    def parts(self, spec: BatchSpec) -> Iterator[Part]:
        if not self.is_wanted:
            return
        if self._workflow.file:
            from surefoot.client.provenance.workflow_files import workflow_files

            if files := workflow_files(self._workflow):
                yield files
        is_cached = spec.context.use_cache and any(step.outputs for step in spec.steps)
        if is_cached and not urls.is_url(spec.context.destination):
            from surefoot.client.provenance.offers import Offering

            offering = Offering(self._client, spec, self._steps, self._digests)
            self.uploads = offering.uploads
            yield from offering.parts()
