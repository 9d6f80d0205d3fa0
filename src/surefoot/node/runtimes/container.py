"""Run a job's command in a container, and find out afterwards how the command ended.

The exit status of a container runtime does not distinguish a signal from an exit code, or the
runtime's own failure from the job's. podman also misreports out-of-memory kills. So the container's
first process is a small script, which records these facts in files in the attempt's control
directory.
"""

import csv
import io
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from math import ceil

from msgspec.structs import replace

from surefoot.node.keeper import protocol
from surefoot.node.runtimes.images import BadImage, Image, Images, apptainer_exec, oci_run
from surefoot.node.runtimes.interface import AttemptSetup, Runtime
from surefoot.protocol.link import Ended
from surefoot.protocol.states import Reason
from surefoot.spec.text import from_bytes, to_bytes
from surefoot.spec.units import format_bytes
from surefoot.storage.local.mounts import Mount

# The script saves its own stderr in "said". A shell writes there if a signal killed its child, and
# writes nothing after a normal exit. The script also handles leftover processes, as the keeper does
# for other jobs, because the kernel kills the whole container when the script exits. `kill -0 -1`
# tests for leftovers, but only if the container has its own pid namespace.
_FIRST_PROCESS = rb"""
notes=$1; umask "$2"; grace_tenths=$3; shift 3
: >"$notes/began"
[ -z "$SUREFOOT_PATH" ] || SUREFOOT_PATH=$PATH
command -v -- "$1" >/dev/null 2>&1 || { echo "$1" >"$notes/not_found"; exit 127; }
exec 3>&2 2>"$notes/said"
(exec "$@" 2>&3 3>&-)
status=$?
exec 2>/dev/null
await_leftovers() {
  tenths=$grace_tenths
  while [ "$tenths" -gt 0 ] && kill -0 -1; do
    if sleep 0.1; then tenths=$((tenths - 1)); else sleep 1; tenths=$((tenths - 10)); fi
  done
}
if [ $status = 0 ] && { [ $$ = 1 ] || [ "$PPID" = 1 ]; } && kill -0 -1; then
  [ -z "$grace_tenths" ] || await_leftovers
  if kill -0 -1; then
    set -- /proc/[0-9]*
    for process; do
      case $process in /proc/1 | /proc/$$) continue ;; esac
      read -r name <"$process/comm" && echo "$name"
      ls -l "$process/fd" | grep '^l.w.* -> /' >>"$notes/open"
    done >"$notes/leftovers"
    [ -z "$grace_tenths" ] || { : >"$notes/unfinished"; kill -TERM -1; await_leftovers; }
  fi
fi
for name in memory.max memory.events memory/memory.limit_in_bytes memory/memory.oom_control; do
  [ -r "/sys/fs/cgroup/$name" ] && while read -r line; do echo "$line"; done <"/sys/fs/cgroup/$name"
done >"$notes/memory"
times >"$notes/times"
echo $status >"$notes/status"
exit $status
"""
_PAGE_BYTES = 1 << 16
_NAMED = 5


class ContainerRuntime(Runtime):
    """Runs a job's command in a container, with podman, Docker or Apptainer."""

    needs_preparation = True
    uses_node_environment = True
    is_isolated = True

    def __init__(self, image_name: str) -> None:
        self._image_name = image_name
        self._image: Image | None = None
        self._directory = b""

    def prepare(self, setup: AttemptSetup, images: Images) -> None:
        os.makedirs(setup.control, exist_ok=True)
        self._image = images.ready(setup.batch, self._image_name, setup.image_digest)
        self._directory = to_bytes(setup.directory)
        if setup.scratch and not os.path.isdir(self._directory):
            os.makedirs(setup.scratch, exist_ok=True)
            self._directory = to_bytes(setup.scratch)

    def wrap(self, order: protocol.KeeperOrder, setup: AttemptSetup) -> protocol.KeeperOrder:
        assert self._image
        return _wrapped(
            order,
            self._image_name,
            self._image,
            self._directory,
            setup.control,
            setup.mounts,
            setup.umask,
        )

    def interpret_exit(
        self, ended: Ended, control: bytes, memory_bytes: int, stderr_end: bytes
    ) -> Ended:
        return _ending_from_notes(ended, control, memory_bytes, from_bytes(stderr_end))

    def clean_up(self, attempt: int, images: Images) -> None:
        images.remove_container(self._image_name, container_name(attempt))


