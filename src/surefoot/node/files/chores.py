"""Do in threads what custody decides, and keep on disk what a later agent would need."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from surefoot.disk import copying
from surefoot.disk.publishing import publish
from surefoot.node.files import collecting, staging
from surefoot.node.files.custody import Custody, Held, Manifest, Refusal
from surefoot.node.files.workers import Workers
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.text import to_bytes
from surefoot.store.objects import Objects
from surefoot.wire import codec, link
from surefoot.wire.states import Reason

_log = logging.getLogger(__name__)
_THREADS = 8
_RETRY_SECONDS = 0.5
_MANIFEST = "manifest."


class FileChores:
    def __init__(self, folder: str, objects: Objects) -> None:
        self.custody = Custody(self)
        self.on_news: Callable[[], None] = lambda: None
        self.folder = folder
        self._objects = objects
        self._stagers, self._collectors = Workers(_THREADS), Workers(_THREADS)
        # One each, so that the latest commit wins, and clearing never crowds out other work.
        self._publisher, self._cleaner = Workers(1), Workers(1)
        self._shortages: dict[Held, str] = {}

    @property
    def shortage(self) -> str | None:
        return next(iter(self._shortages.values()), None)

    @property
    def is_idle(self) -> bool:
        busy = (self._stagers, self._collectors, self._publisher, self._cleaner)
        return not self._shortages and not any(workers.unfinished for workers in busy)

    def close(self) -> None:
        for workers in (self._stagers, self._collectors, self._publisher, self._cleaner):
            workers.close()

    def recover(self) -> None:
        """Take over what an earlier agent held. It is not synced, so only on the same boot."""
        for name in os.listdir(self.folder):
            if name.startswith(_MANIFEST):
                with (
                    open(os.path.join(self.folder, name), "rb") as file,
                    suppress(msgspec.DecodeError),
                ):
                    manifest = codec.decode(file.read(), Manifest)
                    self.custody.held[manifest.attempt] = Held(manifest, has_started=True)

    def stage(self, held: Held) -> None:
        self._stagers.run(partial(self._stage, held), partial(self._on_staged, held))

    def _stage(self, held: Held) -> Refusal | None:
        manifest, lists = self._records(held)
        try:
            copying.write(manifest, [codec.encode(held.manifest)], 0o600)
            if held.lists:
                copying.write(lists, [to_bytes(held.lists)], 0o600)
            return staging.stage(held.manifest, self._directory(held), self._objects)
        except OSError:
            self._clear(held, keep_directory=False)
            raise

    def _on_staged(self, held: Held, outcome: Refusal | Exception | None) -> None:
        if not self._waits(held, outcome, self.custody.is_wanted(held), self.stage):
            if isinstance(outcome, Exception):
                evidence = f"its directory could not be prepared: {_cause(outcome)}"
                ended = link.Ended(held.manifest.attempt, Reason.START_FAILED, evidence=evidence)
                outcome = link.Finished(ended)
            self.custody.on_staged(held, outcome)
        self.on_news()

    def collect(self, held: Held) -> None:
        work = partial(collecting.collect, held, self._directory(held), self._objects)
        self._collectors.run(work, partial(self._on_collected, held))

    def _on_collected(self, held: Held, outcome: link.Finished | Exception) -> None:
        assert held.ended
        if not self._waits(held, outcome, held.stop is None, self.collect):
            if isinstance(outcome, Exception):
                evidence = [f"its outputs could not be stored: {_cause(outcome)}"]
                reason = held.stop or Reason.OUTPUT_INVALID
                outcome = link.Finished(collecting.with_verdict(held.ended, reason, evidence))
            self.custody.on_collected(held, outcome)
        self.on_news()

    def _waits(self, held: Held, outcome: object, may: bool, again: Callable[[Held], None]) -> bool:
        """A full disk is not the job's fault, so the job waits and the node says why."""
        if may and isinstance(outcome, OSError) and copying.is_shortage(outcome):
            self._shortages[held] = f"cannot write to the store: {_cause(outcome)}"
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, again, held)
            return True
        self._shortages.pop(held, None)
        return False

    def publish(self, order: link.Publish, token: int) -> None:
        def on_done(outcomes: list[link.Outcome] | Exception) -> None:
            if isinstance(outcomes, Exception):
                cause = _cause(outcomes)
                outcomes = [link.Outcome(each.id, error=cause) for each in order.publications]
            self.custody.on_published(link.Published(outcomes), token)
            self.on_news()

        objects = self._objects
        self._publisher.run(partial(publish, order.publications, objects, objects.digests), on_done)

    def clear(self, held: Held, keep_directory: bool) -> None:
        def on_done(outcome: Exception | None) -> None:
            if outcome:
                _log.error("attempt %s was not cleared away: %s", held.manifest.attempt, outcome)

        self._cleaner.run(partial(self._clear, held, keep_directory), on_done)

    def _clear(self, held: Held, keep_directory: bool) -> None:
        directory, objects = self._directory(held), self._objects
        for file in held.finished.files if held.finished else ():
            path = directory + b"/" + to_bytes(file.path)
            if file.size > MAX_COPIED_BYTES and os.path.realpath(path) == path:
                with suppress(OSError), objects.digests.relinking(objects.path_of(file.digest)):
                    os.unlink(path)
        if held.manifest.is_private and not keep_directory:
            copying.remove(directory)
        for path in self._records(held):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def _directory(self, held: Held) -> bytes:
        return to_bytes(f"{self._objects.work_directory}/{held.manifest.attempt}")

    def _records(self, held: Held) -> tuple[bytes, bytes]:
        attempt = held.manifest.attempt
        return to_bytes(f"{self.folder}/{_MANIFEST}{attempt}"), to_bytes(
            f"{self.folder}/lists.{attempt}"
        )


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        _log.error("work on files failed", exc_info=error)
        return repr(error)
    where = f" ({os.fsdecode(error.filename)})" if error.filename else ""
    return f"{error.strerror}{where}"
