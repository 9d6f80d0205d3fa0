"""Keep the credentials of the store away from jobs."""

import os

_taken: dict[str, str] = {}


def take_keys() -> dict[str, str]:
    """Remove the AWS variables from this process's environment, and return them.

    Otherwise obstore and jobs would find them there.
    """
    keys = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("AWS_")}
    _taken.update(keys)
    return keys


def operator_environment() -> dict[str, str]:
    """Return this process's environment, with the variables that `take_keys` removed.

    Engines need those variables to log in to a cloud. Never give the result to a job.
    """
    return _taken | dict(os.environ)
