"""Cut the power again and again while users work, and stop at the first broken promise.

The moments that matter last a few milliseconds, and a cut at a random time seldom hits one. So most
cuts follow an event that can be seen from outside, or come just before one of Surefoot's syncs.
"""

import random
import time
from collections import Counter
from contextlib import closing
from enum import StrEnum
from typing import NamedTuple

from tests.chaos.power import oracle
from tests.chaos.power.machines import Machines
from tests.chaos.power.users import User
from tests.chaos.power.workflow import LARGE_BYTES, MIB, SIZES_BYTES, digest_of

_TIMEOUT_SECONDS = 100
_POLL_SECONDS = 0.003
_SECONDS_BETWEEN_LOOKS = 0.1
# The images are sparse, so room that is not used costs nothing.
_DISK_BYTES, _DISK_BYTES_PER_CUT = 2048 * MIB, 128 * MIB


class Moment(StrEnum):
    BATCH_SHOWN = "as `wait` returns"
    ACKNOWLEDGED = "as a submission is acknowledged"
    STORE_SYNC = "just before a sync in the store"
    JOB_SHOWN = "as a job is shown as succeeded"
    PROJECT_SYNC = "just before a sync in a project"
    PUBLISHING = "as a project's directories change"
    AGENT_SYNC = "just before a sync on the agent's disk"
    RANDOM = "at a random time"


_SYNCED_PATHS = {
    Moment.STORE_SYNC: "/head/mount/files/home/store/",
    Moment.PROJECT_SYNC: "/head/mount/files/work/",
    Moment.AGENT_SYNC: "/agent/mount/files/",
}


class Outcome(NamedTuple):
    cuts: dict[str, int]
    batches: int
    own_files: int
    torn_objects: int
    """Objects that a cut left with the wrong bytes. That is allowed, if none is ever used."""
    problems: list[str]


class _BrokenPromise(Exception):
    pass


def run(root, file_system, has_agent, count, seed, moments=tuple(Moment), unsynced=""):
    """Deal `count` cuts, taking `moments` in turn.

    To see whether the checks can fail, give `unsynced` a pattern of paths whose syncs are skipped.
    """
    moments = [each for each in moments if has_agent or each is not Moment.AGENT_SYNC]
    size_bytes = _DISK_BYTES + count * _DISK_BYTES_PER_CUT
    with closing(Machines(root, file_system, size_bytes, has_agent, unsynced)) as machines:
        trial, problems = _Trial(root, machines, random.Random(seed)), []
        try:
            for number in range(count):
                trial.cut(moments[number % len(moments)])
            trial.finish()
        except _BrokenPromise as broken:
            problems = list(broken.args)
    batches = sum(len(user.submissions) for user in trial.users)
    own_files = sum(len(user.own_files) for user in trial.users)
    return Outcome(dict(trial.cuts), batches, own_files, len(trial.torn_objects), problems)


