"""The user's files, fixed as they are at submission."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import cache

from surefoot.client.planning.layout import Layout
from surefoot.disk.digests import Digests
from surefoot.errors import BadInput
from surefoot.spec import paths
from surefoot.spec.files import File, Fixed
from surefoot.spec.limits import MAX_COPIED_BYTES, MAX_SNAPSHOT_BYTES
from surefoot.spec.text import from_bytes, quoted, to_bytes
from surefoot.spec.workflow.model import Workflow
from surefoot.wire.files import Sharing


class ProjectFiles:
    def __init__(
        self,
        workflow: Workflow,
        layout: Layout,
        digests: Digests | None,
        sharing: Callable[[], Sharing],
    ) -> None:
        """Without `digests` nothing is read, which is enough to draw the graph."""
        self.snapshot: dict[str, bytes] = {}
        """Where the bytes are of each digest that the store must have."""
        self._root = workflow.root
        self._destination = os.path.join(workflow.publish.to or workflow.root, "")
        self._layout = layout
        self._outputs = layout.outputs
        self._digests = digests
        self._sharing = sharing
        self._snapshot_bytes = 0
        self._found: dict[str, list[File]] = {}
        self._real_folder = cache(os.path.realpath)

    def nodes_see_more(self) -> bool:
        return bool(self._digests) and self._sharing().has_remote_nodes

    def matching(self, pattern: str) -> list[str]:
        kept = f"{paths.KEPT_FOLDER}/"
        found = paths.on_disk(pattern, self._root)
        return [path for path in found if not f"{path}/".startswith(kept)]

    def find(self, path: str) -> Fixed | None:
        if path not in self._found:
            self._refuse_alias(path)
            if not os.path.exists(self._whole(path)):
                return None
            self._found[path] = (
                list(self._tree(path.rstrip("/"))) if self._digests else [File(path)]
            )
        return Fixed(self._found[path][0].path, self._found[path])

    def _refuse_alias(self, path: str) -> None:
        """An output by another name makes no edge, so a job would read it stale."""
        whole = os.path.join(self._root, path.rstrip("/"))
        folder, name = os.path.split(whole)
        real = os.path.join(self._real_folder(folder), name)
        for each in {whole, real, os.path.realpath(real) if os.path.islink(real) else real}:
            declared = each.removeprefix(self._destination)
            if declared != path.rstrip("/") and (output := self._outputs.holding(declared)):
                raise BadInput(
                    f"needs {quoted(path, 200)}, which is an output of {output.step} by another "
                    f"name. Write it as {quoted(declared, 200)}."
                )
            for shape in self._layout.unreachable:
                if paths.matches(shape.pattern, each):
                    raise BadInput(
                        f"needs {quoted(path, 200)}, which {shape.step} may make, though its jobs "
                        "are not known yet. Wait for its batch."
                    )

    def _whole(self, path: str) -> bytes:
        return to_bytes(os.path.join(self._root, path))

    def _tree(self, top: str) -> Iterator[File]:
        """Symlinks are followed. The batch's own outputs are left out, as they would be stale."""
        todo: list[tuple[str, tuple[tuple[int, int], ...]]] = [(top, ())]
        while todo:
            path, above = todo.pop()
            try:
                status = os.stat(self._whole(path))
                if not stat.S_ISDIR(status.st_mode):
                    if above:
                        self._refuse_alias(path)
                    yield self._file(path)
                    continue
                if (identity := (status.st_dev, status.st_ino)) in above:
                    raise BadInput(
                        f"needs {quoted(top)}, in which {quoted(path)} is a symlink loop."
                    )
                names = sorted(os.listdir(self._whole(path)), reverse=True)
            except OSError as error:
                raise BadInput(
                    f"needs {quoted(path)}, which cannot be read: {error.strerror}."
                ) from None
            inside = [f"{path}/{from_bytes(name)}" for name in names]
            if not above or not self._outputs.under(path):
                yield File(f"{path}/")
            todo += (
                (each, (*above, identity)) for each in inside if not self._outputs.holding(each)
            )

    def _file(self, path: str) -> File:
        assert self._digests
        digest, size, mode = self._digests.of(self._whole(path))
        is_small = size <= MAX_COPIED_BYTES and self._snapshot_bytes + size <= MAX_SNAPSHOT_BYTES
        is_sent = is_small or digest in self.snapshot
        if path.startswith("/") or (not is_sent and self._sharing().all_share_project):
            return File(path, digest, size, mode, in_place=True)
        if digest not in self.snapshot:
            self.snapshot[digest] = self._whole(path)
            self._snapshot_bytes += size * is_small
        return File(path, digest, size, mode)
