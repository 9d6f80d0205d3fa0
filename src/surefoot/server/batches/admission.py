"""Decide which user and project a submission belongs to, and check that it is permitted."""

import asyncio
from collections.abc import Sequence
from typing import IO

from msgspec.structs import replace
from starlette.requests import Request

from surefoot.errors import BadInput
from surefoot.server.auth.permissions import Permissions, permissions_of
from surefoot.server.batches.destinations import check_destinations
from surefoot.server.batches.submission_reader import Submission, is_large
from surefoot.server.http.endpoint import caller_of
from surefoot.server.read_view import ReadView
from surefoot.spec import webhooks
from surefoot.spec.batch import BatchSpec
from surefoot.spec.config import Config
from surefoot.spec.webhooks import WebhookUrl


def check_webhook_host(url: str, hosts: Sequence[str]) -> WebhookUrl:
    if (place := webhooks.parse_url(url)).origin not in hosts:
        raise BadInput(
            f"this server does not send webhooks to {place.origin}. An admin can add that host to "
            "webhook_hosts in its config.yaml."
        )
    return place


def project_for(spec: BatchSpec, permissions: Permissions) -> str:
    """Return a submission's project, or raise if the caller may not submit there."""
    if spec.into is None:
        project = spec.project or permissions.default_project()
    else:
        project = permissions.batch(spec.into).project
    permissions.must_submit(project)
    return project


class Admission:
    """Reads a submission, and checks its project, earlier batches and destinations."""

    def __init__(self, view: ReadView, config: Config) -> None:
        self._view = view
        self._config = config

    def check_destinations(self, spec: BatchSpec) -> None:
        """Refuse a batch that asks for a message to a place that the operator has not allowed."""
        if spec.webhook:
            check_webhook_host(spec.webhook, self._config.webhook_hosts)
        if spec.notify:
            check_destinations(self._config.notifications, spec.notify)

    async def read(self, request: Request, file: IO[bytes]) -> Submission:
        submitter = caller_of(request).submitter
        submission = (
            await asyncio.to_thread(Submission, file, submitter)
            if is_large(file)
            else Submission(file, submitter)
        )
        spec, permissions = submission.spec, permissions_of(request, self._view.ledger)
        for earlier in spec.after:
            permissions.batch(earlier)
        project = project_for(spec, permissions)
        self.check_destinations(spec)
        steps = tuple(
            replace(step, call=replace(step.call, owner=permissions.user)) if step.call else step
            for step in spec.steps
        )
        submission.spec, submission.owner, submission.sender = (
            replace(spec, project=project, steps=steps),
            permissions.user,
            permissions,
        )
        return submission
