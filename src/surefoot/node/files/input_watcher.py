"""Detect any change to an input that the job shares, even a change that is later undone.

A shared input is not copied: the job reads the user's own file or the object in the store. If the
input changes while the job can see it, the job's result no longer matches the cache key that was
computed from the submitted input.
"""

import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from surefoot.node.files.attempt_tracker import Manifest
from surefoot.spec import paths
from surefoot.spec.files import File
from surefoot.spec.text import from_bytes, quoted, to_bytes
from surefoot.storage.local import linux
from surefoot.storage.local.account_rights import cause_for_account, open_to_read
from surefoot.storage.local.digests import Digests, flush, reading, seconds_until_settled
from surefoot.storage.local.input_listing import walk_input

_SINCE = "since it was submitted"
UNREACHABLE = (FileNotFoundError, NotADirectoryError, PermissionError)


class InputChanged(Exception):
    """An input is no longer the same as when the job was submitted."""

    def __init__(self, path: str, what: str) -> None:
        super().__init__(f"the input {quoted(path, 300)} {what}")


class InputForbidden(InputChanged):
    """The account under which a job runs may not read one of the job's inputs."""


def changed_since_submission(file: File, source: bytes, when: str = _SINCE) -> InputChanged:
    """Say why a user's file cannot be used, without revealing more than the user could see."""
    try:
        os.close(open_to_read(source))
    except OSError as error:
        if isinstance(error, PermissionError):
            return InputForbidden(file.path, f"cannot be read: {cause_for_account(error)}")
    if os.path.exists(source):
        return InputChanged(file.path, f"has changed {when}")
    return InputChanged(
        file.path, f"is missing: {quoted(from_bytes(source), 300)} does not exist on this node"
    )


def shows_every_write(path: bytes) -> bool:
    with reading(path) as (descriptor, _):
        return not linux.is_in_memory(descriptor)


class InputWatcher:
    """Checks an attempt's shared inputs before the job starts and after it ends.

    A job that runs in the project directory has no cache key, so only the contents of its inputs
    are checked. The methods block, so call them from a worker thread.
    """

    def __init__(
        self,
        manifest: Manifest,
        shared: Mapping[File, bytes],
        directories: Sequence[str],
        digests: Digests,
    ) -> None:
        """Prepare to watch the files in `shared`, which maps each to the path of its bytes."""
        self._manifest = manifest
        self._shared = shared
        self._digests = digests
        self._directories = [path.rstrip("/") for path in directories if manifest.has_own_workdir]
        self._absent = manifest.absent if manifest.has_own_workdir else []

    def begin(self) -> dict[str, str]:
        """Check that the inputs are as submitted, and return their versions for `finish`."""
        versions = {}
        if self._manifest.has_own_workdir:
            self._settle()
            versions = self._versions()
        self._check_contents(_SINCE)
        return versions

    def finish(self, versions: Mapping[str, str]) -> None:
        self._check_contents("while the job ran")
        for path, version in self._versions().items():
            if versions.get(path, version) != version:
                raise InputChanged(
                    path,
                    "was touched while the job ran. Its content is now the same as before, but "
                    "something wrote to it, changed its mode or made a hard link to it",
                )

    def _settle(self) -> None:
        """Make sure that the next write to each file or directory will change its timestamps."""
        changed = [0]
        for file, source in self._shared.items():
            try:
                with reading(source) as (descriptor, status):
                    if linux.has_writer(descriptor) is not False:
                        flush(descriptor)
                if not self._digests.cached(source):
                    changed.append(status.st_ctime_ns)
            except UNREACHABLE:
                raise changed_since_submission(file, source) from None
        present = filter(os.path.isdir, map(to_bytes, self._directories))
        changed += (os.stat(directory).st_ctime_ns for directory in present)
        time.sleep(max(map(seconds_until_settled, changed)))

    def _versions(self) -> dict[str, str]:
        versions = {}
        for file, source in self._shared.items():
            try:
                versions[file.path] = self._digests.version(source)
            except OSError:
                versions[file.path] = "gone"
        for path in self._directories:
            versions[f"{path}/"] = _version(os.stat, path)
        # Pointing a symlink elsewhere and back again leaves the file itself untouched.
        for path in dict.fromkeys(self._paths_to_the_files()):
            if os.path.islink(to_bytes(path)):
                versions[path] = versions.get(path, "") + _version(os.lstat, path)
        return versions

    def _paths_to_the_files(self) -> Iterator[str]:
        for source in map(from_bytes, self._shared.values()):
            yield source
            yield from paths.parents(source)

    def _check_contents(self, when: str) -> None:
        for file, source in self._shared.items():
            if not self._digests.is_at(source, file.digest):
                raise changed_since_submission(file, source, when)
        for path in self._absent:
            if os.path.exists(to_bytes(path)):
                raise InputChanged(path, f"did not exist at first, but has been created {when}")
        if self._directories:
            self._check_for_new_files(when)

    def _check_for_new_files(self, when: str) -> None:
        known = {file.path.rstrip("/") for file in self._manifest.inputs}
        known |= {parent for path in known for parent in paths.parents(path)}
        for top in paths.outermost(f"{path}/" for path in self._directories):
            try:
                for path, status in walk_input("/", top.rstrip("/")):
                    if path not in known:
                        kind = "directory" if stat.S_ISDIR(status.st_mode) else "file"
                        raise InputChanged(top, f"has gained the {kind} {quoted(path, 300)} {when}")
            except OSError as error:
                where, cause = quoted(error.filename, 300), cause_for_account(error)
                raise InputChanged(top, f"cannot be read at {where}: {cause}") from None


def _version(look: Callable[[bytes], os.stat_result], path: str) -> str:
    try:
        status = look(to_bytes(path))
    except OSError:
        return "gone"
    return f"{status.st_dev},{status.st_ino},{status.st_ctime_ns}"
