"""Decide which user and project a submission belongs to, and check that it is permitted."""

import asyncio
from collections.abc import Sequence
from typing import IO

from msgspec.structs import replace
from starlette.requests import Request

from surefoot.server.auth.permissions import permissions_of
from surefoot.server.automation.webhooks import check_allowed
from surefoot.server.batches.submission import Submission, is_large
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.http.endpoint import caller_of


class Admission:
    """Reads a submission, and checks its project, earlier batches and webhook host."""

    def __init__(self, commits: CommitLoop, webhook_hosts: Sequence[str]) -> None:
        self._commits = commits
        self._webhook_hosts = webhook_hosts

    async def read(self, request: Request, file: IO[bytes]) -> Submission:
        is_foreign = not caller_of(request).is_local
        submission = (
            await asyncio.to_thread(Submission, file, is_foreign)
            if is_large(file)
            else Submission(file, is_foreign)
        )
        spec, permissions = submission.spec, permissions_of(request, self._commits.reader)
        for earlier in spec.after:
            permissions.batch(earlier)
        if spec.into is None:
            project = spec.project or permissions.default_project()
        else:
            project = permissions.batch(spec.into)["project"]
        permissions.must_submit(project)
        if spec.webhook:
            check_allowed(spec.webhook, self._webhook_hosts)
        submission.spec, submission.owner, submission.sender = (
            replace(spec, project=project),
            permissions.user,
            permissions,
        )
        return submission
