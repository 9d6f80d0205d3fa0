"""The keeper's main loop, which waits for exits, output, commands and deadlines."""

import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from math import inf

from surefoot.node.keeper import linux, protocol, protocol_v1
from surefoot.node.keeper.job_accounts import JobAccounts
from surefoot.node.keeper.jobs import JobRunner
from surefoot.node.keeper.own_folder import CHECK_SECONDS, OwnFolder
from surefoot.node.keeper.protocol import (
    CpuPolicy,
    KeeperOrder,
    KeeperPlan,
    Message,
    Sandbox,
    Wrapper,
)
from surefoot.node.keeper.spawn import Spawner
from surefoot.node.keeper.spool import SpoolWriter

# While jobs are queued, reports may be delayed this long so that they share a server commit.
_REPORT_DELAY_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_STALL_SECONDS = 2.0
_ABANDONED_SECONDS = 5.0
_UNWATCHED_SECONDS = 30.0
"""How long a workstation's jobs may run with no word from the agent that watches for its user."""
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, protocol.STOP_SIGNAL)


class Keeper:
    """The keeper's event loop, which takes commands from the agent and tells it of new records."""

    def __init__(
        self,
        folder: str,
        node: str,
        cgroup_parent: tuple[str, int] | None,
        listener: socket.socket,
        agent_pipe: int | None,
        accounts: JobAccounts,
    ) -> None:
        """Set up the event loop and the signal handlers.

        `agent_pipe` is a pipe that closes when the agent exits. It is given only in an engine's
        allocation, where no other agent will take over.
        """
        self._agent_pipe = agent_pipe
        self._has_lost_agent = False
        self._folder = OwnFolder(folder)
        self._check_folder_at = 0.0
        self._has_lost_folder = False
        self._listener = listener
        self._poll = select.epoll()
        self._spool = SpoolWriter(self._folder)
        self._jobs = JobRunner(
            self._folder,
            node,
            cgroup_parent,
            self._spool,
            self._poll,
            agent_pipe is not None,
            accounts,
        )
        self._spawners: dict[int, Spawner] = {}
        self._agent: socket.socket | None = None
        self._commands = bytearray()
        self._unsent = b""
        self._notified: Message | None = None
        self._notify_at = inf
        self._closing = False
        self._is_workstation = False
        self._evict_at = inf
        self._now = self._last_needed = time.monotonic()
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for number in (
            signal.SIGCHLD,
            protocol.EVICT_SIGNAL,
            protocol.ON_DUTY_SIGNAL,
            *_STOP_SIGNALS,
        ):
            # The loop reads the signals from the wakeup pipe.
            signal.signal(number, lambda *_: None)
        self._poll.register(self._signals, select.EPOLLIN)
        self._poll.register(listener, select.EPOLLIN)
        if agent_pipe is not None:
            self._poll.register(agent_pipe, select.EPOLLIN)

    def run(self) -> None:
        jobs = self._jobs
        while not self._is_done():
            self._handle(self._wait())
            now = self._now
            if now >= jobs.memory_guard.due_at and jobs.running:
                jobs.memory_guard.check(now)
            if now >= self._check_folder_at:
                self._check_folder()
            if now >= self._evict_at:
                self._evict_at = inf
                jobs.evict(now)
            if now >= jobs.poll_at:
                # Reap first, so that a job that has just exited keeps its own result.
                jobs.reap(now)
                jobs.poll_processes(now)
            if now >= jobs.workers.due_at:
                jobs.workers.do_what_is_due(now)
            if jobs.queued or jobs.shortage:
                jobs.start_what_fits(now, time.time())
            jobs.pipes.do_deferred_work(now)
            self._spool.flush()
            self._notify()
        jobs.poll_processes(self._now)
        with suppress(OSError):
            os.close(self._folder.create(protocol.CLOSED_FILE))
        self._listener.close()
        if self._has_lost_agent:
            # The agent has died, and its directory was created only for this node, so delete it.
            import shutil

            shutil.rmtree(os.path.dirname(os.path.dirname(self._folder.path)), ignore_errors=True)

    def _check_folder(self) -> None:
        """Shut down if the node's folder has been deleted.

        Without the folder, no agent can reach the keeper to stop its jobs or read their results.
        """
        self._check_folder_at = self._now + CHECK_SECONDS
        if self._folder.is_deleted():
            self._has_lost_folder, self._check_folder_at = True, inf
            self._shut_down()

    def _is_done(self) -> bool:
        jobs = self._jobs
        if jobs.running or jobs.queued or (self._agent and not self._closing):
            self._last_needed = self._now
            return False
        unneeded = self._closing or self._now - self._last_needed > _ABANDONED_SECONDS
        has_unwritten_records = self._spool.failure and not self._has_lost_folder
        if unneeded and jobs.workers.without_call:
            jobs.workers.retire_idle(self._now)
            return False
        return unneeded and (self._has_lost_agent or not has_unwritten_records)

    def _wait(self) -> list[tuple[int, int]]:
        jobs = self._jobs
        due = min(jobs.poll_at, jobs.pipes.due_at, self._notify_at, self._check_folder_at)
        due = min(due, jobs.workers.due_at, self._evict_at)
        if jobs.running:
            due = min(due, jobs.memory_guard.due_at)
        if self._spool.failure or jobs.shortage or self._unsent or not self._agent:
            due = min(due, self._now + _RETRY_SECONDS)
        timeout = None if due == inf else max(0.0, due - time.monotonic())
        if self._spool.failure:
            # The spool cannot be written, so leave output in the pipes. Jobs then block, and no
            # output is lost.
            controls = select.poll()
            controls.register(self._signals, select.POLLIN)
            controls.register(self._listener, select.POLLIN)
            if self._agent:
                controls.register(self._agent, select.POLLIN)
            if self._agent_pipe:
                controls.register(self._agent_pipe, select.POLLIN)
            events = controls.poll(1000 * (timeout or 0))
        else:
            events = self._poll.poll(timeout)
        before, self._now = self._now, time.monotonic()
        if self._spool.failure or self._now - before > _STALL_SECONDS:
            jobs.reset_idle_timeouts(self._now)
        return events

    def _handle(self, events: list[tuple[int, int]]) -> None:
        # Handle pipes first. The other events may close a descriptor, whose number could then be
        # reused.
        controls = []
        for descriptor, mask in events:
            if capture := self._jobs.pipes.watched.get(descriptor):
                self._jobs.pipes.on_event(capture, mask, self._now)
            else:
                controls.append(descriptor)
        if not controls:
            return
        for descriptor in controls:
            if worker := self._jobs.workers.listened_to.get(descriptor):
                self._jobs.on_worker_readable(worker, self._now)
        if self._agent_pipe in controls:
            self._poll.unregister(self._agent_pipe)
            self._agent_pipe, self._has_lost_agent = None, True
            self._shut_down()
        if self._signals in controls:
            received = set(os.read(self._signals, 4096))
            if received.intersection(_STOP_SIGNALS):
                self._shut_down()
            if protocol.ON_DUTY_SIGNAL in received:
                self._postpone_eviction()
            if protocol.EVICT_SIGNAL in received:
                self._jobs.evict(self._now)
            self._jobs.reap(self._now)
        if self._agent and self._agent.fileno() in controls:
            self._read_commands(self._agent)
        if self._listener.fileno() in controls:
            self._drop_agent()
            self._agent, _ = self._listener.accept()
            self._agent.setblocking(False)
            self._poll.register(self._agent, select.EPOLLIN)

    def _postpone_eviction(self) -> None:
        self._evict_at = self._now + _UNWATCHED_SECONDS if self._is_workstation else inf

    def _shut_down(self) -> None:
        self._closing = True
        for attempt in (*self._jobs.queued, *self._jobs.running):
            self._jobs.stop(attempt, "interrupted")
        if self._is_workstation:
            self._jobs.evict(self._now)

    def _read_commands(self, agent: socket.socket) -> None:
        data = b""
        with suppress(ConnectionError):
            data = agent.recv(1 << 18)
        if not data:
            self._drop_agent()
        self._commands += data
        for kind, *arguments in protocol.unpack(self._commands):
            if kind == protocol.START:
                self._enqueue(KeeperOrder(*arguments[0]))
            elif kind == protocol.STOP:
                self._jobs.stop(*arguments)
            elif kind == protocol.PLAN:
                self._spawners[arguments[0]] = Spawner(KeeperPlan(*arguments[1]))
            elif kind == protocol.FORGET:
                self._spawners.pop(arguments[0], None)
            elif kind == protocol.RESYNC:
                self._jobs.slots.resize(*arguments[1:])
                self._resync(arguments[0])
            elif kind == protocol.CPUS:
                self._jobs.launcher.cpus.policy = CpuPolicy(*arguments[0])
            elif kind == protocol.WORKSTATION:
                self._is_workstation = arguments[0]
                self._postpone_eviction()
            elif kind == protocol.CLOSE:
                self._closing = True

    def _enqueue(self, order: KeeperOrder) -> None:
        if order.wrapper:  # It arrives as a plain tuple.
            order = order._replace(wrapper=Wrapper(*order.wrapper))
        elif order.sandbox:
            order = order._replace(sandbox=Sandbox(*order.sandbox))
        elif order.version_1_runtime:
            order = order._replace(wrapper=protocol_v1.implied_wrapper(order))
        # A keeper that is closing ignores the order. No start is recorded, so the server takes the
        # job back.
        if order.attempt not in self._jobs.running and not self._closing:
            self._jobs.queued[order.attempt] = order, self._spawners[order.step]

    def _resync(self, token: int) -> None:
        jobs = self._jobs
        # Release queued jobs, because the new link may bring different plans or less capacity.
        for attempt in list(jobs.queued):
            jobs.stop(attempt, None)
        self._spawners.clear()
        self._spool.add((protocol.HOLDING, token, list(jobs.running)))
        jobs.freed_a_slot = True

    def _drop_agent(self) -> None:
        if self._agent:
            self._poll.unregister(self._agent)
            self._agent.close()
            # The keeper may have slept for a long time while the agent was connected.
            self._last_needed = self._now
        self._agent, self._notified, self._notify_at, self._unsent = None, None, inf, b""
        self._commands.clear()

    def _notify(self) -> None:
        jobs = self._jobs
        notice = (self._spool.position, self._spool.failure or jobs.shortage)
        running_low = jobs.freed_a_slot and len(jobs.queued) <= len(jobs.running)
        jobs.freed_a_slot = False
        if not self._agent:
            return
        if notice != self._notified and not self._unsent:
            self._notify_at = min(self._notify_at, self._now + _REPORT_DELAY_SECONDS)
            if running_low or self._now >= self._notify_at:
                self._unsent, self._notified = protocol.pack([notice]), notice
        if self._unsent or notice == self._notified:
            self._notify_at = inf
        if self._unsent:
            with suppress(BlockingIOError, ConnectionError):  # A frozen agent must not stall jobs.
                self._unsent = self._unsent[self._agent.send(self._unsent) :]


def _wait_until_placed() -> None:
    """Wait while the agent moves this process to its cgroup. It then closes our standard input."""
    os.read(0, 1)
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)


def _hide_descriptors_from_jobs() -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with suppress(OSError):  # One of them was the listing itself.
                os.set_inheritable(descriptor, False)


def main() -> None:
    folder, listener = sys.argv[1], socket.socket(fileno=int(sys.argv[2]))
    _hide_descriptors_from_jobs()
    _wait_until_placed()
    # Fork, so that the agent does not have to reap the keeper and the keeper can outlive it.
    if os.fork():
        os._exit(0)
    with open(os.path.join(folder, "node.json")) as file:
        identity = json.load(file)
    linux.become_subreaper()
    parent = identity["cgroup_parent"]
    agent_pipe = int(sys.argv[3]) if sys.argv[3:] else None
    accounts = JobAccounts(are_required=identity.get("runs_as_submitter", False))
    keeper = Keeper(
        folder, identity["id"], parent and tuple(parent), listener, agent_pipe, accounts
    )
    with suppress(OSError), open(os.path.join(folder, protocol.PID_FILE), "w") as file:
        file.write(str(os.getpid()))
    keeper.run()
