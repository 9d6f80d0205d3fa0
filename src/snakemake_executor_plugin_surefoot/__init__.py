"""`snakemake --executor surefoot`. Snakemake imports this on every run, so it loads little."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from surefoot.errors import SurefootError


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake makes flags of these, and understands only this spelling of their types.
    project: Optional[str] = field(default=None, metadata={"help": "Whose batch it is."})  # noqa: UP045
    pool: Optional[str] = field(default=None, metadata={"help": "SnakemakeRun only in this pool."})  # noqa: UP045


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # They would be shown wherever the command is.
    auto_deploy_default_storage_provider=False,
)


class Executor(RemoteExecutor):
    def __post_init__(self) -> None:
        from surefoot.bridges.snakemake import SnakemakeRun

        settings = self.executor_settings or ExecutorSettings()
        self._run = SnakemakeRun(
            self.workflow.workdir_init, settings.project, settings.pool, self.envvars()
        )

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: list[Any]) -> None:
        for job in jobs:
            self.run_job_pre(job)
        try:
            addresses = self._run.submit([(job, self.format_job_exec(job)) for job in jobs])
        except SurefootError as error:
            self._run.cancel()  # Snakemake stops here, and would leave the others running.
            raise WorkflowError(f"surefoot: {error}") from None
        for job, address in zip(jobs, addresses, strict=True):
            self.logger.info(f"Job {job.jobid} is {address} in Surefoot.")
            self.report_job_submission(SubmittedJobInfo(job, address))

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        self.next_seconds_between_status_checks = 0.1
        if not active_jobs:
            return
        try:
            for warning in self._run.catch_up():
                self.logger.warning(warning)
        except SurefootError as error:  # The jobs go on, and so must the waiting.
            self.logger.warning(f"surefoot: {error}")
        self.next_seconds_between_status_checks = self._run.rest_seconds
        for each in active_jobs:
            if each.external_jobid not in self._run.ended:
                yield each
            elif failure := self._run.ended.pop(each.external_jobid):
                self.report_job_error(each, msg=f"{failure}\n")
            else:
                self.report_job_success(each)

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        self._run.cancel()