def container_name(attempt: int) -> str:
    return f"surefoot-{attempt}"


def _wrapped(
    order: protocol.KeeperOrder,
    name: str,
    image: Image,
    directory: bytes,
    control: bytes,
    inputs: Iterable[Mount],
    umask: int,
) -> protocol.KeeperOrder:
    """Return an order that runs the same command in a container.

    Paths are the same inside the container as outside. Only the job's own variables are passed in.
    """
    argv = order.argv
    if order.is_script:
        if image.shell is None:
            raise BadImage(
                name,
                "has no shell, so the command must be a list of arguments and not a script",
            )
        strict = [b"-e", b"-o", b"pipefail"] if image.shell == "bash" else [b"-e"]
        argv = [image.shell.encode(), *strict, b"-c", b"--", *argv]
    if image.shell:
        grace = order.leftover_grace_seconds
        tenths = b"" if grace is None else b"%d" % ceil(10 * grace)
        argv = [b"sh", b"-c", _FIRST_PROCESS, b"sh", control, b"%o" % umask, tenths, *argv]
    else:
        os.close(os.open(control + b"/has_no_shell", os.O_CREAT, 0o600))
    own_directories = [(directory, directory, False), (control, control, False)]
    by_target = {mount[1]: mount for mount in (*inputs, *own_directories)}
    # Sorting mounts each directory before the paths inside it.
    mounts = [_mount(*by_target[target]) for target in sorted(by_target)]
    own = {b"SUREFOOT_ATTEMPT_ID": b"%d" % order.attempt}
    secrets = order.secrets or {}
    if image.runtime == "apptainer":
        secrets = {b"APPTAINERENV_" + variable: value for variable, value in secrets.items()}
        own |= {b"APPTAINERENV_" + variable: value for variable, value in order.variables.items()}
        flags = [
            *map(to_bytes, apptainer_exec()),
            b"--workdir",
            control,
            b"--pwd",
            directory,
            *mounts,
            *([b"--nv"] if order.gpus else []),
        ]
        argv = [*flags, to_bytes(image.handle), *argv]
        # Apptainer keeps the container's /tmp in the control directory.
        wrapper = protocol.Wrapper(
            gpu_variables=(b"APPTAINERENV_CUDA_VISIBLE_DEVICES",), directories=(control,)
        )
    else:
        variables = (b"--env=%s=%s" % pair for pair in order.variables.items())
        flags = [
            *map(to_bytes, run_flags(image.runtime, order.attempt, order.memory_bytes, order.gpus)),
            b"--workdir",
            directory,
            *mounts,
            *variables,
            # With no value given, the runtime takes the secret from its own environment.
            *(b"--env=" + variable for variable in secrets),
        ]
        argv = [*flags, b"--entrypoint", argv[0], to_bytes(image.handle), *argv[1:]]
        wrapper = protocol.Wrapper(
            limits_memory=True, hides_peak_memory=True, needs_mark=image.runtime == "docker"
        )
    return order._replace(
        argv=argv,
        is_script=False,
        variables=own,
        secrets=secrets,
        wrapper=wrapper,
        version_1_runtime=image.runtime,
    )


def run_flags(runtime: str, attempt: int, memory_bytes: int, gpus: int) -> list[str]:
    flags = [
        *oci_run(runtime),
        f"--name={container_name(attempt)}",
    ]
    # Docker's processes are not the keeper's children, so they do not inherit the mark.
    if runtime == "docker":
        flags += (
            f"--user={os.getuid()}:{os.getgid()}",
            f"--ulimit=locks={protocol.MARK.decode()}:-1",
        )
    else:
        flags += ("--user=0:0", "--security-opt=label=disable")
    if memory_bytes:
        flags += (f"--memory={memory_bytes}", f"--memory-swap={memory_bytes}")
    if gpus:
        every = "--gpus=all" if runtime == "docker" else "--device=nvidia.com/gpu=all"
        flags += (every, "--env=CUDA_VISIBLE_DEVICES")
    return flags


