"""Publish files with jobs that copy them, so that a destination is in no other job's cache key.

The copies are ordinary outputs, and are published as safely as any others. One submission publishes
under one root, so each root outside the project needs a further submission into the batch.
"""

import os
import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from surefoot.client.objects.chosen_paths import ChosenPaths, JobPaths
from surefoot.client.objects.files import File, FileGroup
from surefoot.client.objects.graph import Graph, Source, Task, foreign
from surefoot.client.objects.inputs import normal_path
from surefoot.client.objects.job_steps import MAKES, PUBLISHES, READS, set_rows
from surefoot.errors import BadInput
from surefoot.spec import paths, urls, word_lists
from surefoot.spec.batch import StepSpec
from surefoot.spec.files import FileEntry
from surefoot.spec.located_tree import Place
from surefoot.spec.settings import Settings
from surefoot.spec.text import quoted, to_bytes
from surefoot.spec.workflow.model import WorkflowStep


class Copy(NamedTuple):
    """One path to publish. If it is a directory, both paths end in a slash."""

    path: str
    to: str
    place: Place

    @property
    def is_outside(self) -> bool:
        return self.to.startswith("/") or urls.is_url(self.to)


class Destinations:
    """What a script has asked to publish, and where."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.wanted: list[tuple[Source, str, Place]] = []
        self._taken: dict[str, tuple[Source, Place]] = {}
        self._above: dict[str, Place] = {}

    def add(self, given: object, destination: object, place: Place, has_other_root: bool) -> None:
        """`has_other_root` says that relative destinations may not be in the project."""
        if not isinstance(given, File | FileGroup):
            raise BadInput(
                f"{place}: publish takes a file or a group, such as job.file(name) or "
                f"batch.input(path), but was given {type(given).__name__}."
            )
        source = given._origin if isinstance(given, File) else given._root
        if not isinstance(source, Source) or source.graph is not self._graph:
            raise foreign(place, "file")
        to = normal_path(destination, self._graph.root, place, has_other_root)
        if urls.is_url(to) and not urls.is_in_bucket(to):
            raise BadInput(
                f"{place}: cannot publish to {quoted(urls.shown(to))}. Use a path, or an s3://, "
                "gs:// or az:// URL."
            )
        if paths.is_within(to, paths.CHOSEN_FOLDER):
            raise BadInput(f"{place}: {paths.CHOSEN_FOLDER} is reserved for the files of jobs.")
        if source.maker and not isinstance(source.maker, Task):
            self.wanted.append((source, to, place))  # Its paths are not known yet.
            return
        listed = [
            (each, _into(each, to) if to.endswith("/") else to + suffix)
            for suffix, each in (source.members or {"": source}).items()
        ]
        listed = [(each, path) for each, path in listed if self._is_new(each, path, place)]
        for each, path in listed:
            self._taken[path] = each, place
            self._above.update(dict.fromkeys(paths.parents(path), place))
            self.wanted.append((each, f"{path}/" if each.is_directory else path, place))

    def _is_new(self, source: Source, path: str, place: Place) -> bool:
        if path in self._taken and self._taken[path][0] is source:
            return False
        if not source.maker and (
            paths.is_within(path, source.name.rstrip("/")) or paths.is_within(source.name, path)
        ):
            raise BadInput(f"{place}: publishing to {quoted(path, 300)} would replace the input.")
        taken = (self._taken[at][1] for at in (path, *paths.parents(path)) if at in self._taken)
        if other := self._above.get(path) or next(taken, None):
            raise BadInput(
                f"{place}: {quoted(path, 300)} overlaps the destination that was given at {other}."
            )
        return True

    def copies(self, chosen: ChosenPaths) -> Iterator[Copy]:
        for source, to, place in self.wanted:
            listed = chosen.declared(source)
            if not source.maker or isinstance(source.maker, Task):
                yield Copy(listed[0], to, place)
                continue
            if len(listed) > 1 and not to.endswith("/"):
                raise BadInput(
                    f"{place}: the output has {len(listed):,} files, so its destination must be a "
                    "directory that ends in a slash."
                )
            for path in listed:
                slash = "/" if path.endswith("/") else ""
                is_inside = to.endswith("/") and not (slash and len(listed) == 1)
                name = posixpath.basename(path.rstrip("/"))
                yield Copy(path, (to + name if is_inside else to.rstrip("/")) + slash, place)


def _into(source: Source, folder: str) -> str:
    """Return where a file goes in a folder. A directory becomes that folder itself."""
    if source.is_directory and not source.root:
        return folder.rstrip("/")
    return folder + posixpath.basename(urls.shown(source.name).rstrip("/"))


def copying(step: WorkflowStep, copies: Sequence[Copy], chosen: ChosenPaths) -> WorkflowStep:
    """Make a step that copies files. `step` has the batch's defaults.

    Only those are kept that say where jobs may run, and how a bucket is reached.
    """
    spec, old = step.spec, step.spec.settings
    settings = Settings(
        pool=old.pool, labels=old.labels, secrets=old.secrets, priority=old.priority
    )
    own = StepSpec(
        name=spec.name,
        run=None,
        env=spec.env,
        params=spec.params,
        lists=spec.lists,
        settings=settings,
    )
    new, staged, rows = WorkflowStep(own, copies[0].place), JobPaths(chosen, ()).staged, []
    for path, to, _ in copies:
        contents = "/." if to.endswith("/") else ""
        command = f"cp -pRL -- {shlex.quote(staged(path) + contents)} {shlex.quote(to)}"
        is_kept = paths.is_within(to, paths.CHOSEN_FOLDER)
        published, kept = ([], [to]) if is_kept else ([to], [])
        rows.append([command, *map(word_lists.joined, ([path], published, kept))])
    inputs = (FileEntry(f"{{{READS}}}"),)
    outputs: tuple[FileEntry, ...] = (
        FileEntry(f"{{{PUBLISHES}}}"),
        FileEntry(f"{{{MAKES}}}", publish=False),
    )
    columns: tuple[str, ...] = ("command", READS, PUBLISHES, MAKES)
    if not any(row[-1] for row in rows):
        columns, outputs, rows = columns[:-1], outputs[:1], [row[:-1] for row in rows]
    set_rows(new, columns, rows, inputs, outputs)
    new.path_places = {each.path: each.place for each in copies}
    new.run_place, new.job_places = new.place, [each.place for each in copies]
    return new


def by_root(copies: Sequence[Copy]) -> Iterator[tuple[str, list[Copy]]]:
    """Group destinations outside the project under as few roots as can be written to."""
    folders = [each.to.rstrip("/").split("/")[:-1] for each in copies]
    common = [names[0] for names in takewhile(_are_equal, zip(*folders, strict=False))]
    root = "/".join(common) + "/"
    is_usable = len(common) >= 3 if urls.is_url(root) else len(common) > 1 and _is_writable(root)
    if is_usable or all(folder == common for folder in folders):
        yield root, [each._replace(to=each.to.removeprefix(root)) for each in copies]
        return
    parts: defaultdict[tuple[str, ...], list[Copy]] = defaultdict(list)
    for each, folder in zip(copies, folders, strict=True):
        parts[tuple(folder[: len(common) + 1])].append(each)
    for part in parts.values():
        yield from by_root(part)


def _are_equal(names: tuple[str, ...]) -> bool:
    return len(set(names)) == 1


def _is_writable(folder: str) -> bool:
    """Say whether a folder is the user's own, or can be made. Publishing keeps records there."""
    try:
        return os.stat(to_bytes(folder)).st_uid == os.getuid()
    except OSError:
        return True
