"""Choose the variables with which a node opens a user's URL.

A back end reads credentials from files, such as `~/.aws/config`, only if its variables have HOME.
HOME is therefore passed on only where those files are the submitter's, and never a node's own.
"""

from collections.abc import Iterable, Mapping

from surefoot.spec.modes import SubmitterMode
from surefoot.spec.paths import is_within
from surefoot.spec.urls import CLOUD_PREFIXES

_PREFIXES = (*CLOUD_PREFIXES, "SSL_CERT_", "IPFS_", "STORAGE_")
# A profile's `credential_process` needs these to find its program and the user's keyring.
_ACCOUNT_VARIABLES = (
    *("HOME", "USER", "LOGNAME", "PATH", "LD_LIBRARY_PATH"),
    *("XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)
_NAME_FILES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "AWS_CA_BUNDLE", "IPFS_PATH")
"""The variables that make a back end read a file even without HOME."""
_RIVALS = (
    {"AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_TOKEN"},
    {
        *("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_KEY"),
        *("AZURE_STORAGE_SAS_KEY", "AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_TOKEN"),
        *("AZURE_STORAGE_CLIENT_SECRET", "AZURE_CLIENT_SECRET", "AZURE_FEDERATED_TOKEN_FILE"),
        "AZURE_STORAGE_CONNECTION_STRING",
    },
    {
        *("GOOGLE_BEARER_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN", "GOOGLE_SERVICE_ACCOUNT_KEY"),
        *("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_SERVICE_ACCOUNT_PATH"),
        "GOOGLE_APPLICATION_CREDENTIALS",
    },
)
"""For each cloud, the variables that carry a credential. They must all come from one place."""


def names_among(names: Iterable[str]) -> list[str]:
    """Select the names of the variables that are needed to fetch or publish URLs."""
    return [name for name in names if name.startswith(_PREFIXES)]


def select(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: variables[name] for name in names_among(variables)}


def overlay(inherited: Mapping[str, str], stated: Mapping[str, str]) -> dict[str, str]:
    """Lay variables over others, without an inherited credential that would spoil a stated one."""
    replaced = {name for rivals in _RIVALS if not rivals.isdisjoint(stated) for name in rivals}
    return {name: value for name, value in inherited.items() if name not in replaced} | {**stated}


def of_submitter(environment: Mapping[str, str], submitter: SubmitterMode) -> dict[str, str]:
    """Select from the environment that came with a submission."""
    names = _ACCOUNT_VARIABLES if submitter is SubmitterMode.LOCAL else ()
    return select(environment) | {name: environment[name] for name in names if name in environment}


def of_job(
    environment: Mapping[str, str], submitter: SubmitterMode, step_variables: Mapping[str, str]
) -> dict[str, str]:
    return overlay(of_submitter(environment, submitter), select(step_variables))


def on_node(
    variables: Mapping[str, str],
    is_remote: bool,
    node_environment: Mapping[str, str],
    shared: Iterable[str],
    is_servers_node: bool,
    *,
    runs_as_submitter: bool,
    is_sandboxed: bool,
) -> dict[str, str]:
    """Adapt a job's variables to the node that opens its URL.

    A job that was submitted over the network starts from the node's environment, so its URLs do.
    """
    if is_remote:
        variables = overlay(select(node_environment), select(variables))
    # The server's owner is an admin, so a sandbox need not keep the owner from using a profile.
    if runs_as_submitter or (is_sandboxed and is_remote):
        return without_users_files(variables, node_environment)
    if is_remote:
        return dict(variables)
    home = variables.get("HOME", "")
    if is_servers_node or any(is_within(home, directory) for directory in shared):
        return dict(variables)
    return select(variables)


def without_users_files(
    variables: Mapping[str, str], node_environment: Mapping[str, str]
) -> dict[str, str]:
    """Keep a back end from reading any file, or running any program, that a user has named.

    A back end runs in the agent, as root or outside the job's sandbox. Its libraries have threads
    of their own, which cannot be given the user's rights.
    """
    kept = {name: value for name, value in select(variables).items() if name not in _NAME_FILES}
    return kept | {name: node_environment[name] for name in _NAME_FILES if name in node_environment}
