"""Put an attempt's inputs in its directory, as copies, read-only mounts or symlinks.

A copy belongs to the job. A mount or a symlink shares its bytes with the user's file or with the
store. Shared inputs are recorded in the attempt's control directory, so that they can be checked
when the job ends, even after the agent has restarted.
"""

import os
import time
from collections.abc import Sequence

import msgspec

from surefoot.node.files.attempt_tracker import Manifest
from surefoot.node.files.closed_objects import ClosedObjects
from surefoot.node.files.input_watcher import (
    UNREACHABLE,
    InputWatcher,
    changed_since_submission,
    shows_every_write,
)
from surefoot.node.runtimes.selection import runtime_for
from surefoot.protocol import codec
from surefoot.protocol.states import Placement
from surefoot.spec import paths
from surefoot.spec.files import File
from surefoot.spec.limits import MAX_COPIED_BYTES, MAX_MOUNTS_PER_JOB, MAX_MOUNTS_PER_SANDBOX
from surefoot.spec.text import from_bytes, to_bytes
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local import files as local_files
from surefoot.storage.local import mounts
from surefoot.storage.local.account_rights import as_agent, may_access
from surefoot.storage.local.mounts import Mount


class SharedInputs(msgspec.Struct):
    """The record of the inputs that an attempt shares instead of having its own copies."""

    watched: list[tuple[File, str]] = []
    """Each file that could be changed, with the path that holds its bytes."""
    directories: list[str] = []
    """Absolute input directories, which could gain files."""
    versions: dict[str, str] = {}
    linked: list[str] = []
    """The targets of the input symlinks in the attempt's directory."""
    mount_points: dict[int, tuple[str, str]] = {}
    """The empty files that serve as mount points, by inode, each with its path and its source."""
    read_only: list[str] = []
    """The inputs that are mounted, by their declared paths."""
    lent: dict[str, tuple[str, str]] = {}
    """The inputs that are hard links into a closed cache, each with its digest and its link."""

    @classmethod
    def of(cls, manifest: Manifest, objects: Objects) -> "SharedInputs":
        if not manifest.records_shared_inputs:
            return cls._as_release_0_1_staged(manifest, objects)
        try:
            with as_agent(), open(to_bytes(manifest.shared_inputs_record), "rb") as file:
                return codec.decode(file.read(), cls)
        except (FileNotFoundError, NotADirectoryError):
            return cls()

    @classmethod
    def _as_release_0_1_staged(cls, manifest: Manifest, objects: Objects) -> "SharedInputs":
        """Rebuild the record for an attempt that release 0.1 staged.

        That release saved no record. It used symlinks for in-place files and for large files.
        """
        shared = cls()
        for file in (file for file in manifest.inputs if file.digest and not file.etag):
            if file.in_place:
                source = os.path.join(manifest.project, file.path)
            elif manifest.has_own_workdir and file.size > MAX_COPIED_BYTES:
                source = objects.place_of(file.digest)
            else:
                continue
            shared.watched.append((file, source))
            if not file.path.startswith("/"):
                shared.linked.append(from_bytes(os.path.realpath(to_bytes(source))))
        return shared

    def watcher(self, manifest: Manifest, objects: Objects) -> InputWatcher:
        sources = {file: to_bytes(source) for file, source in self.watched}
        return InputWatcher(manifest, sources, self.directories, objects.digests)

    def show_mounts_as_links(self, directory: bytes) -> None:
        """Replace the empty mount points in a failed attempt's directory with symlinks.

        The mounts end with the job, so someone who inspects the directory would see empty files.
        """
        for inode, (path, source) in self.mount_points.items():
            place = directory + b"/" + to_bytes(path)
            if os.path.lexists(place) and os.lstat(place).st_ino == inode:
                os.unlink(place)
                os.symlink(to_bytes(source), place)


