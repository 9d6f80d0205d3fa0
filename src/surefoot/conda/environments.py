"""Give jobs their environments, and build each environment once however many jobs ask for it.

    conda/envs/NAME/BUILD/     a try at building the environment: see `builds`
    conda/envs/NAME/claim-N    a link to the Nth try
    conda/packages/CHECKSUM    a downloaded archive

Only one builder can create a claim, and the others wait for that builder. Claims only prevent
wasted work: two builds of one environment never touch each other.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import NamedTuple

from surefoot.conda import activation, existing, rattler_calls
from surefoot.conda.builds import Build, is_gone, names_in
from surefoot.conda.platforms import this_platform
from surefoot.conda.requests import BadEnvironment, Install
from surefoot.spec.conda import CondaEnvironment
from surefoot.spec.text import to_bytes

_CLAIM = "claim-"
# A failure is reused for this many times as long as the build took. A slow failure is then not
# repeated by each of a thousand jobs, and a quick one, such as a refused connection, soon is.
_FAILURE_KEPT_FACTOR = 10


class User(NamedTuple):
    """The attempt or `debug` shell that needs an environment."""

    id: int
    """A time in microseconds, as an attempt's id is."""
    variables: Mapping[str, str]
    """The variables with which packages are downloaded and their scripts run."""
    batch: int = 0
    attempt_number: int = 0
    scope: str = ""
    """A build is shared only within one scope, because its scripts could have tampered with it."""
    sandbox: Callable[[list[str]], list[str]] | None = None
    """Gives bubblewrap's command line for a build that may write only to these directories."""


class _Failure(NamedTuple):
    user: User
    evidence: str
    until: float


def claims_in(folder: str) -> dict[int, Build]:
    found = {}
    for name in (name for name in names_in(folder) if name.startswith(_CLAIM)):
        with suppress(OSError, ValueError):
            number = int(name.removeprefix(_CLAIM))
            found[number] = Build(os.path.join(folder, os.readlink(f"{folder}/{name}")))
    return dict(sorted(found.items()))


def claim_path(folder: str, number: int) -> str:
    return f"{folder}/{_CLAIM}{number}"


@contextmanager
def _claimed(build: Build, claim: str) -> Iterator[None]:
    """Make a claim, or raise `FileExistsError`. The claim stays unless the block fails."""
    os.symlink(os.path.basename(build.path), claim)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            os.unlink(claim)
        raise


class Environments:
    """The environments that are built under one store. The methods block, and are thread-safe."""

    def __init__(self, store: str) -> None:
        self.envs = f"{os.path.realpath(store)}/conda/envs"
        self.archives = f"{os.path.realpath(store)}/conda/packages"
        self._turns: dict[str, threading.Lock] = {}
        self._failures: dict[str, _Failure] = {}

    def activate(self, environment: CondaEnvironment, user: User) -> dict[str, str]:
        """Like `prepare`, but return the variables that activate the environment."""
        return activation.variables_for(self.prepare(environment, user), environment.variables)

    def prepare(self, environment: CondaEnvironment, user: User) -> str:
        """Get an environment ready, and return its directory.

        The environment is kept until `release`. This may raise `BadEnvironment` or `OSError`.
        """
        if environment.prefix:
            existing.check_unchanged(environment)
            return environment.prefix
        if not environment.packages:
            raise BadEnvironment("it was not solved, because the step was omitted at submission")
        if environment.platform != this_platform():
            raise BadEnvironment(
                f"it was solved for {environment.platform}, but this machine is {this_platform()}. "
                f"Choose other nodes, or submit with CONDA_SUBDIR={this_platform()}"
            )
        folder = self._folder(environment.digest() + user.scope)
        with self._turns.setdefault(folder, threading.Lock()):
            return self._join_or_build(folder, environment, user).prefix

    def release(self, digest: str, user: int) -> None:
        for build in claims_in(self._folder(digest)).values():
            build.remove_user(user)

    def _folder(self, digest: str) -> str:
        # An environment has its own path in its files, so a store that is moved needs new builds.
        return f"{self.envs}/{sha256(to_bytes(self.envs + digest)).hexdigest()[:32]}"

    def _join_or_build(self, folder: str, environment: CondaEnvironment, user: User) -> Build:
        waited_for = None
        while True:
            claims = claims_in(folder)
            for build in claims.values():
                if build.add_user(user.id):
                    return build
            last = max(claims, default=0)
            if last and claims[last].path != waited_for:
                claims[last].wait()
                waited_for = claims[last].path
            else:
                self._raise_recent_failure(folder, user)
                self._build(folder, last + 1, environment, user)

    def _raise_recent_failure(self, folder: str, user: User) -> None:
        """Fail as the last build did, unless this is a retry or another batch."""
        if (failure := self._failures.get(folder)) and time.monotonic() < failure.until:
            first = failure.user
            if user.batch == first.batch and user.attempt_number <= first.attempt_number:
                raise BadEnvironment(failure.evidence)

    def _build(self, folder: str, number: int, environment: CondaEnvironment, user: User) -> None:
        """Build the environment, unless another builder makes this claim first."""
        build, began = Build.new_in(folder), time.monotonic()
        request = Install(environment.packages, build.prefix, self.archives, build.scratch)
        try:
            with build.in_progress(), _claimed(build, claim_path(folder, number)):
                sandbox = []
                if user.sandbox:
                    os.mkdir(build.prefix)
                    request.archives = f"{build.scratch}/archives"
                    sandbox = user.sandbox([build.scratch, build.prefix])
                (answer,) = rattler_calls.call(request, user.variables, sandbox)
                if answer.error:
                    raise BadEnvironment(answer.error)
                build.complete()
        except FileExistsError as error:
            if error.filename2 != claim_path(folder, number):
                raise
        except BadEnvironment as error:
            now = time.monotonic()
            until = now + _FAILURE_KEPT_FACTOR * (now - began)
            self._failures[folder] = _Failure(user, str(error), until)
            raise
        except OSError as error:
            # `gc` removes a folder that is empty, as it is just before the first build.
            if not is_gone(error) or os.path.exists(folder) or not os.path.isdir(self.envs):
                raise
