"""Start a process in a cgroup and on CPUs of its own, with pipes for its output."""

import os
from typing import NamedTuple

from surefoot.node.keeper import linux
from surefoot.node.keeper.cgroups import MemoryGroup
from surefoot.node.keeper.cpus import CpuAllocator, CpuGrant
from surefoot.node.keeper.job_accounts import JobAccounts
from surefoot.node.keeper.pipes import Pipes
from surefoot.node.keeper.protocol import MARK, KeeperOrder, Sandbox
from surefoot.node.keeper.sandbox import RunningSandbox
from surefoot.node.keeper.spawn import CannotStart, Confinement, Descriptors, Spawner
from surefoot.node.keeper.worker_folder import WorkerFolder
from surefoot.storage.local.unix_accounts import BadAccount, UnixAccount


class Launched(NamedTuple):
    """A process that the keeper has started, and what was set up for it and its descendants."""

    pid: int
    mark: int
    attempt: int
    """The attempt that it was started for. A worker goes on to run others."""
    group: MemoryGroup | None
    cpu_grant: CpuGrant | None
    pipes: tuple[int, int]
    """The read ends of its stdout and stderr."""
    account: UnixAccount | None
    sandbox: RunningSandbox | None
    worker_folder: WorkerFolder | None


class Launcher:
    """Starts the first process of a job or a worker, and cleans up when all of them are gone."""

    def __init__(
        self, node: str, cgroup_parent: tuple[str, int] | None, pipes: Pipes, accounts: JobAccounts
    ) -> None:
        self.cpus = CpuAllocator(node)
        self.can_mark = linux.can_mark()
        self.newest_pid = 0
        self._node = node
        self._cgroup_parent = cgroup_parent
        self._pipes = pipes
        self._accounts = accounts
        self._last_mark = self._mark_of_no_job = linux.node_mark(node) << 32

    def launch(self, order: KeeperOrder, spawner: Spawner, more: Descriptors) -> Launched:
        try:
            account = self._accounts.find(order.unix_account)
        except BadAccount as error:
            raise CannotStart("bad_account", str(error.strerror)) from None
        self._last_mark += 1
        if self.can_mark:
            linux.set_mark(self._last_mark)
        group = None
        if order.wrapper and order.wrapper.needs_mark:
            at = next(at for at, word in enumerate(order.argv) if MARK in word)
            order.argv[at] = order.argv[at].replace(MARK, b"%d" % self._last_mark)
        has_own_group = order.wrapper and order.wrapper.limits_memory
        if order.memory_bytes and not has_own_group and (parent := self._cgroup_parent):
            group = MemoryGroup.create(parent, self._node, order.attempt, order.memory_bytes)
        grant = self.cpus.take(order.attempt, order.millicpus, bool(has_own_group))
        pipes: tuple[tuple[int, int], ...] = ()
        sandbox = folder = None
        try:
            pipes = stdout, stderr = self._pipes.take_two()
            descriptors = [(stdout[1], 1), (stderr[1], 2), *more]
            confinement = Confinement(descriptors, group, grant, order.mounts, account)
            if order.sandbox and order.sandbox.worker_folder_prefix:
                folder = WorkerFolder(order, account)
                sandbox = self._build(folder.create(order.sandbox))
                sandbox.wait_until_built()
                folder.give_to_account()
                folder.begin_call(order.sandbox)
                pid = sandbox.spawn(spawner, order, confinement)
            elif order.sandbox:
                sandbox = self._build(order.sandbox)
                pid = sandbox.spawn(spawner, order, confinement)
            else:
                pid = spawner.spawn(order, confinement)
        except BaseException:
            if sandbox:
                sandbox.close()
            if folder:
                folder.remove()
            for reader, _ in pipes:
                os.close(reader)
            self._give_back(group, grant)
            raise
        finally:
            for _, writer in pipes:
                os.close(writer)
        self.newest_pid = pid
        readers = stdout[0], stderr[0]
        return Launched(
            pid, self._last_mark, order.attempt, group, grant, readers, account, sandbox, folder
        )

    def _build(self, sandbox: Sandbox) -> RunningSandbox:
        """Build a sandbox, whose own processes are not to be measured or stopped with the job."""
        if not self.can_mark:
            return RunningSandbox(sandbox)
        linux.set_mark(self._mark_of_no_job)
        try:
            return RunningSandbox(sandbox)
        finally:
            linux.set_mark(self._last_mark)

    def clean_up(self, launched: Launched) -> None:
        self._give_back(launched.group, launched.cpu_grant)
        if launched.worker_folder:
            launched.worker_folder.remove()

    def _give_back(self, group: MemoryGroup | None, grant: CpuGrant | None) -> None:
        if group:
            group.remove()
        self.cpus.give_back(grant)
