"""Decide whether a job is a cache hit, and explain a miss.

The server loads the records for many jobs at once, and these functions only judge them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from surefoot.core.files import cache_key
from surefoot.core.files.cache_key import CacheKeyParts
from surefoot.protocol.states import Miss
from surefoot.spec import paths
from surefoot.spec.text import quoted


class CacheQuery(NamedTuple):
    """One job, as the cache sees it."""

    parts: CacheKeyParts
    key: str
    outputs: Sequence[str]
    step_uses_cache: bool
    batch_uses_cache: bool
    unmade: Sequence[str] = ()
    """Only in a dry run: the inputs that other jobs would have to make first."""


class JobRecord(NamedTuple):
    """What the ledger has for this very job, from earlier in its own batch."""

    result: int | None
    key: str | None
    """Of that result."""
    forced_by: Miss | None
    """Set if the job must run whatever the cache holds, as after `redo`."""
    evidence: Sequence[str]


class EarlierResult(NamedTuple):
    """The result that was last published at one of a job's outputs."""

    project: str
    parts: CacheKeyParts
    command: str


class Hit(NamedTuple):
    result: int


class Missed(NamedTuple):
    kind: Miss
    evidence: Sequence[str]


def decide(query: CacheQuery, own: JobRecord | None, entry: int | None) -> Hit | Missed | None:
    """`entry` is the result that the cache has for the key. None means: ask `explain_miss`."""
    if not query.outputs:  # Its key only names its checkpoint.
        return Missed(Miss.NO_CACHE, ["it declares no outputs"])
    if own and own.forced_by:
        return Missed(own.forced_by, own.evidence)
    if own and own.result is not None and own.key == query.key:
        return Hit(own.result)  # Finished work is never redone, even with the cache turned off.
    if not query.step_uses_cache:
        return Missed(Miss.NO_CACHE, ["its step has cache: false"])
    if not query.batch_uses_cache:
        return Missed(Miss.NO_CACHE, ["it was submitted with --no-cache"])
    if entry is None or query.unmade:
        return None
    return Hit(entry)


def result_to_compare(
    earlier: Sequence[EarlierResult], project: str, is_remote_submitter: bool
) -> EarlierResult | None:
    """A caller from the network is told nothing about another project's work."""
    visible = (each for each in earlier if each.project == project or not is_remote_submitter)
    return next(visible, None)


def explain_miss(query: CacheQuery, earlier: EarlierResult | None) -> Missed:
    """Say how a job differs from the one that last made its outputs.

    In a dry run the evidence is empty if that depends only on inputs that are yet to be made.
    """
    if earlier is None:
        return Missed(Miss.NEW, [f"nothing has made {quoted(query.outputs[0])} before"])
    parts = query.parts
    if query.unmade:  # Their contents are not known, nor the words that a pattern will give.
        is_open = any(map(paths.is_pattern, query.unmade))
        parts = replace(
            parts,
            inputs=earlier.parts.inputs | parts.inputs,
            command=earlier.parts.command if is_open else parts.command,
        )
    if differences := cache_key.differences(earlier.parts, parts, earlier.command):
        return Missed(Miss.CHANGED, differences)
    if query.unmade:
        return Missed(Miss.NEW, [])
    return Missed(Miss.NEW, ["the same job's result is not in this project's cache"])
