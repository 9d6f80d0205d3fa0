"""Run AWS's usual search for credentials: profiles, SSO, programs, web identity and roles.

botocore reads `os.environ` and the home directory in many places. The search therefore runs in a
process of its own, whose environment holds only the caller's variables. That is the only way to be
sure that it cannot find the credentials of the server or the node.
"""

import errno
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

_TIMEOUT_SECONDS = 60


class Keys(NamedTuple):
    """An AWS access key, with its secret."""

    key_id: str
    secret: str
    token: str | None = None
    expires_at: float | None = None


class Profile(NamedTuple):
    """What the search found."""

    keys: Keys | None = None
    method: str = ""
    """botocore's name for the source of the keys, such as `sso` or `iam-role`."""
    region: str | None = None
    endpoint: str | None = None
    ca_bundle: str | None = None
    addressing_style: str | None = None


def search(variables: Mapping[str, str]) -> Profile:
    """Search with only these variables. Raise PermissionError if a source exists and fails."""
    # An agent that was shipped to its node has Surefoot only on its own import path.
    start = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _main; _main()"
    with subprocess.Popen(
        [sys.executable, "-P", "-c", start, *filter(None, sys.path)],
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # With no terminal, a prompt for an MFA code fails at once.
    ) as process:
        try:
            found = json.loads(process.communicate(timeout=_TIMEOUT_SECONDS)[0])
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            found = {"error": f"the search did not end within {_TIMEOUT_SECONDS} seconds"}
        except ValueError:
            found = {"error": f"the search ended with exit code {process.returncode}"}
    if "error" in found:
        name = variables.get("AWS_PROFILE")
        source = f'the AWS profile "{name}"' if name else "the default AWS settings"
        raise PermissionError(
            errno.EACCES, f"cannot get credentials from {source}: {found['error']}"
        )
    return Profile(**found | {"keys": found["keys"] and Keys(*found["keys"])})


def _search_here() -> Profile:
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.session import Session

    session = Session()
    settings = session.get_scoped_config()
    keys, method = None, ""
    if credentials := session.get_credentials():
        frozen = credentials.get_frozen_credentials()
        expiry = getattr(credentials, "_expiry_time", None)  # botocore has no public name for it.
        keys = Keys(
            frozen.access_key, frozen.secret_key, frozen.token, expiry and expiry.timestamp()
        )
        method = credentials.method
    return Profile(
        keys,
        method,
        session.get_config_variable("region"),
        ConfiguredEndpointProvider(session.full_config, settings, "s3").provide(),
        session.get_config_variable("ca_bundle"),
        (session.get_config_variable("s3") or {}).get("addressing_style"),
    )


def _main() -> None:
    found: dict[str, Any]
    try:
        found = _search_here()._asdict()
    except EOFError:
        found = {"error": "it asks for an MFA code, and nobody is there to type one"}
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".")[:500] or type(error).__name__
        if type(error).__name__.startswith(("SSO", "UnauthorizedSSO", "TokenRetrieval")):
            cause += ". Next: aws sso login"
        found = {"error": cause}
    json.dump(found, sys.stdout)
