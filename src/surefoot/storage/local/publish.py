"""Publish a job's outputs to their declared paths on a local disk.

Each file or directory appears complete or not at all. An existing file is deleted only if Surefoot
published those bytes at that same path, and the store still has them. Anything else is moved aside.
If a publication is interrupted, repeating it completes it.
"""

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from surefoot.protocol.link import Publication, PublicationResult
from surefoot.spec.files import DIRECTORY_MODE_BITS, File
from surefoot.spec.limits import MAX_COPIED_BYTES
from surefoot.spec.produced_files import ProducedFiles
from surefoot.spec.text import from_bytes, quoted, to_bytes
from surefoot.storage.local import files as local_files
from surefoot.storage.local import linux, replace
from surefoot.storage.local.account_rights import cause_for_account
from surefoot.storage.local.digests import Content, Digests, date_of, reading
from surefoot.storage.local.output_marks import Marks
from surefoot.storage.local.provenance import RecordFile
from surefoot.storage.parallel import TRANSFERS_AT_ONCE, for_each

# The most times that an output is checked, if a user keeps changing it during publishing.
_MAX_PASSES = 3


class Source(Protocol):
    """Where the contents of the outputs come from, such as the local object store."""

    def holds(self, digest: str) -> bool:
        """Return whether an object is available.

        This may return True without checking, provided that `copy_out` detects a missing object.
        """

    def can_restore(self, digest: str) -> bool: ...

    def copy_out(self, file: File, target: bytes) -> None:
        """Copy an object to `target`. Raise `Damaged` rather than write wrong bytes."""

    def link_out(self, file: File, target: bytes, final: bytes) -> None:
        """Link an object at `target`, which the caller then renames to `final`."""

    def is_link_to(self, digest: str, path: bytes) -> bool:
        """Return whether `path` is a symlink that `link_out` made."""

    def remove_link(self, digest: str, path: bytes, final: bytes) -> None: ...


def publish(
    publications: Sequence[Publication], source: Source, digests: Digests, is_remote: bool = False
) -> list[PublicationResult]:
    """Publish outputs, and return only the outcomes that have something to report.

    If the source `is_remote`, its `copy_out` is called from several threads.
    """
    at_once = TRANSFERS_AT_ONCE if is_remote else 1
    publishers = [_DiskPublisher(each, source, digests, at_once) for each in publications]
    for publisher in publishers:
        publisher.run()
    synced: set[bytes] = set()
    for publisher in publishers:
        try:
            for folder in publisher.changed_folders - synced:
                # A later publication may have replaced the folder.
                with suppress(FileNotFoundError):
                    local_files.sync(folder)
                synced.add(folder)
        except OSError as error:
            publisher.fail(publisher.publication.outputs[0], error)
    done = (p.publication for p in publishers if not (p.outcome.error or p.outcome.damaged))
    if records := [each.record for each in done if each.record]:
        # The publications of one call have the same destination and submitter.
        RecordFile(publications[0].root).add(records, publications[0].umask)
    return [
        each.outcome for each in publishers if each.outcome != PublicationResult(each.outcome.id)
    ]


