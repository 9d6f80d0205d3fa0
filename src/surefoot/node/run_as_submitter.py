"""Prepare an agent that is root to run jobs under their submitters' Unix accounts."""

import os
import re
import stat
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from surefoot.errors import BadInput
from surefoot.node.config import AgentConfig
from surefoot.node.container_programs import is_apptainer
from surefoot.spec import allocations
from surefoot.spec.text import from_bytes, quoted
from surefoot.storage.local.hidden_proc import without_proc

_FOR_JOBS = re.compile(r"PATH|LANG|LANGUAGE|LC_\w+|TZ|CUDA_DEVICE_ORDER")
_WAY_OUT = "Choose another directory, such as /var/lib/surefoot-agent."
_PASSABLE = 0o711
"""The mode of a directory that other accounts can pass through, but cannot list."""
_SYSTEM_FILE = Path("/etc/environment")
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export )?(?P<name>[A-Za-z_]\w*)=(["']?)(?P<value>[^\0\n]*)\2[ \t]*$""",
    re.ASCII | re.MULTILINE,
)


def check_is_root(setting: str) -> None:
    if os.getuid() != 0 or os.geteuid() != 0:
        raise BadInput(
            f"{setting} needs an agent that is started as root, because only root can start jobs "
            f"under other accounts. This agent has the user id {os.geteuid()}."
        )


def make_public_directory(directory: str) -> None:
    """Create a directory and its missing parents so that accounts can pass, whatever the umask."""
    for each in (*reversed(Path(directory).parents), Path(directory)):
        if not each.exists():
            each.mkdir(exist_ok=True)
            each.chmod(0o755)


def as_submitter(config: AgentConfig) -> AgentConfig:
    """Arrange the agent's directory for accounts, and return the settings for this mode."""
    _check_can_hide_proc()
    _arrange(Path(config.directory))
    return replace(
        config,
        runs_as_submitter=True,
        environment=_for_jobs(config.environment),
        container_runtimes=tuple(filter(is_apptainer, config.container_runtimes)),
    )


def _check_can_hide_proc() -> None:
    try:
        with without_proc():
            pass
    except OSError as error:
        raise BadInput(
            f"jobs cannot run under their submitters' accounts here, because {error.strerror}. "
            "In a container, give the agent the capability SYS_ADMIN and allow it to mount."
        ) from None


def _for_jobs(environment: Mapping[str, str]) -> dict[str, str]:
    """Choose the variables that jobs start with. Any other of root's may be a credential."""
    harmless = {name: value for name, value in environment.items() if _FOR_JOBS.fullmatch(name)}
    return _system_variables() | allocations.of_allocation(environment) | harmless


def _system_variables() -> dict[str, str]:
    """Read the variables that every login on this machine gets, such as a licence server's."""
    try:
        if not _SYSTEM_FILE.stat().st_mode & stat.S_IROTH:
            return {}
        text = from_bytes(_SYSTEM_FILE.read_bytes())
    except OSError:
        return {}
    return {match["name"]: match["value"] for match in _ASSIGNMENT.finditer(text)}


def _arrange(directory: Path) -> None:
    """Let accounts pass through the directory to their own directories in `work`, and no more."""
    _check_only_root_controls(directory)
    _check_nobody_else_uses(directory)
    (work := directory / "work").mkdir(0o700, exist_ok=True)
    _check_only_root_controls(work.resolve())
    for parent in (*directory.parents, *work.resolve().parents):
        if parent != directory and not parent.stat().st_mode & stat.S_IXOTH:
            raise BadInput(
                f"jobs could not reach their directories in {work}, because other accounts may "
                f"not enter {parent}. {_WAY_OUT}"
            )
    for entry in directory.iterdir():
        if entry != work and not entry.is_symlink():
            entry.chmod(stat.S_IMODE(entry.stat().st_mode) & 0o700)
    work.chmod(_PASSABLE)
    directory.chmod(_PASSABLE)


def _check_nobody_else_uses(directory: Path) -> None:
    """Refuse a directory such as /scratch, in which `_arrange` would close other people's files."""
    modes = {each.name: stat.S_IMODE(each.lstat().st_mode) for each in directory.iterdir()}
    own_mode, work = stat.S_IMODE(directory.stat().st_mode), directory / "work"
    is_arranged = work.is_dir() and own_mode == stat.S_IMODE(work.stat().st_mode) == _PASSABLE
    if is_arranged or not own_mode & 0o011:
        return
    if open_names := sorted(name for name, mode in modes.items() if mode & 0o077):
        raise BadInput(
            f"the agent would close everything in {directory} to other accounts, including "
            f"{quoted(open_names[0])}. {_WAY_OUT} If only the agent uses {directory}, run "
            "chmod 700 on that directory."
        )


def _check_only_root_controls(directory: Path) -> None:
    """Refuse a directory whose contents another account could replace, and so become root."""
    for each in (directory, *directory.parents):
        status = each.stat()
        is_guarded = each != directory and status.st_mode & stat.S_ISVTX  # As /tmp is.
        if status.st_uid != 0 or (status.st_mode & 0o022 and not is_guarded):
            raise BadInput(
                f"an agent that is root cannot keep its files in {directory}, because other "
                f"accounts than root can change {each}. {_WAY_OUT}"
            )
