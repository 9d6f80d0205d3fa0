"""Upload a file to the store's bucket in parts, and ask the server to accept it."""

import hashlib
import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from surefoot.errors import BadInput, Forbidden, NotFound, NotStored, SurefootError, Unavailable
from surefoot.protocol import codec
from surefoot.protocol.direct_transfers import (
    DirectUpload,
    NewUpload,
    SignedRequest,
    UploadOffer,
    UploadPart,
)
from surefoot.storage.signed_requests import reply_to
from surefoot.transport.connection import Connection
from surefoot.transport.direct.reach import BucketReach, BucketUnusable, Retries
from surefoot.transport.file_blocks import blocks_of, changed_error

T = TypeVar("T")
_log = logging.getLogger("surefoot")
_PARTS_AT_ONCE = 4
_SERVER_SECONDS = 60.0


class _Stopped(Exception):
    """Another part has failed, so this one need not be finished."""


class Uploader:
    """Starts uploads, and resumes those that an unavailable server has interrupted."""

    def __init__(self, connection: Connection, reach: BucketReach) -> None:
        self._connection = connection
        self._reach = reach
        self._interrupted: dict[str, _Upload] = {}

    def send(self, digest: str, path: bytes, attempt: int) -> bool:
        """Upload a file. Return False if it must go through the server instead."""
        if self._reach.is_avoided:
            return False
        upload = self._interrupted.pop(digest, None) or _Upload(self._connection, self._reach)
        try:
            return upload.run(digest, path, attempt)
        except Forbidden:
            upload.abort()
            raise
        except Unavailable:
            self._interrupted[digest] = upload
            raise


class _Upload:
    """One file on its way to the bucket."""

    _plan: DirectUpload

    def __init__(self, connection: Connection, reach: BucketReach) -> None:
        self._connection = connection
        self._reach = reach
        self._has_begun = False
        self._path, self._attempt = b"", 0
        self._sent: dict[int, str] = {}
        """The checksum of each part that the bucket has received."""
        self._stop = threading.Event()
        # A client's connection may have to start its server, which only one thread should do.
        self._asking = threading.Lock()

    def run(self, digest: str, path: bytes, attempt: int) -> bool:
        self._path, self._attempt = path, attempt
        if not self._has_begun and not self._begin(digest):
            return False
        try:
            self._send_parts()
            while not self._ask("/accept", bool, self._plan):
                pass  # The server holds each request for a few seconds while it is at work.
            return True
        except NotStored as refusal:
            _log.warning("surefoot: uploading a file again, through the server: %s", refusal)
            self.abort()
        except BucketUnusable as failure:
            self.abort()
            # The bucket is not at fault if it refused a part of a file that has changed.
            with open(path, "rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                    raise changed_error(path) from None
            self._reach.avoid(failure)
        except (BadInput, OSError, KeyboardInterrupt):
            self.abort()
            raise
        return False

    def _begin(self, digest: str) -> bool:
        try:
            offer = self._ask("", UploadOffer, NewUpload(digest, os.path.getsize(self._path)))
        except NotFound:  # The server is too old to sign URLs.
            offer = UploadOffer(None)
        if offer.upload is None:
            self._reach.avoid()
        else:
            self._plan, self._has_begun = offer.upload, True
        return self._has_begun

    def abort(self) -> None:
        if self._has_begun:
            with suppress(SurefootError):  # `gc` removes whatever is left.
                self._ask("/abort", bool, self._plan)

    def _ask(self, route: str, reply: type[T], body: object) -> T:
        with self._asking:
            return self._connection.post(
                f"/v1/direct/uploads{route}",
                reply,
                [codec.encode(body)],
                _SERVER_SECONDS,
                attempt=self._attempt,
            )

    def _send_parts(self) -> None:
        self._stop.clear()
        if self._plan.parts == 1:
            # A single part may be huge, and the process could not exit while a thread sent it.
            for number, checksum in self._unsent_parts():
                self._send_part(number, checksum)
            return
        sending: set[Future[None]] = set()
        with ThreadPoolExecutor(_PARTS_AT_ONCE) as threads:
            try:
                for number, checksum in self._unsent_parts():
                    sending = _wait_until_fewer(sending, _PARTS_AT_ONCE)
                    sending.add(threads.submit(self._send_part, number, checksum))
                _wait_until_fewer(sending, 1)
            finally:
                self._stop.set()

    def _unsent_parts(self) -> Iterator[tuple[int, str]]:
        return (each for each in self._checksums() if each not in self._sent.items())

    def _checksums(self) -> Iterator[tuple[int, str]]:
        """Yield each part's number and checksum, and raise if the file does not match its digest.

        One pass computes both kinds of checksum. So if the bucket has verified every part, it holds
        exactly the bytes that have the digest.
        """
        plan = self._plan
        if plan.parts == 1 and plan.checksum == "sha256":
            yield 1, plan.digest
            return
        whole = hashlib.sha256()
        for number in range(1, plan.parts + 1):
            part = hashlib.new(plan.checksum, usedforsecurity=False)
            for block in self._blocks(number):
                whole.update(block)
                part.update(block)
            yield number, part.hexdigest()
        if whole.hexdigest() != plan.digest:
            raise changed_error(self._path)

    def _blocks(self, number: int) -> Iterator[bytes]:
        start = (number - 1) * self._plan.part_bytes
        for block in blocks_of(self._path, start, start + self._plan.size_of(number)):
            if self._stop.is_set():
                raise _Stopped
            yield block

    def _send_part(self, number: int, checksum: str) -> None:
        retries = Retries(self._reach)
        length = {"Content-Length": str(self._plan.size_of(number))}
        while not self._stop.is_set():
            request = self._ask("/sign", SignedRequest, UploadPart(self._plan, number, checksum))
            try:
                with reply_to("PUT", request, length, self._blocks(number)):
                    self._sent[number] = checksum
                    retries.on_progress()
                    return
            except OSError as error:
                if error.filename == self._path:
                    raise
                self._stop.wait(retries.on_failure(request, error))


def _wait_until_fewer(running: set[Future[None]], limit: int) -> set[Future[None]]:
    """Wait until fewer than `limit` futures run, and return those. Raise the error of any other."""
    while len(running) >= limit:
        done, running = wait(running, return_when=FIRST_COMPLETED)
        for each in done:
            each.result()
    return running
