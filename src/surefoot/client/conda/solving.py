"""Give each step of a submission its exact packages, from a lock file or else from the solver."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from surefoot.client.conda import lock_file
from surefoot.client.conda.environment_file import wanted_by
from surefoot.client.planning.steps import PlannedStep
from surefoot.conda import existing, rattler_calls
from surefoot.conda.requests import Answer, BadEnvironment, Solve, Wanted
from surefoot.errors import BadInput
from surefoot.home import Home
from surefoot.spec.conda import CondaEnvironment
from surefoot.spec.located_tree import Place, Problems
from surefoot.spec.text import counted, printable, to_bytes
from surefoot.spec.workflow.model import Workflow


class CondaSolver:
    """Finds the packages for one workflow. No file is written before `save`."""

    def __init__(self, workflow: Workflow, home: Home, solve_again: bool) -> None:
        self.solved: lock_file.Solutions = {}
        """The solutions that are not from a lock file."""
        self._workflow = workflow
        self._solve_again = solve_again
        self._read = cache(lock_file.read)
        self._uses_home = workflow.is_command or not os.access(workflow.root, os.W_OK)
        self.lock_path = (
            os.path.join(home.conda_locks, sha256(to_bytes(workflow.root)).hexdigest()[:32])
            if self._uses_home
            else os.path.join(workflow.root, lock_file.NAME)
        )
        self._home = home

    def fill_in(
        self, steps: Sequence[PlannedStep], problems: Problems, note: Callable[[str], None]
    ) -> None:
        """Put the packages in the steps' specs, or raise `BadInput` with every problem."""
        unsolved: dict[Wanted, list[PlannedStep]] = {}
        for planned in steps:
            if (asked := planned.spec.conda) and not getattr(planned.spec, "omitted", None):
                with problems.at(_place_of(planned), planned.subject):
                    environment, wanted = self._look_up(asked)
                    planned.spec = replace(planned.spec, conda=environment)
                    if wanted:
                        unsolved.setdefault(wanted, []).append(planned)
        problems.raise_any()
        if not unsolved:
            return
        note(f"solving {counted(len(unsolved), 'conda environment')}.")
        for (wanted, users), answer in zip(unsolved.items(), _solve(list(unsolved)), strict=True):
            for planned in users:
                assert planned.spec.conda
                with problems.at(_place_of(planned), planned.subject):
                    if answer.error:
                        raise BadInput(_unsolvable(planned.spec.conda, wanted, answer.error))
                    self.solved[wanted] = answer.packages
                    environment = replace(planned.spec.conda, packages=answer.packages)
                    planned.spec = replace(planned.spec, conda=environment)
        problems.raise_any()

    def _look_up(self, environment: CondaEnvironment) -> tuple[CondaEnvironment, Wanted | None]:
        """Fill in what is known without solving. Also return what is left to solve, if anything."""
        if environment.prefix:
            try:
                return replace(environment, packages=existing.packages_in(environment.prefix)), None
            except BadEnvironment as error:
                raise BadInput(f"{error}.") from None
        wanted, variables = wanted_by(environment)
        environment = replace(environment, platform=wanted.platform, variables=variables)
        for path in self._locks_for(environment):
            if packages := self._read(path).get(wanted):
                return replace(environment, packages=packages), None
        return environment, wanted

    def _locks_for(self, environment: CondaEnvironment) -> list[str]:
        """List the lock files to look in. The one that `save` writes is first, so that it wins."""
        if self._solve_again:
            return []
        folders = [self._workflow.root]
        if os.path.isfile(file := self._workflow.place.file):
            folders.append(os.path.dirname(os.path.realpath(file)))
        shipped = [os.path.join(each, lock_file.NAME) for each in (*folders, environment.directory)]
        return [self.lock_path, *shipped]

    def save(self) -> None:
        if not self.solved:
            return
        try:
            if self._uses_home:
                self._home.create()
                os.makedirs(self._home.conda_locks, exist_ok=True)
            lock_file.add(self.lock_path, self.solved)
        except OSError as error:
            raise BadInput(
                f"cannot write the lock file {self.lock_path}: {error.strerror}."
            ) from None


def _place_of(planned: PlannedStep) -> Place:
    return planned.step.conda_place or planned.step.place


def _solve(wanted: list[Wanted]) -> list[Answer]:
    try:
        # Indexes are not kept, because a solve is rare and is meant to see the newest packages.
        with TemporaryDirectory(prefix="surefoot-conda-") as scratch:
            return rattler_calls.call(Solve(wanted, scratch), os.environ)
    except (BadEnvironment, OSError) as error:
        return [Answer(error=str(error))] * len(wanted)


def _unsolvable(environment: CondaEnvironment, wanted: Wanted, error: str) -> str:
    lines = "".join(f"\n  {printable(line)}" for line in error.splitlines()[:40])
    return (
        f"the conda environment {printable(environment.in_words())} cannot be solved for "
        f"{wanted.platform} from {printable(', '.join(wanted.channels))}:{lines}"
    )
