"""Turn the calls of a Hail PythonJob into shell commands.

Hail's results are dill pickles that scripts may read, and its images have dill but no Surefoot. So
these calls do not use Surefoot's own workers.
"""

import base64
import io
import sys
from collections.abc import Callable
from importlib.resources import files as package_files
from shlex import quote
from typing import Any

import dill
from hailtop.batch import PythonResult, Resource, ResourceGroup
from hailtop.batch.job import Job as HailJob

from surefoot.bridges.hail.files import PRIVATE, JobFiles, in_job_directory
from surefoot.client.batches import Batch
from surefoot.errors import BadInput

_LONGEST_INLINE_FUNCTION_CHARACTERS = 4096
_FUNCTION, _ARGUMENTS, _PATHS = (
    in_job_directory(f"{PRIVATE}/{name}") for name in ("function", "arguments", "paths")
)


class PythonCalls:
    """The calls of one batch. Each function is pickled once."""

    def __init__(self, hail_batch: Any, batch: Batch) -> None:
        self._definitions = hail_batch._python_function_defs
        self._batch = batch
        self._functions: dict[int, tuple[str, str]] = {}
        self._runner = package_files(__package__).joinpath("call_runner.py").read_text()
        self._runner_file: str | None = None

    def commands(self, job: Any, files: JobFiles) -> str:
        self._runner_file = self._runner_file or self._shared(self._runner)
        lines = ["python=python3"]
        if not job._image:
            lines.append(
                f"if [ -x {quote(sys.executable)} ]; then python={quote(sys.executable)}; fi"
            )
        version = "{}.{}".format(*sys.version_info)
        for result, function_id, args, kwargs in job._function_calls:
            writing, function = self._function(function_id)
            arguments, words = _arguments(job, result, args, kwargs, files)
            lines += [
                writing,
                f"printf %s {arguments} > {_ARGUMENTS}",
                f"printf '%s\\0' {' '.join(words)} > {_PATHS}",
                f'"$python" {self._runner_file} {version} {function} {_ARGUMENTS} {_PATHS}',
            ]
        return "\n".join(lines)

    def _function(self, function_id: int) -> tuple[str, str]:
        """Return a command that writes the function's pickle, and the path of that pickle."""
        if function_id not in self._functions:
            text = _pickled(self._definitions[function_id], "its function", _refuse_hidden)
            if len(text) > _LONGEST_INLINE_FUNCTION_CHARACTERS:
                self._functions[function_id] = "", self._shared(text)
            else:
                self._functions[function_id] = f"printf %s {text} > {_FUNCTION}", _FUNCTION
        return self._functions[function_id]

    def _shared(self, text: str) -> str:
        """Have one job write a file that many jobs need, so that it is submitted only once."""
        job = self._batch.job("python-code", cache=True)
        job.run(f"printf %s {quote(text)} > {job.file('code')}")
        return in_job_directory(job.file("code"))


def _arguments(
    job: Any, result: Any, args: object, kwargs: object, files: JobFiles
) -> tuple[str, list[str]]:
    """Pickle a call's arguments, in which each resource is an index into a list of paths."""
    words: list[str] = []

    def index(resource: Any) -> int:
        words.append(files.word(resource))
        return len(words) - 1

    def stand_in(resource: Any) -> object:
        if resource not in job._mentioned:
            _refuse_hidden(resource)
        if isinstance(resource, ResourceGroup):
            return "group", {name: index(each) for name, each in resource._resources.items()}
        return "result" if isinstance(resource, PythonResult) else "file", index(resource)

    wanted = {"pickle": result, "json": result._json, "str": result._str, "repr": result._repr}
    outputs = {name: index(each) for name, each in wanted.items() if each}
    return _pickled((args, kwargs, outputs), "an argument", stand_in), words


def _refuse_hidden(resource: object) -> None:
    raise BadInput(
        "a job or a resource is hidden inside a function or an object, where Hail does not see it. "
        "Pass a resource as an argument, or in a list, tuple or dict."
    )


def _pickled(value: object, subject: str, stand_in: Callable[[Any], object]) -> str:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, stand_in).dump(value)
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"{subject} cannot be pickled: {error}") from error
    return base64.b64encode(buffer.getvalue()).decode()


class _Pickler(dill.Pickler):
    def __init__(self, file: io.BytesIO, stand_in: Callable[[Any], object]) -> None:
        super().__init__(file, recurse=True)
        self._stand_in = stand_in

    def persistent_id(self, value: object) -> object:
        return self._stand_in(value) if isinstance(value, Resource | HailJob) else None
