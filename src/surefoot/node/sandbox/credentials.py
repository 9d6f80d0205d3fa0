"""Find the credentials of the account that runs a node, which a sandbox keeps from its jobs."""

import os
import pwd
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress

from surefoot.spec.urls import CLOUD_PREFIXES

_IN_A_HOME = (
    *(".aws", ".azure", ".boto", ".config/gcloud", ".kube", ".s3cfg"),
    *(".docker", ".config/containers", ".apptainer", ".singularity", ".rattler"),
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".vault-token"),
    *(".pgpass", ".pg_service.conf", ".postgresql"),
    *(".config/surefoot", ".local/state/surefoot"),
)
# Root needs no capability to read what other processes are doing from these.
_KERNEL_INTERNALS = ("/sys/kernel/debug", "/sys/kernel/tracing", "/sys/fs/bpf", "/sys/fs/pstore")
_PREFIXES = (*CLOUD_PREFIXES, "CLOUDSDK_", "KUBE", "DOCKER_", "CONTAINER_", "SSH_", "KRB5CC", "PG")
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|KEYS?|AUTH|JWT)(_|$)")
_AUTHORITIES = re.compile(r"_CA_(BUNDLE|CERTS)|ROOTCERT")
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]+@")
_OF_THE_SESSION = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "XAUTHORITY", "TMUX")
_NAMING_A_DIRECTORY = (
    "AZURE_CONFIG_DIR",
    "CLOUDSDK_CONFIG",
    "CREDENTIALS_DIRECTORY",
    "DOCKER_CONFIG",
)


def _is_credential(name: str, value: str) -> bool:
    if name.lower().endswith("_proxy") or _AUTHORITIES.search(name):
        return False  # A job could not use the network without these.
    is_named = name.startswith(_PREFIXES) or name in _OF_THE_SESSION
    return bool(is_named or _SECRET_NAME.search(name.upper()) or _URL_WITH_PASSWORD.search(value))


def without_credentials(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _is_credential(name, value)}


def account_homes(environment: Mapping[str, str]) -> list[str]:
    homes = [environment.get("HOME", "")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.geteuid()).pw_dir)
    return sorted({os.path.realpath(home) for home in homes if os.path.isabs(home)} - {"/", "/tmp"})


def credential_paths(environment: Mapping[str, str]) -> Iterator[str]:
    """List the usual places of credentials, and the files that credential variables name."""
    for home in account_homes(environment):
        yield from (f"{home}/{name}" for name in _IN_A_HOME)
    if not os.path.islink(terminals := f"/tmp/tmux-{os.geteuid()}"):  # A job could plant a link.
        yield terminals
    for name, value in environment.items():
        if _is_credential(name, value):
            paths = filter(os.path.isabs, value.replace("unix://", "").split(":"))
            yield from (p for p in paths if name in _NAMING_A_DIRECTORY or _is_file_or_socket(p))
    yield from _closed_to_others("/etc")
    if os.geteuid() == 0:
        yield from filter(os.path.ismount, _KERNEL_INTERNALS)


def _is_file_or_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFSOCK)
    return False


def _closed_to_others(top: str) -> Iterator[str]:
    """List what this account may read under `top` and others may not, such as /etc/shadow."""
    folders = [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as listing:
            for entry in listing:
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    is_folder = stat.S_ISDIR(status.st_mode)
                    if status.st_mode & stat.S_IROTH:
                        if is_folder:
                            folders.append(entry.path)
                    elif (is_folder or status.st_size) and os.access(entry.path, os.R_OK):
                        yield entry.path