def mount_flag(source: str, destination: str, is_read_only: bool) -> str:
    fields = ["type=bind", f"source={source}", f"destination={destination}"]
    csv.writer(line := io.StringIO(), lineterminator="").writerow(
        fields + (["readonly"] if is_read_only else [])
    )
    return f"--mount={line.getvalue()}"


def _mount(source: bytes, target: bytes, is_read_only: bool) -> bytes:
    return to_bytes(mount_flag(from_bytes(source), from_bytes(target), is_read_only))


def _ending_from_notes(ended: Ended, control: bytes, memory_bytes: int, stderr_end: str) -> Ended:
    def note(name: bytes) -> str | None:
        with suppress(OSError):
            descriptor = os.open(control + b"/" + name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with open(descriptor, errors="replace") as file:
                return file.read(4096)
        return None

    if times := re.findall(r"(\d{1,9})m(\d{1,2}(?:\.\d+)?)s", note(b"times") or ""):
        ended = replace(ended, cpu_seconds=round(sum(60 * int(m) + float(s) for m, s in times), 6))
    if (
        ended.reason not in (Reason.SUCCEEDED, Reason.EXIT_CODE)
        or note(b"has_no_shell") is not None
    ):
        return ended
    if note(b"began") is None:
        evidence = f"the container did not start: {''.join(stderr_end.strip().splitlines()[-1:])}"
        return replace(ended, reason=Reason.START_FAILED, exit_code=None, evidence=evidence)
    if program := note(b"not_found"):
        evidence = f'"{program.strip()}" is not on the PATH inside the image'
        return replace(ended, reason=Reason.COMMAND_NOT_FOUND, exit_code=None, evidence=evidence)
    if not (status := re.fullmatch(r"(\d{1,3})\n", note(b"status") or "")):
        evidence = (
            "something outside the job stopped its container; the runtime exited with code "
            f"{ended.exit_code}"
        )
        return replace(ended, reason=Reason.SIGNAL, exit_code=None, signal=9, evidence=evidence)
    reason = Reason.EXIT_CODE if int(status[1]) else Reason.SUCCEEDED
    ended = replace(ended, reason=reason, exit_code=int(status[1]))
    if note(b"said") and 128 < (ended.exit_code or 0) < 193:
        ended = replace(
            ended, reason=Reason.SIGNAL, exit_code=None, signal=(ended.exit_code or 0) - 128
        )
    if (leftovers := note(b"leftovers")) is not None:
        ended = _with_leftovers(
            ended, leftovers, note(b"open") or "", is_failure=note(b"unfinished") is not None
        )
    # Trust the count of out-of-memory kills only if the memory limit matches the job's. That shows
    # that the script read the container's own cgroup.
    seen = re.match(r"(\d{1,20})\n(?s:.*)oom_kill ([1-9]\d*)", note(b"memory") or "")
    if seen and memory_bytes and abs(int(seen[1]) - memory_bytes) < _PAGE_BYTES:
        killed = f"{seen[2]} process{'' if seen[2] == '1' else 'es'}"
        limit = format_bytes(memory_bytes)
        evidence = f"the kernel killed {killed} because the job reached its memory limit of {limit}"
        return replace(ended, reason=Reason.OUT_OF_MEMORY, evidence=evidence)
    return ended


def _with_leftovers(ended: Ended, names: str, descriptors: str, is_failure: bool) -> Ended:
    """Record the processes that were killed with the container. `descriptors` is from `ls -l`."""
    listed = ", ".join(sorted(set(names.splitlines()))[:_NAMED])
    evidence = f"the job exited and left processes running ({listed})"
    if is_failure:
        ended = replace(ended, reason=Reason.LEFTOVER_KILLED)
        evidence += ", which had not finished after the grace period"
    paths = {line.partition(" -> ")[2] for line in descriptors.splitlines()}
    files = [p for p in paths if p and not p.startswith("/dev/") and not p.endswith("(deleted)")]
    cut_short = tuple(sorted(files)[:_NAMED])
    if cut_short:
        evidence += f"\nthose processes were still writing to: {', '.join(cut_short)}"
    return replace(ended, evidence=evidence, cut_short=cut_short)
