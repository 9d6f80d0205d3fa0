"""Bring a job's files to a directory of the user's: for `get`, and for `debug`."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.disk import copying
from surefoot.disk.digests import Digests
from surefoot.disk.publishing import publish
from surefoot.errors import BadInput, SurefootError
from surefoot.spec import paths
from surefoot.spec.files import File
from surefoot.spec.text import from_bytes, quoted, to_bytes
from surefoot.wire.files import JobOutputs, Scene
from surefoot.wire.link import Outcome, Publication


class _Workdir:
    """A running or failed attempt's declared outputs, as far as it has got with them."""

    def __init__(self, scene: Scene, digests: Digests) -> None:
        assert scene.workdir
        self._inside = to_bytes(scene.workdir) + b"/"
        self._digests = digests
        declared = paths.outermost(output.path for output in scene.outputs)
        files = {path: list(self._files(to_bytes(path.rstrip("/")))) for path in declared}
        made = [file for found in files.values() for file in found]
        self.outputs = JobOutputs(scene.job, [path for path in declared if files[path]], made)

    def _files(self, name: bytes) -> Iterator[File]:
        top = self._inside + name
        with suppress(OSError):
            if not os.path.realpath(top).startswith(self._inside):
                return
            below = [entry.path for entry in copying.walk(top)] if os.path.isdir(top) else []
            for path in (top, *below):
                shown = from_bytes(path[len(self._inside) :])
                if os.path.isdir(path):
                    yield File(f"{shown}/")
                elif os.path.isfile(path) and os.path.realpath(path).startswith(self._inside):
                    yield File(shown, *self._digests.of(path))

    def holds(self, digest: str) -> bool:
        return True

    def copy_out(self, file: File, target: bytes) -> None:
        """It may still be growing, so it is not held to its digest."""
        shutil.copyfile(self._inside + to_bytes(file.path), target)
        os.chmod(target, file.mode | 0o600)

    link_out = copy_out


def fetch(
    client: Client, address: str, to: str, is_live: bool
) -> Iterator[tuple[JobOutputs, Outcome]]:
    """Whatever else is at an output's path is moved aside, as in publishing."""
    files, digests = FileClient(client), Digests(client.home.digests)
    status = client.wait(address, 0)
    umask = os.umask(0o077)
    os.umask(umask)

    def bring(job: JobOutputs, source: FileClient | _Workdir) -> tuple[JobOutputs, Outcome]:
        made = [
            path for path in job.outputs if any(paths.is_within(f.path, path) for f in job.files)
        ]
        root = os.path.join(os.path.abspath(to), "")
        publication = Publication(time.time_ns(), root, made, job.files, [], status.id, umask=umask)
        (outcome,) = publish([publication], source, digests) or [Outcome(0)]
        if outcome.damaged:
            raise SurefootError(
                f"the store's copy of {quoted(outcome.damaged[0].path)} is missing or damaged. "
                f"Next: surefoot redo {job.job}"
            )
        if outcome.error:
            raise SurefootError(f"{outcome.error}.")
        return JobOutputs(job.job, made, job.files), outcome

    for job in files.outputs(status.address):
        yield bring(job, files)
    for state in ("running", "failed", "cancelled") if is_live else ():
        for view in client.jobs(status.address, state):
            scene = (
                Client(client.home).get("scene", view.id, Scene, None) if view.attempts else None
            )
            if scene and scene.is_private and scene.workdir:
                workdir = _Workdir(scene, digests)
                yield bring(workdir.outputs, workdir)


def restage(client: Client, scene: Scene, to: str) -> bool:
    """Fill a new directory as a job's was. Say if it is a copy of the one that the job left."""
    is_kept = bool(scene.workdir and os.path.isdir(scene.workdir) and not scene.files)
    if is_kept:
        assert scene.workdir
        shutil.copytree(
            scene.workdir, to, symlinks=True, dirs_exist_ok=True, copy_function=_copy_if_regular
        )
        return True
    files = FileClient(client)
    for path in (
        each.path for listed in (scene.inputs, scene.outputs, scene.files) for each in listed
    ):
        if not path.startswith("/"):
            os.makedirs(to_bytes(os.path.join(to, os.path.dirname(path))), exist_ok=True)
    for file in (*scene.inputs, *scene.files):
        target = to_bytes(os.path.join(to, file.path))
        if not file.digest or file.path.startswith("/"):
            continue
        try:
            if file.in_place:
                os.symlink(to_bytes(os.path.join(scene.project, file.path)), target)
            else:
                files.copy_out(file, target)
        except copying.Damaged:
            raise BadInput(
                f"the store's copy of {quoted(file.path)} is missing or damaged."
            ) from None
    return False


def _copy_if_regular(source: str, target: str) -> None:
    if os.path.isfile(source):
        shutil.copy2(source, target)
