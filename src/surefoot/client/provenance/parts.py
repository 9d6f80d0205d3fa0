"""Add to a submission what provenance needs: offers from records, and the workflow's files."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from surefoot.client.api import Client
from surefoot.client.planning.steps import PlannedStep
from surefoot.client.provenance.installed import installed_in
from surefoot.client.provenance.offers import Offering
from surefoot.client.provenance.workflow_files import workflow_files
from surefoot.spec import urls
from surefoot.spec.batch import BatchSpec, Part
from surefoot.spec.redaction import taken_from_shell
from surefoot.spec.workflow.model import Workflow
from surefoot.storage.local.digests import Digests


class Additions(NamedTuple):
    """The parts to add to a submission, and the files that the store must have for them."""

    parts: list[Part]
    uploads: dict[str, bytes]
    tables: dict[str, bytes]
    """The uploads that list a later step's items. Even a dry run has to read these."""


def with_recorded_context(spec: BatchSpec) -> BatchSpec:
    """Add to a batch's context what the server must know to write its records."""
    private = taken_from_shell((step.env for step in spec.steps), os.environ)
    installed = installed_in(spec.context.environment)
    context = replace(spec.context, private_env=tuple(sorted(private)), installed=installed)
    return replace(spec, context=context)


def additions(
    client: Client, workflow: Workflow, spec: BatchSpec, steps: Sequence[PlannedStep]
) -> Additions:
    files = workflow_files(workflow)
    parts: list[Part] = [files] if files else []
    if not spec.context.use_cache or urls.is_url(spec.context.destination):
        return Additions(parts, {}, {})
    offering = Offering(client, spec, steps, Digests(client.home.digests))
    return Additions([*parts, *offering.parts()], offering.uploads, offering.tables)
