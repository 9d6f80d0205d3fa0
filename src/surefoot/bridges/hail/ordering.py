"""Notice jobs that pass files to each other behind Hail's back, in ways that would fail here.

Hail copies a job's outputs before the next job starts, and reads an input when its job starts.
Surefoot publishes alongside the later jobs, and takes inputs as they are at submission. So a job
that reads a destination could get the file of an earlier run, and must not be submitted.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from surefoot.bridges.hail.files import local
from surefoot.bridges.hail.names import described
from surefoot.errors import BadInput
from surefoot.spec import paths, urls
from surefoot.spec.text import quoted

_PATH_IN_COMMAND = re.compile(r"""'([^'\n]*)'|"([^"\n]*)"|([^\s'"<>|;&()=`]+)""")


def waited_for(job: Any) -> set[Any]:
    """Return the jobs that a job waits for, although it reads none of their resources."""
    earlier: set[Any] = job._dependencies - {each.source() for each in job._inputs}
    return earlier


def check_order(jobs: Sequence[Any]) -> Iterator[str]:
    """Refuse a job that is seen to read a destination. Yield warnings for those that may."""
    makers = {
        _whole(path): job
        for job in jobs
        for resource in job._external_outputs
        for path in resource._output_paths
    }
    named = {job: set(_named_paths(job)) for job in jobs}
    named_by_any = set().union(*named.values())
    for job in jobs:
        inputs = {_whole(each._input_path) for each in job._inputs if each.source() is None}
        for path in inputs | named[job]:
            for maker in (makers.get(each, job) for each in (path, *paths.parents(path))):
                if maker is not job:
                    raise BadInput(
                        f"{described(job)} uses {quoted(urls.shown(path), 300)}, to which "
                        f"write_output copies a resource of {described(maker)}. The copy may not "
                        "be there yet. Use the resource itself, or call run() between the two jobs."
                    )
        earlier = [each for each in waited_for(job) if each in named]
        if any(each._external_outputs for each in earlier):
            yield (
                "a job that follows another by depends_on may start before the other's "
                "write_output has finished. If it needs those files, use the resources themselves."
            )
        if earlier and inputs & named_by_any:
            yield (
                "read_input takes a file as it is when run() is called, even if an earlier job "
                "then writes to its path. If one does, pass the file as a resource."
            )


def _whole(path: str) -> str:
    path = local(path)
    return path.rstrip("/") if urls.is_url(path) else os.path.abspath(os.path.expanduser(path))


def _named_paths(job: Any) -> Iterator[str]:
    """List the absolute paths and URLs that are written out in a job's commands or arguments."""
    words = [*job._env.values()]
    for command in vars(job).get("_command", ()):
        for quotation in map("".join, _PATH_IN_COMMAND.findall(command)):
            words += [quotation, *quotation.split()]
    for _, _, args, kwargs in vars(job).get("_function_calls", ()):
        words += [*args, *kwargs.values()]
    for word in (os.fspath(each) for each in words if isinstance(each, str | os.PathLike)):
        if isinstance(word, str) and (word.startswith(("/", "~/")) or "://" in word[:10]):
            yield _whole(word)