class InputPlacer:
    """Copies, mounts or links the inputs of one attempt.

    Its methods raise `Damaged` if a file from the store is missing or corrupt, and `InputChanged`
    if a user's file has changed.
    """

    def __init__(self, manifest: Manifest, objects: Objects, keeper_can_mount: bool) -> None:
        self._keeper_can_mount = keeper_can_mount
        self.mounts: list[Mount] = []
        self._manifest = manifest
        self._is_isolated = runtime_for(manifest).is_isolated
        self._objects = objects
        self._shared = SharedInputs()
        # An input from a URL has no modification time. It gets the time of the oldest input,
        # because another input may be its index, which must not look older.
        dates = (file.modified_ns for file in manifest.inputs if file.modified_ns)
        self._default_date = min(dates, default=time.time_ns())

    def place(self, file: File) -> None:
        """Place a file that has a relative path."""
        file = msgspec.structs.replace(file, modified_ns=file.modified_ns or self._default_date)
        target = to_bytes(f"{self._manifest.directory}/{file.path}")
        placement = self._manifest.placements.get(file.path, Placement.COPY)
        if self._manifest.is_sandboxed and len(self.mounts) >= MAX_MOUNTS_PER_SANDBOX:
            placement = Placement.COPY
        if placement is Placement.LINK:
            self._link(file, target)
        elif placement is Placement.COPY:
            self.copy(file, target)
        elif self.copy(file, target, only_by_reflink=True):
            return
        elif isinstance(self._objects, ClosedObjects) and not file.in_place:
            self._lend_or_copy(file, target)
        elif self._can_mount():
            self._mount(file, target)
        elif placement is Placement.MOUNT_OR_LINK:
            self._link(file, target)
        else:
            self.copy(file, target)

    def copy(self, file: File, target: bytes, only_by_reflink: bool = False) -> bool:
        source, digests = self._source(file), self._objects.digests
        try:
            if file.size <= MAX_COPIED_BYTES and not only_by_reflink:
                local_files.copy(source, target, 0o600, file.digest, digests)
            elif not local_files.copy_quickly(
                source, target, file.digest, digests, only_by_reflink
            ):
                return False
        except (local_files.Damaged, OSError) as error:
            if isinstance(error, OSError) and (
                error.filename != source or local_files.is_shortage(error)
            ):
                raise
            if self._is_users(file):
                raise changed_since_submission(file, source) from None
            raise local_files.Damaged from None
        local_files.set_date(target, file.modified_ns)
        os.chmod(target, file.mode | 0o400)
        return True

    def guard_absolute(self, files: Sequence[File]) -> None:
        """Protect the inputs that have absolute paths with mounts.

        The files stay where they are.
        """
        manifest = self._manifest
        if not files:
            return
        is_own = {file for file in files if manifest.placements.get(file.path) is Placement.COPY}
        if not (is_own and manifest.has_own_workdir and self._can_mount()):
            is_own = set()
        shared = [file for file in files if file not in is_own]
        for file in shared:
            if file.digest:
                self._shared.watched.append((file, file.path))
            else:
                self._shared.directories.append(file.path)
        if self._is_isolated:
            self.mounts += (_over_itself(file.path) for file in shared)
        elif manifest.has_own_workdir:
            self._protect([file for file in shared if file.path not in manifest.placements])
        self._copy_absolute([file for file in files if file in is_own])

    def finish(self) -> None:
        """Start watching the shared inputs. Raise `InputChanged` if one has already changed."""
        manifest, shared = self._manifest, self._shared
        if shared != SharedInputs() or manifest.absent:
            shared.versions = shared.watcher(manifest, self._objects).begin()
            os.makedirs(to_bytes(manifest.control), exist_ok=True)
            record = to_bytes(manifest.shared_inputs_record)
            with as_agent():
                local_files.write(record, [codec.encode(shared)], 0o600)

    def _is_users(self, file: File) -> bool:
        return file.in_place or file.path.startswith("/")

    def _source(self, file: File) -> bytes:
        if self._is_users(file):
            return to_bytes(os.path.join(self._manifest.project, file.path))
        return self._objects.path_of(file.digest)

    def _can_mount(self) -> bool:
        if self._is_isolated:
            return True
        with as_agent():
            return self._keeper_can_mount and mounts.are_allowed(bool(self._manifest.unix_account))

    def _link(self, file: File, target: bytes) -> None:
        source = self._source(file)
        is_large = file.size > MAX_COPIED_BYTES
        if isinstance(self._objects, ClosedObjects) and is_large and not file.in_place:
            source = self._private_place(file.path)
            self._lend_or_copy(file, source)
        elif file.in_place or (is_large and self._objects.prepare_to_share(file, is_mounted=False)):
            self._shared.watched.append((file, from_bytes(source)))
            if self._is_isolated:
                self.mounts.append((source, source, True))
        else:
            # Link to a private copy. Identical small files share one stored object, which cannot
            # have the modification time of each.
            source = self._private_place(file.path)
            self.copy(file, source)
        os.symlink(source, target)
        self._shared.linked.append(from_bytes(os.path.realpath(source)))

    def _lend_or_copy(self, file: File, target: bytes) -> None:
        """Place an object that root owns. It needs no mount, and nothing has to watch it."""
        assert isinstance(self._objects, ClosedObjects)
        if self._objects.lend(file, self._manifest.control, target):
            self._shared.lent[file.path] = file.digest, from_bytes(target)
        else:
            self.copy(file, target)

    def _mount(self, file: File, target: bytes) -> None:
        source = self._source(file)
        try:
            can_be_watched = file.in_place and shows_every_write(source)
        except UNREACHABLE:
            raise changed_since_submission(file, source) from None
        if can_be_watched:
            self._shared.watched.append((file, from_bytes(source)))
        elif file.in_place or not self._objects.prepare_to_share(file, is_mounted=True):
            self.copy(file, target)
            return
        local_files.write(target, [], 0o400)
        self.mounts.append((source, target, True))
        self._shared.mount_points[os.lstat(target).st_ino] = file.path, from_bytes(source)
        self._shared.read_only.append(file.path)

    def _protect(self, files: Sequence[File]) -> None:
        """Mount these inputs read-only, but only if the job could modify any of them.

        Mounting needs a user namespace, which has costs of its own.
        """
        real = {
            os.path.realpath(to_bytes(file.path)) + (b"" if file.digest else b"/"): file.path
            for file in files
        }
        if not any(map(_is_writable, real)) or not self._can_mount():
            return
        for path in paths.outermost(map(from_bytes, real))[:MAX_MOUNTS_PER_JOB]:
            self.mounts.append(_over_itself(path))
            self._shared.read_only.append(real[to_bytes(path)])

    def _copy_absolute(self, files: Sequence[File]) -> None:
        for file in files:
            place = self._private_place(file.path)
            if file.digest:
                self.copy(file, place)
        for path in paths.outermost(file.path for file in files):
            self.mounts.append((self._private_place(path), to_bytes(path), False))

    def _private_place(self, path: str) -> bytes:
        kind = "absolute" if path.startswith("/") else "relative/"
        place = to_bytes(f"{self._manifest.control}/{kind}{path}")
        os.makedirs(os.path.dirname(place), exist_ok=True)
        return place


def _over_itself(path: str) -> Mount:
    return to_bytes(path), to_bytes(path), True


def _is_writable(path: bytes) -> bool:
    """Return whether a job could modify or replace `path`.

    The owner of a file can make it writable, and anyone who can write to its directory can replace
    it.
    """
    places = (path, os.path.dirname(path.rstrip(b"/")))
    return any(
        may_access(each, os.W_OK) or (os.path.exists(each) and os.stat(each).st_uid == os.geteuid())
        for each in places
    )
