"""Decide which node publishes outputs, what it may overwrite, and what a failure means."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from surefoot.core.jobs import attempts, rerun
from surefoot.core.model.entities import Batch, Node, Step
from surefoot.core.model.nodes import Constraints
from surefoot.core.model.state import State
from surefoot.core.model.statuses import JobStatus
from surefoot.core.nodes.upgrades import NEWER_SCHEMES
from surefoot.protocol.capabilities import Capability
from surefoot.protocol.states import JobState, NodeState, NoteKind, Reason
from surefoot.spec import paths, urls
from surefoot.spec.batch import Context
from surefoot.spec.files import File
from surefoot.spec.modes import PublisherMode, SubmitterMode
from surefoot.spec.produced_files import ProducedFiles

GROUPING_SECONDS = 0.1
_FAILED = JobStatus(JobState.FAILED, Reason.PUBLISH_FAILED)


class PublishedOutput(msgspec.Struct, frozen=True, gc=False):
    """The record of what was last published at one declared path."""

    declared: str
    """The path as its workflow declared it, with no slash at the end."""
    result: int
    batch: int
    not_before_ns: int = 0
    etags: Mapping[str, str] = {}
    """The ETag that each object got when it was written. This is used only for a bucket."""
    is_withheld: bool = False
    """True if nothing was written. The record then serves only to explain a later cache miss."""


class Owner(NamedTuple):
    """Whose files the outputs that are next to be published must become."""

    unix_account: str | None = None
    is_required: bool = False
    """Whether only a node that acts under accounts may publish the outputs."""
    refused_by: Collection[str] = ()
    """The nodes that have refused the account."""


def owner_of(step: Step, context: Context, ran_as_submitter: bool, was_cached: bool) -> Owner:
    account = step.derived.unix_account
    # A user who has no account can get a cached result that was made under a fellow member's.
    is_accounts = ran_as_submitter and bool(account or not was_cached)
    is_required = is_accounts and not urls.is_url(context.destination)
    return Owner(account, is_required, step.hints.refused_account)


def constraints_to_publish(context: Context, owner: Owner) -> Constraints:
    """Describe the node that a pool must launch, if no node can publish a submission's outputs."""
    # On a disk, an old agent can be told to delete nothing. In a bucket that is not possible, so
    # the node needs a newer agent.
    is_to_bucket = urls.is_in_bucket(context.destination)
    capabilities: tuple[str, ...] = (Capability.SAFE_PUBLISHING.value,) if is_to_bucket else ()
    if context.destination.startswith(NEWER_SCHEMES):
        capabilities += (Capability.CLOUD_BUCKETS.value,)
    return Constraints(
        shared=None if urls.is_url(context.destination) else context.destination,
        excludes_server=context.submitter is SubmitterMode.REMOTE,
        capabilities=capabilities,
        unix_account=owner.unix_account,
        must_act_as_account=owner.is_required,
    )


def can_publish(node: Node, context: Context, owner: Owner) -> bool:
    if context.publisher is PublisherMode.CLIENT:
        return False
    if node.saved.state is not NodeState.READY or node.derived.closing:
        return False
    if node.traits.runs_as_submitter and not owner.unix_account:
        return False
    if owner.is_required and not _keeps_ownership(node):
        return False
    if not urls.is_url(context.destination):
        return node.shares(context.destination, context.submitter)
    if context.submitter is SubmitterMode.REMOTE and node.traits.is_local:
        return False  # The server never opens a URL for a remote caller.
    needed = constraints_to_publish(context, owner).capabilities
    return set(needed) <= set(node.traits.capabilities)


def has_publisher_for(
    nodes: Collection[Node], destination: str, submitter: SubmitterMode, unix_account: str | None
) -> bool:
    """Return whether nodes can publish a new submission's outputs. If not, its client must."""
    sharing = [node for node in nodes if node.shares(destination, submitter)]
    if not unix_account:
        return any(not node.traits.runs_as_submitter for node in sharing)
    if any(node.traits.runs_as_submitter for node in nodes):
        return any(map(_keeps_ownership, sharing))
    return bool(sharing)


def _keeps_ownership(node: Node) -> bool:
    # The server's own node publishes only for the server's owner, who then does own the files.
    return node.traits.runs_as_submitter or node.traits.is_local


