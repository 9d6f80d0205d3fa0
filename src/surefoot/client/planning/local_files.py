"""Record the user's input files as they are at the time of submission."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from functools import cache

from surefoot.client.planning.layout import Layout
from surefoot.errors import BadInput
from surefoot.protocol.files import Sharing
from surefoot.spec import paths
from surefoot.spec.files import DIRECTORY_MODE_BITS, File, RemoteInput, UserInput
from surefoot.spec.graph.outputs import DeclaredOutput
from surefoot.spec.limits import MAX_COPIED_BYTES, MAX_SNAPSHOT_BYTES
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.workflow.model import Workflow
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.input_listing import walk_input


class LocalFiles:
    """Finds and hashes a workflow's inputs on disk, and lists the ones to upload."""

    def __init__(
        self,
        workflow: Workflow,
        layout: Layout,
        digests: Digests | None,
        shared_directories: Callable[[], Sharing],
    ) -> None:
        """Prepare to find inputs. Without `digests` no file is read, which suffices for a graph."""
        self.snapshot: dict[str, bytes] = {}
        """The files that the store must have, as a map from digest to local path."""
        self._root = workflow.root
        self._destination = os.path.join(workflow.publish.to or workflow.root, "")
        self._aliases = workflow.aliases
        self._layout = layout
        self._outputs = layout.outputs
        self._digests = digests
        self._shared_directories = shared_directories
        self._snapshot_bytes = 0
        self._found: dict[str, list[File]] = {}
        self._real_folder = cache(os.path.realpath)

    def for_nodes_to_find(self, path: str) -> RemoteInput | None:
        is_possible = (
            path[0] == "/" and self._digests and self._shared_directories().has_remote_nodes
        )
        return RemoteInput(path) if is_possible else None

    def matching(self, pattern: str) -> list[str]:
        alias, _, rest = pattern.partition("/")
        if alias in self._aliases:
            return [f"{alias}/{path}" for path in paths.on_disk(rest, self._aliases[alias])]
        kept = f"{paths.RESERVED_FOLDER}/"
        found = paths.on_disk(pattern, self._root)
        return [path for path in found if not f"{path}/".startswith(kept)]

    def find(self, path: str) -> UserInput | None:
        if path not in self._found:
            self._refuse_alias(path)
            if not os.path.exists(self._whole(path)):
                return None
            self._found[path] = (
                list(self._tree(path.rstrip("/"))) if self._digests else [File(path)]
            )
        return UserInput(self._found[path][0].path, self._found[path])

    def output_at(self, path: str) -> DeclaredOutput | None:
        """Find the declared output that a path refers to, even by a symlink or another name."""
        declared = (each.removeprefix(self._destination) for each in self._spellings(path))
        return next(filter(None, map(self._outputs.holding, declared)), None)

    def _spellings(self, path: str) -> set[str]:
        whole = os.path.join(self._root, path.rstrip("/"))
        folder, name = os.path.split(whole)
        real = os.path.join(self._real_folder(folder), name)
        return {whole, real, os.path.realpath(real) if os.path.islink(real) else real}

    def _refuse_alias(self, path: str) -> None:
        """Refuse an input that refers to an output by a different path.

        Such an input would create no edge, so the job would read a stale file.
        """
        for each in self._spellings(path):
            declared = each.removeprefix(self._destination)
            if declared != path.rstrip("/") and (output := self._outputs.holding(declared)):
                raise BadInput(
                    f"needs {quoted(path, 200)}, which is an output of {output.step} under another "
                    f"name. Write the input as {quoted(declared, 200)}."
                )
            for shape in self._layout.unreachable:
                if paths.matches(shape.pattern, each):
                    raise BadInput(
                        f"needs {quoted(path, 200)}, which may be an output of the step "
                        f"{shape.step} in another submission. That step's jobs are not known yet. "
                        "Wait for its batch to end, and then submit again."
                    )

    def _whole(self, path: str) -> bytes:
        alias, _, rest = path.partition("/")
        if alias in self._aliases:
            return to_bytes(os.path.join(self._aliases[alias], rest))
        return to_bytes(os.path.join(self._root, path))

    def _walk(self, top: str) -> Iterator[tuple[str, os.stat_result]]:
        alias = top.partition("/")[0]
        if alias not in self._aliases:
            return walk_input(self._root, top, self._outputs.holding)
        real = self._aliases[alias]
        found = walk_input("/", real + top.removeprefix(alias))
        return ((alias + path.removeprefix(real), status) for path, status in found)

    def _tree(self, top: str) -> Iterator[File]:
        """Yield the files and directories of an input, following symlinks.

        The batch's own outputs are left out, because they would be stale.
        """
        try:
            for path, status in self._walk(top):
                if not stat.S_ISDIR(status.st_mode):
                    if path != top:
                        self._refuse_alias(path)
                    yield self._file(path)
                elif path == top or not self._outputs.under(path):
                    yield File(f"{path}/", mode=status.st_mode & DIRECTORY_MODE_BITS | 0o500)
        except OSError as error:
            if error.errno == errno.ELOOP and error.filename != top:
                raise BadInput(
                    f"needs {quoted(top)}, in which {quoted(error.filename)} is a symlink loop."
                ) from None
            raise _unreadable(error.filename, error) from None

    def _file(self, path: str) -> File:
        assert self._digests
        try:
            content = self._digests.of(self._whole(path))
        except OSError as error:
            raise _unreadable(path, error) from None
        digest, size = content.digest, content.size
        is_small = size <= MAX_COPIED_BYTES and self._snapshot_bytes + size <= MAX_SNAPSHOT_BYTES
        is_sent = is_small or digest in self.snapshot or path.partition("/")[0] in self._aliases
        if path.startswith("/") or (not is_sent and self._shared_directories().all_share_project):
            return content.as_file(path, in_place=True)
        if digest not in self.snapshot:
            self.snapshot[digest] = self._whole(path)
            self._snapshot_bytes += size * is_small
        return content.as_file(path)


def _unreadable(path: str, error: OSError) -> BadInput:
    return BadInput(f"needs {quoted(path)}, which cannot be read: {error.strerror}.")