class _DiskPublisher:
    def __init__(
        self, publication: Publication, source: Source, digests: Digests, at_once: int
    ) -> None:
        self.publication = publication
        self.outcome = PublicationResult(publication.id)
        self.changed_folders: set[bytes] = set()
        self._source = source
        self._digests = digests
        self._at_once = at_once
        self._root = to_bytes(publication.root)
        self._wanted = {file.path: file for file in publication.files}
        self._earlier = {file.path: file for file in publication.earlier}

    def run(self) -> None:
        publication, files = self.publication, self.publication.files
        wanted = (file for file in files if file.digest and file.digest not in publication.dropped)
        self.outcome.damaged = [file for file in wanted if not self._source.holds(file.digest)]
        if self.outcome.damaged:
            return
        if publication.is_to_project and _is_gone(self._root):
            self.outcome.error = (
                f"the project directory {quoted(publication.root, 300)} has been moved or "
                "deleted. Submit the same work from the new location, and the result will come "
                "from the cache"
            )
            return
        listing, output = (
            ProducedFiles(files),
            publication.outputs[0] if publication.outputs else "",
        )
        try:
            if publication.is_marked:
                self.changed_folders.update(Marks(publication.root).add(files, publication.umask))
            for number, output in enumerate(publication.outputs):
                self._publish(output, number, listing.at(output))
        except local_files.Damaged:
            self.outcome.damaged = [file for file in listing.at(output) if file.digest]
        except OSError as error:
            self.fail(output, error)
        else:
            if publication.is_marked:
                Marks(publication.root).remove(filter(self._is_outdated, publication.earlier))

    def fail(self, output: str, error: OSError) -> None:
        where = f" ({quoted(os.fsdecode(error.filename), 300)})" if error.filename else ""
        self.outcome.error = (
            f"cannot write the output {quoted(output)}: {cause_for_account(error)}{where}"
        )

    def _is_outdated(self, earlier: File) -> bool:
        wanted = self._wanted.get(earlier.path)
        return wanted is None or wanted.digest != earlier.digest

    def _publish(self, output: str, number: int, files: list[File]) -> None:
        name = output.rstrip("/")
        target = self._root + to_bytes(name)
        draft = b"%s/.surefoot-%d" % (os.path.dirname(target), self.publication.id)
        old = b"%s-%d-old" % (draft, number)
        self._dispose_of_old_files(old, name)  # A crash may have left old files there.
        for _ in range(_MAX_PASSES):
            found = self._list_existing(target, name)
            correct = {file.path for file in files if self._is_correct(file, found.get(file.path))}
            is_complete = len(correct) == len(files) == len(found)
            if is_complete or self._can_stay_incomplete(files, correct, found):
                self._set_dates(files, correct, found)
                return
            made = local_files.make_folders(os.path.dirname(target), self.publication.umask)
            self.changed_folders.update(map(os.path.dirname, (target, *made)))
            local_files.remove(draft)
            try:
                self._write_draft(files, correct, target, draft)
                self._put_in_place(files, draft, target, old)
            finally:
                local_files.remove(draft)
            if len(correct) < len(files) and output not in self.outcome.written:
                self.outcome.written.append(output)
            was_edited = self._dispose_of_old_files(old, name)
            if not was_edited:
                self._set_dates(files, correct, found)
                return
        raise OSError(errno.EBUSY, "another program keeps changing it", target)

    def _can_stay_incomplete(
        self, files: list[File], correct: set[str], found: dict[str, Content | None]
    ) -> bool:
        """Return whether an output may stay without files that `gc` has removed from the store.

        An intermediate that the user deleted may stay deleted. If any other removed file is needed,
        raise `Damaged` so that the job runs again.
        """
        lacking = [file for file in files if file.digest and file.path not in correct]
        if not any(file.digest in self.publication.dropped for file in lacking):
            return False
        if len(correct) == len(found) and all(map(self.publication.may_lack, lacking)):
            return True
        raise local_files.Damaged

    def _list_existing(self, top: bytes, name: str) -> dict[str, Content | None]:
        """List the files and directories at `top`, with the paths that they would have under
        `name`.
        """
        try:
            status = os.lstat(top)
        except FileNotFoundError:
            return {}
        if not stat.S_ISDIR(status.st_mode):
            return {name: self._content(top)}
        found: dict[str, Content | None] = {f"{name}/": _directory(status)}
        for entry in local_files.walk(top):
            path = name + from_bytes(entry.path[len(top) :])
            if entry.is_dir(follow_symlinks=False):
                found[f"{path}/"] = _directory(entry.stat())
            else:
                found[path] = self._content(entry.path)
        return found

    def _content(self, path: bytes) -> Content | None:
        try:
            return self._digests.of(path)
        except OSError:
            return None

    def _is_correct(self, file: File, found: Content | None) -> bool:
        """Return whether an existing file already matches the output.

        If the user has changed the file's mode, that mode is kept until the job gives a different
        mode. The executable bit must always match.
        """
        if found is None or found.digest != file.digest:
            return False
        if not file.has_mode or found.mode == file.mode or file.digest in self.publication.dropped:
            return True
        if file.digest and (found.mode ^ file.mode) & 0o100:
            return False
        earlier = self._earlier.get(file.path)
        return earlier is not None and earlier.mode == file.mode

    def _write_draft(
        self, files: list[File], correct: set[str], target: bytes, draft: bytes
    ) -> None:
        umask, written, small = self.publication.umask, {}, []
        drafts = {file.path: draft + self._path(file)[len(target) :] for file in files}
        for file in files:
            new = drafts[file.path]
            if not file.digest:
                local_files.make_folders(new, umask)
            elif file.path in correct and self._link(self._path(file), new):
                continue
            elif self.publication.is_link:
                self._source.link_out(file, new, self._path(file))
            else:
                written[new] = file.digest
                if file.size <= MAX_COPIED_BYTES:
                    small.append(file)
                else:
                    self._source.copy_out(file, new)
        for_each(lambda file: self._source.copy_out(file, drafts[file.path]), small, self._at_once)
        # A directory may become read-only, so its contents are handled before it.
        for file in reversed(files):
            if not file.digest and file.has_mode:
                local_files.set_directory_mode(drafts[file.path], file.mode)
        local_files.sync_all(drafts.values())
        for path, digest in written.items():
            self._digests.cache_known(path, digest)

    def _link(self, path: bytes, new_path: bytes) -> bool:
        try:
            with self._digests.keeping_cached(path):
                os.link(path, new_path, follow_symlinks=False)
        except OSError:
            return False
        return True

    def _put_in_place(self, files: list[File], draft: bytes, target: bytes, old: bytes) -> None:
        if len(files) == 1 and files[0].digest:
            with self._digests.keeping_cached(draft, target):
                replace.replace(draft, target, old)
        else:
            replace.replace(draft if files else None, target, old)

    def _set_dates(
        self, files: list[File], correct: set[str], found: dict[str, Content | None]
    ) -> None:
        """Set the modification times of the files that were already correct.

        New files get their times when they are written.
        """
        for file in files:
            content, path = found.get(file.path), self._path(file)
            if not (file.digest and file.modified_ns and file.path in correct and content):
                continue
            if local_files.is_same_date(content.modified_ns, file.modified_ns):
                continue
            if os.path.islink(path) and not self._source.is_link_to(file.digest, path):
                continue  # The symlink points to one of the user's own files.
            # Linked outputs with the same contents are one file, which gets the latest of their
            # times.
            is_link = self.publication.is_link
            if not is_link or file.modified_ns > content.modified_ns:
                with suppress(OSError), self._digests.keeping_cached(path, is_in_store=is_link):
                    local_files.set_date(path, file.modified_ns)

    def _dispose_of_old_files(self, old: bytes, name: str) -> bool:
        """Delete or move aside everything that was at `name` and has been moved to `old`.

        Return True if somebody edited a file that the new output reuses through a hard link.
        """
        was_edited = False
        # A process that is working in the old directory can still add files.
        for _ in range(_MAX_PASSES):
            if not os.path.lexists(old):
                return was_edited
            local_files.make_writable(old)
            found = self._list_existing(old, name)
            with_contents = {os.path.dirname(path.rstrip("/")) + "/" for path in found}
            for path, content in reversed(found.items()):
                place = old + to_bytes(path[len(name) :].rstrip("/"))
                if not path.endswith("/"):
                    was_edited |= self._dispose_of_file(place, path, content)
                elif path in with_contents or path in self._wanted or path in self._earlier:
                    with suppress(OSError):
                        os.rmdir(place)
                else:
                    self._move_aside(place, path)
        if os.path.lexists(old):
            self._move_aside(old, name)
        return was_edited

    def _dispose_of_file(self, place: bytes, path: str, content: Content | None) -> bool:
        final, status = self._root + to_bytes(path), os.lstat(place)
        # If the file was already correct, the new output has a hard link to it.
        if _is_same_file(status, final):
            with self._digests.keeping_cached(final):
                os.unlink(place)
            return not _has_bytes_of(content, self._wanted.get(path))
        if content is None or not self._may_delete(path, content):
            self._move_aside(place, path)
        elif self._source.is_link_to(content.digest, place):
            self._source.remove_link(content.digest, place, final)
        elif _is_unchanged_and_closed(place, status, content):
            os.unlink(place)
        else:
            self._move_aside(place, path)
        return False

    def _may_delete(self, path: str, content: Content) -> bool:
        if _has_bytes_of(content, self._wanted.get(path)):
            return True
        was_published = _has_bytes_of(content, self._earlier.get(path))
        return was_published and self._source.can_restore(content.digest)

    def _move_aside(self, place: bytes, path: str) -> None:
        publication = self.publication
        try:
            kept = replace.move_aside(
                place, publication.root, path, publication.batch, publication.umask
            )
        except OSError:
            # The file could not be moved, so report where it is now.
            self.outcome.moved_aside.append((path, from_bytes(place)))
            raise
        self.outcome.moved_aside.append((path, kept))

    def _path(self, file: File) -> bytes:
        return self._root + to_bytes(file.path)


def _is_gone(directory: bytes) -> bool:
    try:
        return not stat.S_ISDIR(os.stat(directory).st_mode)
    except OSError as error:
        return not isinstance(error, PermissionError)


def _directory(status: os.stat_result) -> Content:
    return Content("", 0, status.st_mode & DIRECTORY_MODE_BITS, 0)


def _has_bytes_of(content: Content | None, file: File | None) -> bool:
    return content is not None and file is not None and content.digest == file.digest


def _is_same_file(status: os.stat_result, path: bytes) -> bool:
    try:
        return os.path.samestat(status, os.lstat(path))
    except OSError:
        return False


def _is_unchanged_and_closed(path: bytes, status: os.stat_result, content: Content) -> bool:
    """Return whether a regular file is unchanged since hashing, and not open for writing."""
    if not stat.S_ISREG(status.st_mode):
        return False
    with reading(path) as (descriptor, _):
        if linux.has_writer(descriptor):
            return False
        now = os.fstat(descriptor)
    return (now.st_size, date_of(now)) == (content.size, content.modified_ns)
