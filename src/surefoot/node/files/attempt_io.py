"""Do what custody decides, and keep on disk what a later agent would need.

Work on a few small files in the store is done in the event loop: handing Python's lock between
threads at each system call would cost more than the calls. The rest goes to threads, as does
all that touches a user's file system, which may hang.
"""

import asyncio
import errno
import logging
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from surefoot.errors import Forbidden
from surefoot.node.agent.config import AgentConfig
from surefoot.node.files import stage_in, stage_out
from surefoot.node.files.attempt_tracker import (
    AttemptTracker,
    Manifest,
    Refusal,
    ServerRequest,
    StagedAttempt,
)
from surefoot.node.files.checkpoint_saver import CheckpointSaver
from surefoot.node.files.disk_space import DiskSpace
from surefoot.node.files.manifests import Manifests
from surefoot.node.files.object_cache import ObjectCache, RemoteStore
from surefoot.node.files.server_requests import ServerRequests, cause_of, will_pass
from surefoot.node.files.thread_pool import Inline, ThreadPool
from surefoot.node.runtimes.container import container_name
from surefoot.node.runtimes.images import Images
from surefoot.protocol import link
from surefoot.protocol.states import Reason
from surefoot.spec.files import File
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.text import to_bytes
from surefoot.storage.local import files as local_files

_log = logging.getLogger(__name__)
_THREADS = 8
_RETRY_SECONDS = 0.5
_SLOW_SECONDS = 0.5
_LIGHT_FILES, _LIGHT_BYTES = 8, 64 << 10
_CLEAR_AFTER_SECONDS = 0.1


