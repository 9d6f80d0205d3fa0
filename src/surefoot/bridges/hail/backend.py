"""The object that a Hail script passes as `backend`."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Unpack
from weakref import WeakKeyDictionary

from hailtop.batch import LocalBackend, ServiceBackend

from surefoot.bridges.hail.runs import Run
from surefoot.bridges.hail.settings import REGION
from surefoot.bridges.hail.translation import History, Translation
from surefoot.client.batches import Batch
from surefoot.errors import BadInput
from surefoot.spec.workflow.schema import Defaults

_OWN_PLACE = re.compile(re.escape(os.path.dirname(__file__)) + r"/\w+\.py:\d+(: )?")


# Hail allows `timeout` only on a ServiceBackend, and resolves a relative destination only on a
# LocalBackend. Their constructors read cloud credentials, so neither is called.
class Backend(LocalBackend, ServiceBackend):
    """Runs the jobs of a `hailtop.batch.Batch` on Surefoot.

    `settings` are defaults for every job, such as `pool` and `retries`. Every job runs each time,
    unless `cache` is True.

    Example:
        batch = hailtop.batch.Batch(backend=surefoot.hail.Backend(pool="cluster", retries=2))
    """

    def __init__(self, *, project: str | None = None, **settings: Unpack[Defaults]) -> None:
        self.regions = [REGION]
        self._project = project
        self._settings: Defaults = {"cache": False, **settings}
        self._histories: WeakKeyDictionary[Any, History] = WeakKeyDictionary()
        with _without_own_places():
            Batch("hail").job("defaults", **self._settings)

    def default_region(self) -> str:
        return REGION

    def supported_regions(self) -> list[str]:
        return [REGION]

    async def validate_file(self, uri: str, requester_pays_config: object = None) -> None:
        """Do nothing. Hail would ask the cloud here, but Surefoot checks paths at submission."""

    def close(self) -> None:
        """Do nothing, because the backend holds no connection. Submitted jobs continue."""

    async def _async_close(self) -> None:
        pass

    @property
    def remote_tmpdir(self) -> NoReturn:
        raise BadInput(
            "Surefoot keeps the files of jobs in its store, so its backend has no remote_tmpdir. "
            "In place of Hail's BatchPoolExecutor, use surefoot.Executor."
        )

    @property
    def _fs(self) -> NoReturn:
        raise BadInput("Surefoot's backend does not offer Hail's file system. Use hailtop.fs.")

    async def _batch_client(self) -> NoReturn:
        raise BadInput(
            "Surefoot's backend has no client for Hail's service, so Batch.from_batch_id cannot "
            "be used. To follow an earlier batch, use surefoot.Handle(id)."
        )

    async def _async_run(
        self,
        batch: Any,
        dry_run: bool,
        verbose: bool,
        delete_scratch_on_exit: bool,
        wait: bool = True,
        disable_progress_bar: bool = False,
        **others: object,
    ) -> Run | None:
        _check_other_arguments(others)
        history = self._histories.setdefault(batch, History())
        with _without_own_places():
            translation = Translation(
                batch, self._settings, history, verbose, not delete_scratch_on_exit, dry_run
            )
            for warning in translation.warnings:
                warnings.warn(warning, stacklevel=1)
            if translation.is_empty:
                return None if dry_run else history.latest
            if dry_run:
                print(translation.shown())
                print(translation.batch.plan(project=self._project))
                return None
            handle = translation.batch.submit(project=self._project)
        run = translation.record(handle)
        print(f"Submitted batch {run.id}. To follow it: surefoot status {run.id}", flush=True)
        if wait:
            run.wait(disable_progress_bar=disable_progress_bar)
            run._raise_unless_succeeded()
            print("Batch completed successfully!")
        return run


def _check_other_arguments(others: dict[str, object]) -> None:
    if others.pop("open", False):
        message = "Surefoot ignores run(open=True). To see the batch, run: surefoot ui"
        warnings.warn(message, stacklevel=1)
    unused = {name for name in ("callback", "token") if others.get(name) is None}
    if refused := sorted(others.keys() - unused):
        raise BadInput(f"Surefoot's backend does not support {', '.join(refused)} in run().")


@contextmanager
def _without_own_places() -> Iterator[None]:
    """Errors name the line that made a job, but here that line is ours and not the user's."""
    try:
        yield
    except BadInput as error:
        message = _OWN_PLACE.sub(lambda found: "" if found[1] else "the Hail script", str(error))
        raise BadInput(message) from None
