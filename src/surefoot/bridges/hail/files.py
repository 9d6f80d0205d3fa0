"""Say where a job finds each of Hail's resources, and which of its own files are kept.

A job writes in a folder of its own, as it does under Hail. Hail lets a resource be a file or a
directory, so one that other jobs read is then moved into a directory, which is the real output.
No path here contains one of Hail's random tokens, which would change the cache key in each run.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from shlex import quote
from typing import Any, NamedTuple

from hailtop.batch import ResourceFile, ResourceGroup

from surefoot.client.batches import Batch
from surefoot.client.objects.files import File
from surefoot.client.objects.inputs import normal_path
from surefoot.client.objects.jobs import Job
from surefoot.client.objects.names import PLAIN_PATH, plain_name, short_hash
from surefoot.errors import BadInput
from surefoot.spec import urls
from surefoot.spec.located_tree import Place
from surefoot.spec.text import quoted

JOB_DIRECTORY = "HAIL_JOB_DIR"
"""The variable with the absolute path of the job's directory. Commands may change directory."""
PRIVATE = ".surefoot-hail"
OWN = f"{PRIVATE}/own"
_HAILS_ROOT = "${BATCH_TMPDIR}"


class Transfer(NamedTuple):
    """One of a job's files, and the output that it becomes when the commands have succeeded."""

    name: str
    output: File
    kind: str
    """With "inside", the file goes into the output. Otherwise it is the "file" or "directory"."""


def local(path: str) -> str:
    return path.removeprefix("file://")


def in_job_directory(word: str) -> str:
    return f"${{{JOB_DIRECTORY}}}/{word}"


def _group_of(resource: Any) -> Any:
    return resource._resource_group if isinstance(resource, ResourceFile) else None


def _name_of(resource: Any) -> str:
    name: str = resource._root if isinstance(resource, ResourceGroup) else resource._value
    if ".." in name.split("/"):
        raise BadInput(f"the resource {quoted(name)} would be outside its job's directory.")
    return name


def _holder(maker: Job, resource: Any) -> File:
    """Return the directory that carries a resource. Files such as x.bam and x.bam.bai share one."""
    stem = re.split("[./]", _name_of(_group_of(resource) or resource))[0]
    return maker.directory(f"for-jobs.{stem}")


def _as_hail_writes(path: str) -> str:
    return _HAILS_ROOT + quote(path)


class JobFiles:
    """The files of one job. `jobs` has the Surefoot job of each Hail job so far."""

    def __init__(self, hail_job: Any, batch: Batch, jobs: Mapping[Any, Job]) -> None:
        self._hail_job = hail_job
        self._batch = batch
        self._jobs = jobs
        self.links: dict[str, str] = {}
        """The symlinks that the job needs, each with the shell word of its target."""

    def word(self, resource: Any) -> str:
        """Return a resource's absolute path, as a word for the shell."""
        maker = resource.source()
        if maker is None:
            return self._input(resource)
        name = quote(_name_of(resource))
        if maker is self._hail_job:
            return in_job_directory(f"{OWN}/{name}")
        if maker not in self._jobs:
            raise BadInput(
                f"it reads {quoted(_name_of(resource))} from a job of an earlier run(). As in "
                "Hail, pass such a file with write_output and read_input."
            )
        return in_job_directory(f"{_holder(self._jobs[maker], resource)}/{name}")

    def _input(self, resource: Any) -> str:
        is_group = isinstance(resource, ResourceGroup)
        group = resource if is_group else _group_of(resource)
        members = group._resources if group else {"": resource}
        if not group and plain_name(name := posixpath.basename(resource._value)) == name:
            return self._staged(resource)
        # Tools expect the members side by side, under their own names and under the group's.
        paths = {key: urls.identity(each._input_path) for key, each in members.items()}
        root = f"{PRIVATE}/inputs/{short_hash(repr(paths))}"
        for key, each in members.items():
            target = self._staged(each)
            self.links.setdefault(f"{root}/{posixpath.basename(each._value)}", target)
            if group:
                self.links[f"{root}.{key}"] = target
        if is_group:
            return in_job_directory(root)
        link = f"{root}/{posixpath.basename(resource._value)}"
        is_hidden_by_namesake = self.links[link] != (target := self._staged(resource))
        return target if is_hidden_by_namesake else in_job_directory(quote(link))

    def _staged(self, resource: Any) -> str:
        file = self._batch.input(path := local(resource._input_path))
        normal = normal_path(path, self._batch._root, Place())
        is_absolute = normal.startswith("/") and PLAIN_PATH.fullmatch(normal)
        return file if is_absolute else in_job_directory(file)

    def with_our_paths(self, text: str) -> str:
        """Replace the paths that Hail has written into a command."""
        words: dict[str, str] = {}
        for resource in self._hail_job._mentioned:
            word = self.word(resource)
            if words.setdefault(_as_hail_writes(resource._get_path("")), word) != word:
                raise BadInput(
                    f"Hail gave two of its files the one path {quoted(resource._get_path(''))}. "
                    "Give those files, or the jobs that make them, different names."
                )
        for resource in self._hail_job._mentioned:
            # A command may have been written before `add_extension` changed the name.
            if (maker := resource.source()) and (name := maker._resources_inverse.get(resource)):
                words.setdefault(_as_hail_writes(f"/{maker._dirname}/{name}"), self.word(resource))
        lengths = sorted({len(each) for each in words}, reverse=True)
        pieces = text.split(_HAILS_ROOT)
        for at in range(1, len(pieces)):
            piece = _HAILS_ROOT + pieces[at]
            length = next((each for each in lengths if piece[:each] in words), 0)
            pieces[at] = words[piece[:length]] + piece[length:] if length else piece
        return "".join(pieces)

    def transfers(self) -> Iterator[Transfer]:
        """Declare the job's outputs, and publish those that the script has asked for."""
        job = self._jobs[self._hail_job]
        for resource in sorted(self._hail_job._internal_outputs, key=_name_of):
            yield Transfer(_name_of(resource), _holder(job, resource), "inside")
        for resource in sorted(self._hail_job._external_outputs, key=_name_of):
            name, is_directory = _name_of(resource), self._seems_a_directory(resource)
            output = job.directory(f"out.{name}") if is_directory else job.file(f"out.{name}")
            for destination in sorted(resource._output_paths):
                self._batch.publish(output, local(destination))
            yield Transfer(name, output, "directory" if is_directory else "file")

    def _seems_a_directory(self, resource: Any) -> bool:
        """Guess what Surefoot must know in advance. A wrong guess makes the job fail."""
        if any(each.endswith("/") or os.path.isdir(local(each)) for each in resource._output_paths):
            return True
        path = _as_hail_writes(resource._get_path(""))
        for command in vars(self._hail_job).get("_command", ()):
            pieces = command.split(path)
            for before, after in pairwise(pieces):
                is_whole_word = not re.match(r"[\w.+-]", after)
                is_made = is_whole_word and re.search(r"\bmkdir\s[^;&|<>()\n]*\Z", before)
                if is_made or re.match('"?/', after):
                    return True
        return False
