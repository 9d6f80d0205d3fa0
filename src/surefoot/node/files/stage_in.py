"""Give an attempt a new directory with its inputs in it, and the command that will run there."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from surefoot.node.files import checkpoints
from surefoot.node.files.attempt_tracker import Manifest, Refusal, StagedAttempt
from surefoot.node.files.input_placement import InputPlacer
from surefoot.node.files.input_watcher import InputChanged
from surefoot.node.files.object_cache import ObjectCache, RemoteStore
from surefoot.node.files.url_inputs import CannotFetch, fetch
from surefoot.node.runtimes.container import TesTaskSpec, as_task, wrapped
from surefoot.node.runtimes.images import BadImage, Images
from surefoot.protocol import codec, link
from surefoot.protocol.states import Reason
from surefoot.spec import paths
from surefoot.spec.files import File
from surefoot.spec.text import to_bytes
from surefoot.storage.local import files as local_files
from surefoot.storage.local.mounts import Mount


class Stager:
    """For threads."""

    def __init__(
        self,
        object_cache: ObjectCache,
        source: RemoteStore | None,
        images: Images,
        keeper_can_mount: bool,
    ) -> None:
        self._object_cache = object_cache
        self._source = source
        self._images = images
        self._keeper_can_mount = keeper_can_mount

    def stage(self, staged: StagedAttempt) -> Refusal | None:
        manifest = staged.manifest
        placer = InputPlacer(manifest, self._object_cache.objects, self._keeper_can_mount)
        try:
            if manifest.has_own_workdir and (damaged := self._fill(staged, placer)):
                return link.StagingAborted(manifest.attempt, damaged)
            placer.guard_absolute([file for file in manifest.inputs if file.path.startswith("/")])
            self._prepare_control(staged, placer.mounts)
            placer.finish()
        except InputChanged as change:
            return _refusal(manifest, str(change), has_changed=True)
        except (CannotFetch, BadImage) as error:
            return _refusal(manifest, str(error), error.has_changed)
        return None

    def _fill(self, staged: StagedAttempt, placer: InputPlacer) -> list[File]:
        """Return what the store could not give."""
        manifest, restored = staged.manifest, staged.preparation.restored
        inputs = [file for file in manifest.inputs if not file.path.startswith("/")]
        _make_directories(manifest, [*inputs, *restored], staged.preparation.umask)
        saved = {file.path for file in restored}  # A checkpoint may start out as an input.
        damaged = []
        for file in (*(each for each in inputs if each.path not in saved), *restored):
            try:
                if file.path in saved and file.digest:
                    target = to_bytes(f"{manifest.directory}/{file.path}")
                    placer.copy(self._at_hand(staged, file), target)
                elif file.digest:
                    placer.place(self._at_hand(staged, file))
            except local_files.Damaged:
                damaged.append(file)
        _give_directories_their_modes(manifest, [*inputs, *restored])
        return damaged

    def _at_hand(self, staged: StagedAttempt, file: File) -> File:
        """Have a file's bytes on this node, and describe them by their real digest."""
        if file.url:
            fetch(file, staged.preparation.variables, self._object_cache)
            return replace(file, digest=self._object_cache.real(file), etag=None)
        if self._source and not file.in_place:
            self._object_cache.download(file.digest, self._source)
        return file

    def _prepare_control(self, staged: StagedAttempt, mounts: list[Mount]) -> None:
        manifest, needs = staged.manifest, staged.preparation
        control = to_bytes(manifest.control)
        assert staged.order
        if needs.lists or manifest.checkpoint or manifest.image or manifest.task_images:
            os.makedirs(control, exist_ok=True)
        if needs.lists:
            local_files.write(control + b"/lists", [to_bytes(needs.lists)], 0o600)
        if manifest.checkpoint:
            checkpoints.install(control)
        if manifest.task_images:
            assert needs.document
            found = {n: self._images.ready(needs.batch, n, None) for n in manifest.task_images}
            sizes = staged.order.memory_bytes, staged.order.gpus
            request = codec.encode(TesTaskSpec(manifest.attempt, *sizes, found, needs.document))
            local_files.write(control + b"/task", [request], 0o600)
            staged.order = as_task(staged.order, control + b"/task")
        if manifest.image:
            image = self._images.ready(needs.batch, manifest.image, needs.image_digest)
            directory = manifest.directory if manifest.has_own_workdir else manifest.project
            if needs.scratch and not os.path.isdir(to_bytes(directory)):
                os.makedirs(directory := needs.scratch, exist_ok=True)
            staged.order = wrapped(
                staged.order,
                manifest.image,
                image,
                to_bytes(directory),
                control,
                mounts,
                needs.umask,
            )
        elif mounts:
            staged.order = staged.order._replace(mounts=mounts)


def _make_directories(manifest: Manifest, files: Sequence[File], umask: int) -> None:
    """Make them as the job would have, since an output directory is published with its mode."""
    directory = to_bytes(manifest.directory)
    os.makedirs(directory)
    declared = [each.path for listed in (files, manifest.outputs) for each in listed]
    if manifest.checkpoint:
        declared.append(manifest.checkpoint.rstrip("/"))
    folders = {path.rpartition("/")[0] for path in declared} - {""}
    for folder in sorted(folders.union(*map(paths.parents, folders))):
        os.mkdir(path := directory + b"/" + to_bytes(folder))
        os.chmod(path, 0o777 & ~umask | 0o700)


def _give_directories_their_modes(manifest: Manifest, files: Sequence[File]) -> None:
    """One that is to hold an output stays writable."""
    directories = [file for file in files if not file.digest and file.has_mode]
    declared = (output.path for output in manifest.outputs if directories)
    written = {path.rpartition("/")[0] + "/" for path in declared}
    for file in directories:
        mode = file.mode | (0o700 if file.path in written else 0o500)
        os.chmod(to_bytes(f"{manifest.directory}/{file.path}"), mode)


def _refusal(manifest: Manifest, evidence: str, has_changed: bool) -> link.Finished:
    reason = Reason.INPUT_CHANGED if has_changed else Reason.START_FAILED
    return link.Finished(link.Ended(manifest.attempt, reason, evidence=evidence))
