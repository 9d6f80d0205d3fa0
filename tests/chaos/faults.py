"""Each fault is a context manager: it does harm on entering, and stops doing it on leaving."""

import os
import re
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.chaos.site import AGENTS, LOST_AFTER_SECONDS, Silence

_SECONDS_TO_REFUSE = 10  # A server that has met the fault may take this long to end, under load.


class Kill(NamedTuple):
    """When a worker was killed."""

    at: float
    node: str
    process: tuple[int, int]
    """The worker's pid namespace, and its pid there. A sandboxed worker knows no other pid."""
    kind: str


def _as_it_sees_itself(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    innermost_pid = re.search(r"NSpid:.*\s(\d+)$", status, re.MULTILINE)[1]
    return os.stat(f"/proc/{pid}/ns/pid").st_ino, int(innermost_pid)


@contextmanager
def _killed(service):
    service.is_held_down = True
    service.stop(signal.SIGKILL)
    yield
    service.is_held_down = False


@contextmanager
def _frozen(pid):
    _send(pid, signal.SIGSTOP)
    yield
    _send(pid, signal.SIGCONT)


def _send(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)


@contextmanager
def _cut(cables, is_silent):
    for cable in cables:
        cable.cut()
        if not is_silent:
            cable.reset()
    yield
    for cable in cables:
        cable.mend()


@contextmanager
def _full(site, disk, periods):
    periods.append(period := [disk, time.time(), inf])
    site.fill(disk)
    yield
    site.empty(disk)
    period[2] = time.time()


@contextmanager
def _crashed(postgres):
    postgres.crash()
    yield
    postgres.start()


class Faults:
    """Up to three last at once, each on a target of its own. One in forty outlasts every timer."""

    def __init__(self, site, chance):
        self.done = Counter()
        self.killed_keepers = set()
        self.killed_workers, self.full_disks = [], []
        self.silence = Silence(site)
        self.surprises = []
        self._site, self._chance = site, chance
        self._active = {}
        self._may_refuse_until = 0.0
        self._diary = site.root / "faults.log"

    @contextmanager
    def _keeper_killed(self, node, pid):
        self.killed_keepers.add(node)
        _send(pid, signal.SIGKILL)
        yield

    def _possible(self):
        """List the weight, the kind, the target and the fault."""
        site = self._site
        for role, services in (("server", site.servers), ("agent", site.agents)):
            for name, service in services.items():
                if service.process:
                    yield 3 / len(services), f"{role} killed", name, partial(_killed, service)
                    freeze = partial(_frozen, service.process.pid)
                    yield 2 / len(services), f"{role} frozen", name, freeze
        for node, pid in (keepers := site.keepers()).items():
            yield 2 / len(keepers), "keeper killed", node, partial(self._keeper_killed, node, pid)
            yield 2 / len(keepers), "keeper frozen", node, partial(_frozen, pid)
        for name in AGENTS:
            yield (
                0.4,
                "link cut in silence",
                f"{name}'s link",
                partial(_cut, site.cables[name], True),
            )
            yield 1, "link reset", f"{name}'s link", partial(_cut, site.cables[name], False)
        for disk in site.disks:
            yield 1, "disk filled", f"disk of {disk}", partial(_full, site, disk, self.full_disks)
        if site.postgres:
            yield 1, "database restarted", "database", partial(_crashed, site.postgres)

    def strike(self):
        free = [each for each in self._possible() if each[2] not in self._active]
        if len(self._active) < 3:
            ((_, kind, target, fault),) = self._chance.choices(free, [each[0] for each in free])
            is_long = self._chance.random() < 1 / 40
            seconds = 1.5 * LOST_AFTER_SECONDS if is_long else self._chance.uniform(0.05, 1.5)
            self._note(f"{kind}: {target}, for {seconds:.1f}s")
            (stack := ExitStack()).enter_context(fault())
            self._active[target] = time.monotonic() + seconds, stack
            self.done[kind] += 1

    def kill_a_worker(self):
        """Kill a busy one and an idle one in turn. Return False if there is none to kill."""
        is_busy = len(self.killed_workers) % 2 == 0
        # Of each role, take the newest. An older one may belong to a batch that has ended.
        workers = sorted(self._site.workers(), key=lambda each: each.process.create_time())
        if not (by_role := {each.role: each for each in workers if each.is_busy == is_busy}):
            return False
        worker = self._chance.choice(list(by_role.values()))
        try:
            process = _as_it_sees_itself(worker.process.pid)
        except OSError:  # It has just exited.
            return False
        kind = f"{'busy' if worker.is_busy else 'idle'} {worker.role} killed"
        self._note(f"{kind}: {worker.process.pid} on {worker.node}")
        self.killed_workers.append(Kill(time.time(), worker.node, process, kind))
        with suppress(psutil.Error):
            worker.process.kill()
        return True

    def tend(self, heal_all=False):
        site, now = self._site, time.monotonic()
        if any(target.startswith(("disk", "database")) for target in self._active):
            self._may_refuse_until = now + _SECONDS_TO_REFUSE
        for target in [t for t, (end, _) in self._active.items() if heal_all or now >= end]:
            self._active.pop(target)[1].close()
        for service in site.services:
            # With no disk or no database, it may refuse to start, and must then say why.
            if (code := service.keep_up()) is not None:
                self._note(f"{service.name} exited with {code}")
                if code != 3 or now > self._may_refuse_until:
                    said = service.log.read_text()[-2000:]
                    self.surprises.append(f"{service.name} exited by itself, with {code}: {said}")
        is_deaf = "database" in self._active or site.servers.keys() <= self._active.keys()
        self.silence.look(can_listen=not is_deaf)

    def _note(self, text):
        with self._diary.open("a") as file:
            print(f"{time.time():.3f} {time.strftime('%T')} {text}", file=file)