class _Trial:
    """One thread plays all the users, so none of them has a file open when the power goes."""

    def __init__(self, root, machines, chance):
        self.cuts, self.torn_objects = Counter(), set()
        self._machines, self._sf, self._chance = machines, machines.sf, chance
        self._diary = root / "cuts.log"
        self._look_at = 0.0
        self._whole_objects = set()
        self._checked = set()
        self.users = [
            User(name, self._sf, root / "by-hand", sizes_bytes, bool(machines.agent), chance)
            for name, sizes_bytes in (("ann", SIZES_BYTES), ("bob", (*SIZES_BYTES, LARGE_BYTES)))
        ]

    def cut(self, moment):
        self._wait_for(moment)
        machines = self._machines
        disks = [machines.head]
        if moment is Moment.AGENT_SYNC:
            disks = [machines.agent]
        elif machines.agent and self._chance.random() < 0.5:
            disks.append(machines.agent)
        journal_is_written = self._chance.random() < 0.5
        machines.save_server_log()
        for disk in disks:
            disk.cut_power(journal_is_written)
        self.cuts[moment] += 1
        names = " and ".join("head" if disk is machines.head else "agent" for disk in disks)
        self._note(f"cut {names} {moment}; journal written: {journal_is_written}")

        if machines.head in disks:
            for user in self.users:
                user.read_answer(was_cut=True)
        for disk in disks:
            disk.power_on()
        if machines.head in disks:
            self._count_torn_objects()
            for user in self.users:
                self._require(oracle.after_boot(user, self._sf.home), user)
        machines.start_services(disks)
        self._require(machines.problems())

    def finish(self):
        """With no more cuts, all must end, and all that was cached must come back whole."""
        self._work_until_idle()
        for user in self.users:
            user.plan_restoring()
        self._work_until_idle()
        for user in self.users:
            for submission in user.submissions:
                self._require(oracle.of_ledger(submission, self._sf.client), user)
        submitted = sorted(each.batch for user in self.users for each in user.submissions)
        recorded = sorted(each.address for each in self._sf.client.batches(len(submitted) + 1))
        if submitted != recorded:
            self._require([f"the users were given batches {submitted}, but there are {recorded}"])
        if self._machines.head.file_system == "xfs":
            for user in self.users:
                self._require(oracle.of_reflinks(user, self._sf.home), user)
        self._require(self._sf.client.audit().problems)
        self._machines.save_server_log()
        self._require(self._machines.problems())

    def _wait_for(self, moment):
        # A batch syncs and publishes many files, and the first is not the only one to hit.
        number = self._chance.randint(1, 16)
        if moment in _SYNCED_PATHS:
            with self._machines.pausing_sync(_SYNCED_PATHS[moment], number) as reply:
                self._work_until(moment, reply.exists)
        elif moment is Moment.PUBLISHING:
            states = set()

            def has_changed_enough():
                states.add(self._times_of_project_folders())
                return len(states) > 1 + number // 4

            self._work_until(moment, has_changed_enough)
        elif moment is Moment.RANDOM:
            cut_at = time.monotonic() + self._chance.uniform(0, 1.5)
            self._work_until(moment, lambda: time.monotonic() >= cut_at)
        else:
            self._work_until(moment)

    def _work_until(self, moment, condition=lambda: False):
        for _ in self._polls(f"nothing happened for a cut {moment}"):
            self._let_users_act(may_plan=True)
            if condition() or moment in self._read_answers():
                return

    def _work_until_idle(self):
        for _ in self._polls("a batch never ended"):
            self._let_users_act(may_plan=False)
            if all(user.is_idle and user.latest.key in self._checked for user in self.users):
                return
            self._read_answers()

    def _polls(self, complaint):
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            yield
            time.sleep(_POLL_SECONDS)
        live = [self._sf("why", each.address).out for each in self._sf.client.batches(0)]
        self._require([complaint, *live, *self._machines.problems()])

    def _let_users_act(self, may_plan):
        for user in self.users:
            if user.submissions and user.is_idle and user.latest.key not in self._checked:
                if not self._sf.client.server().running:
                    self._sf("status", user.latest.batch, code=None)  # This starts the server.
                self._require(oracle.after_batch(user, self._sf.client), user)
                self._checked.add(user.latest.key)
            if user.is_idle and may_plan:
                user.plan_next_run()
                self._note(f"{user.name} runs {user.latest.key} with seed {user.latest.seed}")
            user.start_command()

    def _read_answers(self):
        """Return the moments that users have just seen."""
        moments = set()
        is_time_to_look = time.monotonic() >= self._look_at
        if is_time_to_look:
            self._look_at = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        for user in self.users:
            if user.read_answer():
                moments.add(Moment.BATCH_SHOWN if user.is_idle else Moment.ACKNOWLEDGED)
            elif is_time_to_look and user.latest.batch and not user.is_idle:
                if self._chance.random() < 0.1:
                    user.add_file_during_run()
                if user.look_at_jobs():
                    moments.add(Moment.JOB_SHOWN)
            self._require(user.complaints, user)
        return moments

    def _times_of_project_folders(self):
        folders = [user.project / name for user in self.users for name in (".", "stamped")]
        return tuple(folder.stat().st_mtime_ns for folder in folders if folder.exists())

    def _count_torn_objects(self):
        for path in set(self._sf.home.glob("store/objects/*/[!.]*")) - self._whole_objects:
            is_whole = digest_of(path) == path.name
            (self._whole_objects if is_whole else self.torn_objects).add(path)

    def _require(self, problems, user=None):
        if found := [f"{user.name}: {each}" if user else each for each in problems]:
            raise _BrokenPromise(*found)

    def _note(self, text):
        with self._diary.open("a") as file:
            print(f"{time.time():.3f} {time.strftime('%T')} {text}", file=file)
