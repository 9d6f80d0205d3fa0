"""Decide what happens to an attempt that declares files, on either side of its time in the keeper.

It is staged before the keeper gets it, and its end is held back from the stream until its outputs
are in the store. This outlives links and does no I/O: `AttemptIo` does, and reports back.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import msgspec

from surefoot.node.keeper import protocol
from surefoot.protocol import link
from surefoot.protocol.states import STDERR, Placement, Reason
from surefoot.spec.batch import Document
from surefoot.spec.files import File, OutputPath

CONTROL_SUFFIX, CHECKPOINT_PROGRAM = ".control", "checkpoint"
_STDERR_BYTES = 4096


class Manifest(msgspec.Struct, array_like=True, gc=False):
    """All that a later agent needs to finish an attempt."""

    attempt: int
    project: str
    directory: str
    """It is made only if the attempt is private."""
    is_private: bool
    inputs: list[File]
    outputs: list[OutputPath]
    mentions: list[str]
    """The lines of the command, which may name files that were not declared."""
    checkpoint: str | None = None
    image: str | None = None
    memory_bytes: int = 0
    replaces: bool = False
    task_images: tuple[str, ...] = ()
    placements: dict[str, Placement] = {}
    absent: list[str] = []
    records_shared_inputs: bool = False
    """It is False only in a manifest that release 0.1 wrote."""

    @property
    def control(self) -> str:
        """A directory through which the job and the agent speak, if they need to."""
        return self.directory + CONTROL_SUFFIX


class Preparation(NamedTuple):
    """What only staging needs. It may hold keys, so it is never written down."""

    batch: int = 0
    umask: int = 0o022
    scratch: str | None = None
    lists: str = ""
    """Bash text that is too long for an argument, and is read from a file."""
    restored: Sequence[File] = ()
    image_digest: str | None = None
    variables: Mapping[str, str] = {}
    document: Document | None = None


@dataclass(slots=True, eq=False)
class StagedAttempt:
    manifest: Manifest
    order: protocol.KeeperOrder | None = None
    """Set until the keeper has it."""
    preparation: Preparation = field(default_factory=Preparation)
    saved: link.Saved | None = None
    """A checkpoint that the server has not yet noted."""
    has_started: bool = False
    stop: Reason | None = None
    stderr_end: bytes = b""
    ended: link.Ended | None = None
    ended_within: tuple[int, int] = (0, 0)
    """Positions in the stream."""
    finished: link.Finished | None = None
    stored_after: int = 0
    is_slow_to_store: bool = False


Refusal = link.Finished | link.StagingAborted | link.NoRoom
ServerRequest = link.PublishOrder | link.Find | link.SnapshotOutputs | link.Sweep


class AttemptIo(Protocol):
    def stage(self, held: StagedAttempt) -> None: ...

    def collect(self, held: StagedAttempt) -> None: ...

    def clear(self, held: StagedAttempt, keep_directory: bool) -> None: ...

    def run_errand(self, errand: ServerRequest, token: int) -> None: ...

    def on_checkpoint_noted(self, held: StagedAttempt, noted: link.CheckpointAck) -> None: ...


class AttemptTracker:
    def __init__(self, chores: AttemptIo) -> None:
        self.held: dict[int, StagedAttempt] = {}
        self.refusal_for: Callable[[StagedAttempt], Refusal | None] = lambda _: None
        """It is asked before an attempt is staged."""
        self._chores = chores
        self.token = 0
        self._is_leaving = False
        self._commands: list[protocol.Message] = []
        self._messages: list[link.FromAgent] = []
        self._unsent: list[StagedAttempt] = []

    def on_linked(self, token: int) -> None:
        self.token, self._commands = token, []
        self._messages = [held.saved for held in self.held.values() if held.saved]
        slow = (held for held in self.held.values() if held.is_slow_to_store)
        self._messages += (link.Storing(held.manifest.attempt) for held in slow)
        if self._is_leaving:
            self._messages.append(link.Leaving())
        self.held = {attempt: held for attempt, held in self.held.items() if not held.order}
        self._unsent = [held for held in self.held.values() if held.finished]

    def take_commands(self) -> list[protocol.Message]:
        commands, self._commands = self._commands, []
        return commands

    def take_messages(self, sent: int) -> list[link.FromAgent]:
        """An end waits for the stream, so that the server has the start and the log first."""
        messages, self._messages = self._messages, []
        if self._unsent:
            messages += (
                h.finished for h in self._unsent if h.finished and h.ended_within[1] <= sent
            )
            self._unsent = [held for held in self._unsent if held.ended_within[1] > sent]
        return messages

    def spool_needed_from(self, acknowledged: int) -> int:
        """An end that the ledger has not heard is nowhere but in the spool."""
        return min([acknowledged, *(h.ended_within[0] for h in self.held.values() if h.ended)])

    def start(self, held: StagedAttempt) -> None:
        if refusal := self.refusal_for(held):
            self._messages.append(refusal)
            return
        self.held[held.manifest.attempt] = held
        self._chores.stage(held)

    def stop(self, attempt: int, reason: Reason | None) -> None:
        if held := self.held.get(attempt):
            held.stop = reason or held.stop
            if held.order:
                del self.held[attempt]
                self._messages.append(link.StagingAborted(attempt))

    def discard(self, attempt: int) -> None:
        if (held := self.held.get(attempt)) and held.finished:
            self._let_go(held, keep_directory=held.finished.ended.reason is not Reason.SUCCEEDED)

    def store_again(self, order: link.StoreAgain) -> None:
        if (
            (held := self.held.get(order.attempt))
            and held.finished
            and order.after > held.stored_after
        ):
            held.finished, held.stored_after = None, order.after
            self._chores.collect(held)

    def leave(self) -> None:
        if not self._is_leaving:
            self._is_leaving = True
            self._messages.append(link.Leaving())
        for attempt in [attempt for attempt, held in self.held.items() if held.order]:
            self.stop(attempt, None)

    def run_errand(self, errand: ServerRequest) -> None:
        self._chores.run_errand(errand, self.token)

    def on_errand_run(self, answer: link.Published | link.LookupResult, token: int) -> None:
        if token == self.token:
            self._messages.append(answer)

    def on_checkpoint_stored(self, held: StagedAttempt, saved: link.Saved) -> None:
        held.saved = saved
        self._messages.append(saved)

    def on_noted(self, noted: link.CheckpointAck) -> None:
        held = self.held.get(noted.attempt)
        if held and held.saved and held.saved.number == noted.number:
            held.saved = None
            self._chores.on_checkpoint_noted(held, noted)

    def is_wanted(self, held: StagedAttempt) -> bool:
        return self.held.get(held.manifest.attempt) is held

    def on_staged(self, held: StagedAttempt, refusal: Refusal | None) -> None:
        assert held.order
        if not self.is_wanted(held):
            self._chores.clear(held, keep_directory=False)
        elif refusal:
            self._messages.append(refusal)
            self._let_go(held, keep_directory=False)
        else:
            self._commands.append((protocol.START, tuple(held.order)))
            held.order = None

    def on_slow_to_store(self, held: StagedAttempt) -> None:
        if self.is_wanted(held) and not held.finished and not held.is_slow_to_store:
            held.is_slow_to_store = True
            self._messages.append(link.Storing(held.manifest.attempt))

    def on_collected(self, held: StagedAttempt, finished: link.Finished) -> None:
        held.finished, finished.stored_after = finished, held.stored_after
        self._unsent.append(held)

    def sift(self, event: link.Event, within: tuple[int, int]) -> bool:
        """See an event of the stream, perhaps not for the first time. Say if it stays in."""
        if isinstance(event, link.AttemptInventory):
            if event.token == self.token:
                self.let_go_of_unended(but=set(event.attempts))
            event.attempts += (attempt for attempt, held in self.held.items() if held.ended)
        elif (held := self.held.get(event.attempt)) is None:
            pass
        elif isinstance(event, link.Started):
            held.has_started = True
        elif isinstance(event, link.Released):
            self._let_go(held, keep_directory=False)
        elif isinstance(event, link.Ended):
            if not held.ended:
                held.ended, held.ended_within = event, within
                self._chores.collect(held)
            return False
        elif isinstance(event, link.Output) and event.stream == STDERR:
            held.stderr_end = (held.stderr_end + event.data[-_STDERR_BYTES:])[-_STDERR_BYTES:]
        return True

    def let_go_of_unended(self, but: set[int]) -> None:
        for attempt, held in list(self.held.items()):
            if not held.ended and attempt not in but:
                self._let_go(held, keep_directory=held.has_started)

    def _let_go(self, held: StagedAttempt, keep_directory: bool) -> None:
        del self.held[held.manifest.attempt]
        self._chores.clear(held, keep_directory)
