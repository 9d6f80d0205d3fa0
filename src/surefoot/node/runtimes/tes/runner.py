"""The job of a TES task: stage its inputs, run its executors in order, and upload its outputs.

The job's stdout is the record of the task. Executors cannot write to it.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator

from surefoot.node.runtimes.tes import executors, transfers
from surefoot.node.runtimes.tes.runtime import TesTaskSpec
from surefoot.node.runtimes.tes.transfers import TaskFailure, as_task_failure
from surefoot.node.runtimes.tes.volumes import SharedFiles
from surefoot.protocol import codec
from surefoot.protocol.tes import (
    SYSTEM_ERROR,
    Contents,
    OutputLog,
    RunnerEvent,
    StoredTask,
    TesOutput,
    rfc_3339,
)
from surefoot.spec import tes_paths, urls
from surefoot.spec.text import printable, quoted
from surefoot.spec.units import format_bytes

_TREE = "shared"


def _record(line: RunnerEvent) -> None:
    sys.stdout.buffer.write(codec.encode(line) + b"\n")
    sys.stdout.buffer.flush()


def _report_failure(failure: TaskFailure) -> None:
    _record(RunnerEvent(said=str(failure)))
    print(f"surefoot: {failure}", file=sys.stderr, flush=True)


def _stage_inputs(stored: StoredTask, contents: Contents, shared: SharedFiles) -> None:
    inputs = sorted(enumerate(stored.task.inputs or ()), key=lambda pair: pair[1].path)
    for at, each in inputs:
        path = tes_paths.normalize(each.path)
        with as_task_failure("fetch", path if at in contents else each.url or ""):
            if at in contents:
                with open(shared.to_write(path), "wb") as file:
                    file.write(contents[at].encode(errors="replace"))
            else:
                transfers.fetch(each.url or "", path, shared, stored.roots)
    _record(RunnerEvent(began=rfc_3339(time.time())))
    for path in (tes_paths.normalize(each.path) for _, each in inputs):
        if os.path.isdir(shared.find(path)):
            _record(RunnerEvent(directory=path))


def _files_of(
    output: TesOutput, shared: SharedFiles, may_be_missing: bool
) -> Iterator[tuple[str, str, str]]:
    """Yield the container path, node path and destination URL of each file in an output."""
    top = tes_paths.normalize(output.path)
    if tes_paths.has_wildcard(top):
        paths, top = shared.matching(top), output.path_prefix or ""
    elif os.path.isfile(place := shared.find(top)) or os.path.isdir(place):
        paths = [top]
        if os.path.isdir(place):
            _record(RunnerEvent(directory=top))
    elif may_be_missing:
        paths = []
        _record(RunnerEvent(said=f"the output {quoted(top, 300)} was not created"))
    else:
        raise TaskFailure(f"the output {quoted(top, 300)} was not created")
    for inside, outside in (file for path in paths for file in shared.files_in(path)):
        yield inside, outside, transfers.below(output.url, inside.removeprefix(top))


def _upload_outputs(stored: StoredTask, shared: SharedFiles, may_be_missing: bool) -> bool:
    """Upload the task's outputs, and say whether all the uploads succeeded.

    One failure does not stop the other uploads, which may be the logs that explain it.
    """
    all_uploaded = True
    for output in stored.task.outputs or ():
        try:
            with as_task_failure("write", output.url):
                for inside, outside, url in _files_of(output, shared, may_be_missing):
                    transfers.send(outside, url, stored.roots)
                    size = str(os.path.getsize(outside))
                    sent = OutputLog(url=urls.shown(url), path=printable(inside), size_bytes=size)
                    _record(RunnerEvent(uploaded=sent))
        except TaskFailure as failure:
            _report_failure(failure)
            all_uploaded = False
    return all_uploaded


def run_task(task_spec: TesTaskSpec) -> int:
    stored, code = codec.decode(task_spec.document.public.encode(), StoredTask), 0
    with as_task_failure("prepare", "the task's directories"):
        shared = SharedFiles(os.path.abspath(_TREE), stored.task)
    _stage_inputs(stored, codec.decode(task_spec.document.private.encode(), Contents), shared)
    try:
        for executor in stored.task.executors:
            code = executors.run(
                executor, task_spec, stored, shared, lambda ran: _record(RunnerEvent(ran=ran))
            )
            if code == 128 + signal.SIGKILL and task_spec.memory_bytes:
                size = format_bytes(task_spec.memory_bytes)
                _report_failure(
                    TaskFailure(
                        "an executor was killed, probably because it exceeded the task's memory "
                        f"limit of {size}"
                    )
                )
            if code := 0 if executor.ignore_error else code:
                break
    except TaskFailure as failure:
        _report_failure(failure)
        code = SYSTEM_ERROR
    all_uploaded = _upload_outputs(
        stored, shared, may_be_missing=bool(code) or stored.outputs_are_optional
    )
    if code or not all_uploaded:
        return code or SYSTEM_ERROR
    # Remove the shared files, or they would be reported as undeclared outputs.
    shutil.rmtree(_TREE, ignore_errors=True)
    return 0


def _on_term(*_: object) -> None:
    raise executors.Stopped


def main() -> int:
    signal.signal(signal.SIGTERM, _on_term)
    try:
        with open(sys.argv[1], "rb") as given:
            return run_task(codec.decode(given.read(), TesTaskSpec))
    except executors.Stopped:
        return 128 + signal.SIGTERM
    except TaskFailure as error:
        _report_failure(error)
    except Exception as error:  # Python's exit code of 1 would be blamed on an executor.
        _report_failure(TaskFailure(f"the task's runner failed: {error!r}"))
    return SYSTEM_ERROR


if __name__ == "__main__":
    sys.exit(main())
