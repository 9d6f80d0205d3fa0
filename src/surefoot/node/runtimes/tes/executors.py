"""Run one executor (one command of a TES task) in its container."""

import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO

from surefoot.node.container_programs import is_apptainer
from surefoot.node.gpus.variables import check_stated
from surefoot.node.keeper import linux, protocol
from surefoot.node.keeper.gpus import gpus_as_flags
from surefoot.node.runtimes import flags
from surefoot.node.runtimes.images import Image
from surefoot.node.runtimes.tes.runtime import TesTaskSpec
from surefoot.node.runtimes.tes.transfers import as_task_failure
from surefoot.node.runtimes.tes.volumes import SharedFiles
from surefoot.protocol.tes import ExecutorLog, StoredTask, TesExecutor, rfc_3339
from surefoot.spec.threads import variables_to_set

_KEPT_BYTES = 8192
_BLOCK_BYTES = 1 << 16
# podman refuses to start in a directory that the image lacks, so a shell creates it first.
_IN_WORKDIR = 'mkdir -p -- "$1" 2>/dev/null; cd -- "$1" && shift && exec "$@"'


class Stopped(BaseException):
    """Raised when the runner receives SIGTERM, so that it can stop the running container."""


def _command(
    executor: TesExecutor,
    image: Image,
    task_spec: TesTaskSpec,
    stored: StoredTask,
    shared: SharedFiles,
) -> tuple[list[str], dict[str, str]]:
    argv, workdir, own = executor.command, executor.workdir, executor.env or {}
    if workdir and image.shell:
        argv, workdir = ["sh", "-c", _IN_WORKDIR, "sh", workdir, *argv], None
    threads, gpus = task_spec.thread_variables, task_spec.node_gpus
    check_stated(own, task_spec.gpus, gpus)
    own = {name: threads[name] for name in variables_to_set(own, {}) if name in threads} | own
    chosen_gpus = os.environ.get(gpus.variable, "")
    mounts = [flags.mount_flag(*mount) for mount in shared.mounts()]
    if is_apptainer(image.runtime):
        own = {**{name: os.environ[name] for name in stored.secrets}, **own}
        if task_spec.gpus:
            own[gpus.variable] = chosen_gpus
        words = [
            *flags.apptainer_exec(image.runtime),
            *("--workdir", os.getcwd(), "--pwd", workdir or "/"),
            *flags.apptainer_gpu_flags(gpus, task_spec.gpus),
        ]
        prefix = flags.apptainer_prefix(image.runtime)
        variables = {prefix + name: value for name, value in own.items()}
        return [*words, *mounts, image.handle, *argv], variables
    mark = str(linux.mark_of(os.getpid()))
    run = flags.run_flags(image.runtime, image.features, task_spec.attempt, task_spec.memory_bytes)
    gpu_flags, for_chosen = flags.oci_gpu_flags(image.runtime, gpus, task_spec.gpus)
    if for_chosen:
        gpu_flags += map(os.fsdecode, gpus_as_flags(for_chosen, chosen_gpus.encode().split(b",")))
    words = [
        *(each.replace(protocol.MARK.decode(), mark) for each in run),
        *gpu_flags,
        *(f"--env={name}" for name in stored.secrets),
        *(f"--env={name}={value}" for name, value in own.items()),
        *([f"--workdir={workdir}"] if workdir else []),
        *(["--interactive"] if executor.stdin else []),
    ]
    return [*words, *mounts, "--entrypoint", argv[0], image.handle, *argv[1:]], {}


def _relay(pipes: list[IO[bytes]], files: list[IO[bytes] | None], ends: list[bytes]) -> None:
    """Copy each pipe to its file, or else to the job's stderr, and keep its tail in `ends`."""
    selector = selectors.DefaultSelector()
    for at, pipe in enumerate(pipes):
        selector.register(pipe, selectors.EVENT_READ, at)
    while selector.get_map():
        for key, _ in selector.select():
            if not (block := os.read(key.fd, _BLOCK_BYTES)):
                selector.unregister(key.fd)
                continue
            ends[key.data] = (ends[key.data] + block)[-_KEPT_BYTES:]
            (to := files[key.data] or sys.stderr.buffer).write(block)
            to.flush()


def _opened(shared: SharedFiles, path: str | None, mode: str, files: ExitStack) -> IO[bytes] | None:
    if not path:
        return None
    with as_task_failure("open", path):
        place = shared.find(path) if mode == "rb" else shared.to_write(path)
        if os.path.exists(place) and not os.path.isfile(place):
            raise ValueError("it is not a regular file")
        return files.enter_context(open(place, mode))


def _stop(image: Image, task_spec: TesTaskSpec) -> None:
    """Stop and remove the task's container.

    The keeper has already sent SIGTERM to the container, but the runtime must be told to remove it.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    name = flags.container_name(task_spec.attempt)
    if not is_apptainer(image.runtime):
        for words in (["stop", "-t", "2"], ["rm", "--force"]):
            with suppress(OSError):
                subprocess.run([image.runtime, *words, name], capture_output=True)


def run(
    executor: TesExecutor,
    task_spec: TesTaskSpec,
    stored: StoredTask,
    shared: SharedFiles,
    record: Callable[[ExecutorLog], None],
) -> int:
    image, began = task_spec.images[executor.image], time.time()
    ends = [b"", b""]

    def log(code: int) -> ExecutorLog:
        out, err = (end.decode(errors="replace") or None for end in ends)
        times = {"start_time": rfc_3339(began), "end_time": rfc_3339(time.time())}
        return ExecutorLog(
            **times, stdout=out, stderr=err, exit_code=code if code >= 0 else 128 - code
        )

    with ExitStack() as files, as_task_failure("run", executor.image):
        argv, variables = _command(executor, image, task_spec, stored, shared)
        stdin = _opened(shared, executor.stdin, "rb", files) or subprocess.DEVNULL
        stdout = _opened(shared, executor.stdout, "wb", files)
        is_one = executor.stderr == executor.stdout
        stderr = stdout if is_one else _opened(shared, executor.stderr, "wb", files)
        try:
            pipe, environment = subprocess.PIPE, os.environ | variables
            process = subprocess.Popen(argv, stdin=stdin, stdout=pipe, stderr=pipe, env=environment)
            assert process.stdout and process.stderr
            _relay([process.stdout, process.stderr], [stdout, stderr], ends)
            record(ran := log(process.wait()))
        except (Stopped, OSError) as error:
            if isinstance(error, Stopped):
                record(log(-signal.SIGTERM))  # Record this first, because SIGKILL may follow soon.
            _stop(image, task_spec)
            raise
    # Copy the error to the job's stderr, so that `why` can show the cause.
    if ran.exit_code and stderr and ran.stderr:
        print(ran.stderr, end="", file=sys.stderr, flush=True)
    return ran.exit_code
