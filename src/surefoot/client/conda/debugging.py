"""Give a `debug` shell the conda environment of its job, on the machine where the user is."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from surefoot.conda.environments import Environments, User
from surefoot.conda.requests import BadEnvironment
from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.spec.conda import CondaEnvironment, without_active_environment


@contextmanager
def activated(
    home: Home, environment: CondaEnvironment, variables: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Build the environment if need be, and keep it from `gc`. Yield the shell's variables."""
    environments = Environments(home.store)
    user = User(time.time_ns() // 1000, without_active_environment(variables))
    try:
        own = environments.activate(environment, user)
    except (BadEnvironment, OSError) as error:
        raise BadInput(f"the job's conda environment cannot be used here: {error}") from None
    try:
        yield own | dict(user.variables)
    finally:
        environments.release(environment.digest(), user.id)