class ThreadedAttemptIo:
    def __init__(
        self,
        folder: str,
        setup: AgentConfig,
        supply: ObjectCache,
        origin: RemoteStore | None,
        keeper_can_mount: bool,
    ) -> None:
        self.custody = AttemptTracker(self)
        self.on_news: Callable[[], None] = lambda: None
        self.is_linked = False
        self.supply = supply
        self.room = DiskSpace(self.custody, supply, has_origin=origin is not None)
        self.custody.refusal_for = self._refusal_for
        self._origin = origin
        self._objects = objects = supply.objects
        self._images = Images(setup, objects.digests)
        self._stager = stage_in.Stager(supply, origin, self._images, keeper_can_mount)
        self._errands = ServerRequests(
            self.custody, supply, origin, self._images, setup.environment, lambda: self.on_news()
        )
        self._saver = CheckpointSaver(
            self.custody,
            supply,
            self._errands.deliver,
            lambda: self.is_linked,
            lambda: self.on_news(),
        )
        self._manifests = Manifests(folder)
        self._stagers, self._collectors = ThreadPool(_THREADS), ThreadPool(_THREADS)
        self._cleaner = ThreadPool(1)  # So that clearing never crowds out other work.
        self._inline = Inline()
        self._uncleared: list[tuple[StagedAttempt, bool]] = []
        self._unsynced: dict[StagedAttempt, link.Finished] = {}
        self._shortages: dict[StagedAttempt, str] = {}
        self._lacking: dict[StagedAttempt, int] = {}
        """The bytes to free for an attempt that did not fit, once its own files are unpinned."""

    @property
    def shortage(self) -> str | None:
        return next(iter(self._shortages.values()), None)

    @property
    def is_idle(self) -> bool:
        busy = (self._stagers, self._collectors, self._cleaner)
        is_busy = any(each.unfinished for each in busy) or self._inline.unfinished
        return not (is_busy or self._uncleared or self._shortages)

    def close(self) -> None:
        for each in (self._stagers, self._collectors, self._cleaner, self._errands, self._saver):
            each.close()

    def recover(self) -> None:
        for manifest in self._manifests.read():
            self.custody.held[manifest.attempt] = held = StagedAttempt(manifest, has_started=True)
            self.supply.pin(manifest.inputs)
            self._saver.watch(held)

    def _is_light(self, manifest: Manifest) -> bool:
        is_slow = self._origin or manifest.image or manifest.task_images or manifest.checkpoint
        is_watched = manifest.placements or manifest.absent
        return not (is_slow or is_watched) and _are_light(manifest.inputs)

    def stage(self, held: StagedAttempt) -> None:
        self.supply.pin(held.manifest.inputs)
        self._try_to_stage(held)

    def _try_to_stage(self, held: StagedAttempt) -> None:
        try:
            self._manifests.add(held.manifest)
        except OSError as error:
            asyncio.get_running_loop().call_soon(self._on_staged, held, error)
            return
        workers = self._inline if self._is_light(held.manifest) else self._stagers
        workers.run(partial(self._stage, held), partial(self._on_staged, held))

    def _stage(self, held: StagedAttempt) -> Refusal | None:
        try:
            return self._stager.stage(held)
        except Exception:
            self._clear(held, keep_directory=False)
            raise

    def _on_staged(self, held: StagedAttempt, outcome: Refusal | Exception | None) -> None:
        if isinstance(outcome, OSError) and outcome.errno == errno.ENOSPC:
            self.supply.note_present(held.manifest.inputs)
            if no_room := self.room.refusal_after_full_disk(held):
                outcome, self._lacking[held] = no_room, no_room.needed_bytes - no_room.free_bytes
        if not self._waits(held, outcome, self.custody.is_wanted(held), self._try_to_stage):
            if isinstance(outcome, Exception):
                evidence = f"its directory could not be prepared: {cause_of(outcome)}"
                ended = link.Ended(held.manifest.attempt, Reason.START_FAILED, evidence=evidence)
                outcome = link.Finished(ended)
            if outcome is None:
                self.supply.note((*held.manifest.inputs, *held.preparation.restored))
                self._saver.watch(held)
            self.custody.on_staged(held, outcome)
        self.on_news()

    def collect(self, held: StagedAttempt) -> None:
        work = partial(stage_out.collect, held, self._objects)
        if self._is_light_to_collect(held):
            self._inline.run(work, partial(self._on_stored, held))
        else:
            asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._on_slow_to_store, held)
            self._collectors.run(
                lambda: self._delivered(held, work()), partial(self._on_collected, held)
            )

    def _on_slow_to_store(self, held: StagedAttempt) -> None:
        if not held.finished:
            self.custody.on_slow_to_store(held)
            self.on_news()

    def _is_light_to_collect(self, held: StagedAttempt) -> bool:
        manifest = held.manifest
        assert held.ended
        if held.ended.reason is not Reason.SUCCEEDED or len(manifest.outputs) > _LIGHT_FILES:
            return False
        if not self._is_light(manifest):
            return False
        try:
            made = [
                os.lstat(self._directory(held) + b"/" + to_bytes(o.path)) for o in manifest.outputs
            ]
        except OSError:
            return False
        return all(stat.S_ISREG(each.st_mode) and each.st_size <= _LIGHT_BYTES for each in made)

    def _on_stored(self, held: StagedAttempt, outcome: link.Finished | Exception) -> None:
        """Attempts that end together share their syncs, as the ledger's commits do."""
        if isinstance(outcome, Exception):
            self._on_collected(held, outcome)
            return
        if not self._unsynced:
            self._inline.run(self._sync_stored, lambda _: None)
        self._unsynced[held] = outcome

    def _sync_stored(self) -> None:
        stored, self._unsynced = self._unsynced, {}
        try:
            outcomes: list[link.Finished | Exception] = [*self._synced(list(stored.values()))]
        except OSError as error:
            outcomes = [error] * len(stored)
        for held, outcome in zip(stored, outcomes, strict=True):
            self._on_collected(held, outcome)

    def _synced(self, stored: list[link.Finished]) -> list[link.Finished]:
        self._objects.sync(file.digest for each in stored for file in each.files if file.digest)
        return stored

    def _delivered(self, held: StagedAttempt, finished: link.Finished) -> link.Finished:
        manifest = held.manifest
        self._errands.deliver(
            [*finished.files, *finished.checkpoint], manifest.attempt, manifest.replaces
        )
        return finished

    def on_checkpoint_noted(self, held: StagedAttempt, noted: link.CheckpointAck) -> None:
        self._saver.on_noted(held, noted.number, noted.is_accepted)

    def run_errand(self, errand: ServerRequest, token: int) -> None:
        self._errands.run(errand, token)

    def _on_collected(self, held: StagedAttempt, outcome: link.Finished | Exception) -> None:
        assert held.ended
        may_wait = held.stop is None and not isinstance(outcome, Forbidden)
        if not self._waits(held, outcome, may_wait, self.collect):
            if isinstance(outcome, Exception):
                evidence = [f"its outputs could not be stored: {cause_of(outcome)}"]
                reason = held.stop or Reason.OUTPUT_INVALID
                outcome = link.Finished(stage_out.with_verdict(held.ended, reason, evidence))
            self.supply.note((*outcome.files, *outcome.checkpoint))
            self.custody.on_collected(held, outcome)
        self.on_news()

    def _waits(
        self,
        held: StagedAttempt,
        outcome: object,
        may: bool,
        again: Callable[[StagedAttempt], None],
    ) -> bool:
        """A full disk or a cut link is not the job's fault, so it waits and the node says why."""
        if may and isinstance(outcome, Exception) and will_pass(outcome):
            self._shortages[held] = f"cannot use the store: {cause_of(outcome)}"
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, again, held)
            return True
        self._shortages.pop(held, None)
        return False

    def clear(self, held: StagedAttempt, keep_directory: bool) -> None:
        """Nothing waits for this, so it is put off and done for many at once."""
        if not keep_directory:
            self._unlink_stored(held)
        if not self._uncleared:
            asyncio.get_running_loop().call_later(_CLEAR_AFTER_SECONDS, self.clear_now)
        self._uncleared.append((held, keep_directory))

    def clear_now(self) -> None:
        def work() -> None:
            for held, keep_directory in many:
                try:
                    self._clear(held, keep_directory)
                except OSError as error:
                    _log.error("attempt %s was not cleared away: %s", held.manifest.attempt, error)

        def on_done(_: object) -> None:
            for held, _ in many:
                self._manifests.remove(held.manifest.attempt)
                self.supply.unpin(held.manifest.inputs)
                if held in self._lacking:
                    self._delete(self.supply.make_room(self._lacking.pop(held), ()))
            self._delete(self.supply.evict())

        many, self._uncleared = self._uncleared, []
        if many:
            self._cleaner.run(work, on_done)

    def _refusal_for(self, held: StagedAttempt) -> link.NoRoom | None:
        """The server offers the job again when it hears of the space that this frees."""
        if refusal := self.room.refusal_for(held):
            lacking_bytes = refusal.needed_bytes - refusal.free_bytes
            self._delete(self.supply.make_room(lacking_bytes, held.manifest.inputs))
        return refusal

    def _delete(self, evicted: list[bytes]) -> None:
        if evicted:
            self._cleaner.run(
                lambda: list(map(local_files.remove, evicted)), lambda _: self.on_news()
            )

    def _unlink_stored(self, held: StagedAttempt) -> None:
        """Take a large output's second name away before the next job wants to mount the object.

        With two names it would be taken for a published link, whose mode may not be changed.
        """
        directory, objects = self._directory(held), self._objects
        for file in held.finished.files if held.finished else ():
            path, stored = directory + b"/" + to_bytes(file.path), objects.path_of(file.digest)
            if file.size > MAX_COPIED_BYTES and os.path.realpath(path) == path:
                with suppress(OSError), objects.digests.keeping(stored):
                    if os.path.samefile(path, stored):  # Freeing a file's space could be slow.
                        local_files.unlink_from_any_directory(path)

    def _clear(self, held: StagedAttempt, keep_directory: bool) -> None:
        manifest, directory = held.manifest, self._directory(held)
        image = manifest.image or next(iter(manifest.task_images), None)
        if image and held.has_started and not (held.ended and held.ended.exit_code == 0):
            self._images.remove_container(image, container_name(manifest.attempt))
        if manifest.is_private and not keep_directory:
            local_files.remove(directory)
        local_files.remove(to_bytes(manifest.control))

    def _directory(self, held: StagedAttempt) -> bytes:
        return to_bytes(held.manifest.directory)


def _are_light(files: list[File]) -> bool:
    return len(files) <= _LIGHT_FILES and all(
        f.size <= _LIGHT_BYTES and not (f.in_place or f.url or f.path.startswith("/"))
        for f in files
    )
