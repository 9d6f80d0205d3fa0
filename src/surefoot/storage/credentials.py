"""Keep the credentials of the store away from jobs."""

import os

from surefoot.spec.urls import CLOUD_PREFIXES

_taken: dict[str, str] = {}


def take_keys() -> dict[str, str]:
    """Remove the clouds' variables from this process's environment, and return them.

    Otherwise obstore and jobs would find them there.
    """
    names = [name for name in os.environ if name.startswith(CLOUD_PREFIXES)]
    keys = {name: os.environ.pop(name) for name in names}
    _taken.update(keys)
    return keys


def operator_environment() -> dict[str, str]:
    """Return this process's environment, with the variables that `take_keys` removed.

    Engines need those variables to log in to a cloud. Never give the result to a job.
    """
    return _taken | dict(os.environ)
