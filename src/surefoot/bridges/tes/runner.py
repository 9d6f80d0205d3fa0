"""The job of a TES task: stage its inputs, run its executors in order, and upload its outputs.

The job's stdout is the record of the task. Executors cannot write to it.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator

from surefoot.bridges.tes import executors, storage
from surefoot.bridges.tes import paths as tes_paths
from surefoot.bridges.tes.model import (
    SYSTEM_ERROR,
    Contents,
    Line,
    Order,
    Output,
    OutputLog,
    rfc_3339,
)
from surefoot.bridges.tes.storage import Fault, blaming
from surefoot.bridges.tes.volumes import Tree
from surefoot.node.runtimes.tes import TesTaskSpec
from surefoot.protocol import codec
from surefoot.spec import urls
from surefoot.spec.text import printable, quoted
from surefoot.spec.units import format_bytes

_TREE = "shared"


def _record(line: Line) -> None:
    sys.stdout.buffer.write(codec.encode(line) + b"\n")
    sys.stdout.buffer.flush()


def _complain(fault: Fault) -> None:
    _record(Line(said=str(fault)))
    print(f"surefoot: {fault}", file=sys.stderr, flush=True)


def _stage(order: Order, contents: Contents, tree: Tree) -> None:
    inputs = sorted(enumerate(order.task.inputs or ()), key=lambda pair: pair[1].path)
    for at, each in inputs:
        path = tes_paths.tidy(each.path)
        with blaming("fetch", path if at in contents else each.url or ""):
            if at in contents:
                with open(tree.to_write(path), "wb") as file:
                    file.write(contents[at].encode(errors="replace"))
            else:
                storage.fetch(each.url or "", path, tree, order.roots)
    _record(Line(began=rfc_3339(time.time())))
    for path in (tes_paths.tidy(each.path) for _, each in inputs):
        if os.path.isdir(tree.find(path)):
            _record(Line(directory=path))


def _files_of(output: Output, tree: Tree, may_be_missing: bool) -> Iterator[tuple[str, str, str]]:
    """Yield the container path, node path and destination URL of each file in an output."""
    top = tes_paths.tidy(output.path)
    if tes_paths.has_wildcard(top):
        paths, top = tree.matching(top), output.path_prefix or ""
    elif os.path.isfile(place := tree.find(top)) or os.path.isdir(place):
        paths = [top]
        if os.path.isdir(place):
            _record(Line(directory=top))
    elif may_be_missing:
        paths = []
        _record(Line(said=f"the output {quoted(top, 300)} was not made"))
    else:
        raise Fault(f"the output {quoted(top, 300)} was not made")
    for inside, outside in (file for path in paths for file in tree.files_in(path)):
        yield inside, outside, storage.below(output.url, inside.removeprefix(top))


def _send(order: Order, tree: Tree, may_be_missing: bool) -> bool:
    """Upload the task's outputs, and say whether all the uploads succeeded.

    One failure does not stop the other uploads, which may be the logs that explain it.
    """
    is_whole = True
    for output in order.task.outputs or ():
        try:
            with blaming("write", output.url):
                for inside, outside, url in _files_of(output, tree, may_be_missing):
                    storage.send(outside, url, order.roots)
                    size = str(os.path.getsize(outside))
                    sent = OutputLog(url=urls.shown(url), path=printable(inside), size_bytes=size)
                    _record(Line(uploaded=sent))
        except Fault as fault:
            _complain(fault)
            is_whole = False
    return is_whole


def carry_out(task_spec: TesTaskSpec) -> int:
    order, code = codec.decode(task_spec.document.public.encode(), Order), 0
    with blaming("prepare", "the task's directories"):
        tree = Tree(os.path.abspath(_TREE), order.task)
    _stage(order, codec.decode(task_spec.document.private.encode(), Contents), tree)
    try:
        for executor in order.task.executors:
            code = executors.run(
                executor, task_spec, order, tree, lambda ran: _record(Line(ran=ran))
            )
            if code == 128 + signal.SIGKILL and task_spec.memory_bytes:
                size = format_bytes(task_spec.memory_bytes)
                _complain(
                    Fault(f"an executor was killed, most likely for passing {size} of memory")
                )
            if code := 0 if executor.ignore_error else code:
                break
    except Fault as fault:
        _complain(fault)
        code = SYSTEM_ERROR
    is_whole = _send(order, tree, may_be_missing=bool(code) or order.outputs_are_optional)
    if code or not is_whole:
        return code or SYSTEM_ERROR
    # Remove the shared files, or they would be reported as undeclared outputs.
    shutil.rmtree(_TREE, ignore_errors=True)
    return 0


def _on_term(*_: object) -> None:
    raise executors.Stopped


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, _on_term)
    try:
        with open(sys.argv[1], "rb") as given:
            sys.exit(carry_out(codec.decode(given.read(), TesTaskSpec)))
    except executors.Stopped:
        sys.exit(128 + signal.SIGTERM)
    except Fault as error:
        _complain(error)
    except Exception as error:  # Python's exit code of 1 would be blamed on an executor.
        _complain(Fault(f"the task's runner failed: {error!r}"))
    sys.exit(SYSTEM_ERROR)