def choose_publisher(
    connected: Iterable[Node], known: Iterable[Node], context: Context, owner: Owner
) -> Node | None:
    """Choose a node to publish outputs, or return None if they must wait.

    A node that acts under the submitter's account comes first, so that the submitter owns the
    files. If such a node has only lost its link, as after a restart, the files wait for that node.
    Otherwise the server's own node is preferred, because it has direct access to the store.
    """
    able = [node for node in connected if can_publish(node, context, owner)]
    if (account := owner.unix_account) and not urls.is_url(context.destination):
        willing = [node for node in able if node.id not in owner.refused_by]
        if acting := [node for node in willing if node.traits.runs_as_submitter]:
            return max(acting, key=lambda node: account in node.hints.unix_accounts)
        untried = (node for node in known if node.id not in owner.refused_by)
        if any(_may_return_to_publish(node, context) for node in untried):
            return None
        able = willing or able  # If the account is still refused, the jobs fail with that cause.
    return max(able, key=lambda node: node.traits.is_local, default=None)


def is_stranded(nodes: Collection[Node], context: Context, owner: Owner) -> bool:
    """Return whether outputs wait for a node that has not joined, and that may never join."""
    if context.publisher is PublisherMode.CLIENT:
        return False
    destination = context.destination
    for node in nodes:
        if can_publish(node, context, owner):
            return False
        is_silent = node.saved.state is NodeState.UNREACHABLE
        if is_silent and (urls.is_url(destination) or node.shares(destination, context.submitter)):
            return False
    return True


def server_may_publish(nodes: Collection[Node], context: Context, owner: Owner) -> bool:
    """Return whether the server may publish a form's outputs to its own disk, in a node's place.

    The server has only its own Unix account, so it leaves files that must belong to a member's.
    """
    is_on_own_disk = context.submitter is SubmitterMode.LOCAL and not urls.is_url(
        context.destination
    )
    return is_on_own_disk and not owner.is_required and is_stranded(nodes, context, owner)


def on_account_refused(
    known: Iterable[Node], step: Step, node: Node, context: Context, owner: Owner
) -> bool:
    """Note that a node cannot publish under an account. Return whether another is left to try."""
    step.hints.refused_account.add(node.id)
    untried = (each for each in known if each.id not in step.hints.refused_account)
    return any(
        can_publish(each, context, owner) or _may_return_to_publish(each, context)
        for each in untried
    )


def _may_return_to_publish(node: Node, context: Context) -> bool:
    is_live = node.saved.state in (NodeState.READY, NodeState.UNREACHABLE)
    is_suitable = node.traits.runs_as_submitter and not node.derived.closing
    return is_live and is_suitable and node.shares(context.destination, context.submitter)


def may_wait_for_more(batch: Batch, nodes: Iterable[Node], seconds_since_last: float) -> bool:
    """Return whether publishing may wait briefly for more jobs to end.

    Outputs that are published together share their disk syncs.
    """
    is_early = seconds_since_last < GROUPING_SECONDS
    return is_early and bool(batch.unfinished) and any(node.attempts for node in nodes)


class Replacement(NamedTuple):
    """One job's outputs as they are about to be published, and what was at their paths before."""

    batch: int
    result: int
    outputs: list[str]
    before: Mapping[str, PublishedOutput]
    """The record of what was last published at each output path."""

    def files_to_overwrite(self, results: Mapping[int, ProducedFiles]) -> Iterator[File]:
        """List the files that the node may overwrite or delete.

        The node moves any other file aside, including a file that a newer batch published.
        """
        for output, record in self.before.items():
            if record.batch > self.batch:
                continue
            for file in results[record.result].at(record.declared):
                # Another project may have published the same file under a longer or shorter
                # relative path.
                path = output.rstrip("/") + file.path[len(record.declared) :]
                etag = record.etags.get(file.path)
                is_as_stored = path == file.path and etag is None
                yield file if is_as_stored else replace(file, path=path, etag=etag)

    def is_repeat(self) -> bool:
        """Return whether this same result was last published at every one of these paths."""
        results = [record.result for record in self.before.values()]
        return results == [self.result] * len(self.outputs)

    def notes(self, moved_aside: Iterable[tuple[str, str]]) -> dict[NoteKind, list[str]]:
        """Describe the files that the node moved aside, as notes for the batch's summary."""
        notes: dict[NoteKind, list[str]] = {}
        for path, place in moved_aside:
            batches = (r.batch for at, r in self.before.items() if paths.is_within(path, at))
            if (last := max(batches, default=0)) > self.batch:
                kind, text = NoteKind.REPLACED_NEWER, f"{path} of batch {last}, kept as {place}"
            else:
                kind, text = NoteKind.REPLACED, f"{path}, kept as {place}"
            notes.setdefault(kind, []).append(text)
        return notes


def on_publish_failed(state: State, step: Step, position: int, ended_jobs: rerun.EndedJobs) -> None:
    """Fail a job whose outputs could not be published.

    The job keeps its result, so a retry only publishes the result again.
    """
    job_at = range(position, position + 1)
    rerun.move_ended(state, step, job_at, [JobState.SUCCEEDED], _FAILED, ended_jobs)
    attempts.enforce_max_failures(state, step)
