"""Decide which of a node's jobs run in a sandbox, and under which policy."""

import glob
import logging
import os
from collections.abc import Callable, Iterable
from functools import cached_property

from surefoot.errors import Unavailable
from surefoot.node.sandbox.policy import EXCHANGE_FOLDER, WORKER_INFIX, SandboxPolicy, policy_for
from surefoot.node.sandbox.probe import Problem, problem_with
from surefoot.spec.modes import SubmitterMode
from surefoot.spec.sandbox import SandboxPaths
from surefoot.storage.credentials import operator_environment

_log = logging.getLogger(__name__)


def _warn_if_nothing_is_hidden(paths: SandboxPaths) -> None:
    # This is not an error, because the path is hidden as soon as somebody creates it.
    for path in paths.hide:
        if not os.path.exists(path):
            _log.warning(
                "the sandbox is set to hide %s, which this node cannot find. Check the spelling, "
                "because jobs can see the path that you meant",
                path,
            )


class SandboxMode:
    """A node on which either every job has a sandbox, or none has."""

    def __init__(self, policy: SandboxPolicy | None = None) -> None:
        self.policy = policy
        """Set if every job has a sandbox."""

    @classmethod
    def for_every_job(
        cls, paths: SandboxPaths, shared: Iterable[str], private: Iterable[str]
    ) -> "SandboxMode":
        if missing := [path for path in (*paths.read, *paths.write) if not os.path.exists(path)]:
            raise Unavailable(f"the sandbox is set to show {missing[0]}, which does not exist.")
        _warn_if_nothing_is_hidden(paths)
        policy = policy_for(paths, shared, private, operator_environment())
        if problem := problem_with(policy):
            raise Unavailable(
                f"the sandbox cannot be used: {problem.cause}. Next: {problem.remedy}"
            )
        return cls(policy)

    def hide(self, paths: Iterable[str]) -> None:
        """Add private paths that were not known when the agent started."""
        if policy := self.policy:
            self.policy = policy._replace(
                private=policy.private.union(map(os.path.realpath, paths))
            )

    def policy_for(self, submitter: SubmitterMode, is_servers_node: bool) -> SandboxPolicy | None:
        if self.policy and is_servers_node and submitter is SubmitterMode.REMOTE:
            return self.policy._replace(shared=frozenset())  # It shares files only with its owner.
        return self.policy


class HiddenHome(SandboxMode):
    """The server's own node by default, which hides the home from jobs that came with a token.

    Nothing is looked up until somebody asks, so a server that has only its owner pays nothing.
    """

    def __init__(
        self, paths: SandboxPaths, list_private: Callable[[], Iterable[str]], work_directory: str
    ) -> None:
        super().__init__()
        _warn_if_nothing_is_hidden(paths)
        self._paths = paths
        self._work_directory = work_directory
        self._list_private = list_private

    @cached_property
    def _for_tokens(self) -> SandboxPolicy:
        policy = policy_for(self._paths, ("/",), self._list_private(), operator_environment())
        return policy._replace(shows_machine=True)

    @cached_property
    def problem(self) -> Problem | None:
        """Why the home cannot be hidden. The first use blocks while a sandbox is tried."""
        # If a job could make the trial fail, later jobs would run with no sandbox. So the trial has
        # no path that a job could change, and a sandbox that is in use counts as a success.
        policy = self._for_tokens._replace(private=frozenset(), writable=frozenset())
        signs = (f"*.control/{EXCHANGE_FOLDER}", f"batch-*{WORKER_INFIX}*")
        is_in_use = any(glob.glob(sign, root_dir=self._work_directory) for sign in signs)
        if policy.program and is_in_use:
            return None
        if problem := problem_with(policy):
            _log.warning("the home is not hidden from users' jobs: %s", problem.cause)
        return problem

    def policy_for(self, submitter: SubmitterMode, is_servers_node: bool) -> SandboxPolicy | None:
        if submitter is SubmitterMode.LOCAL or self.problem:
            return None
        return self._for_tokens
