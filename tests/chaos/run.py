"""Run a mixed workload on real processes under faults and power cuts, and check it from outside."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

from surefoot.client.api import Client
from surefoot.errors import Unavailable
from tests.chaos.call_oracle import CallOracle, read_processes
from tests.chaos.faults import Faults
from tests.chaos.oracle import Oracle, read_record
from tests.chaos.power import cuts
from tests.chaos.site import Site
from tests.chaos.workload import Users
from tests.support.disks import FILE_SYSTEMS
from tests.support.harness import until

LEDGERS = ("sqlite", "postgresql")
_SECONDS_TO_SETTLE = 120
_SECONDS_FOR_ORPHANS = 20


class Outcome(NamedTuple):
    faults: dict[str, int]
    batches: int
    executions: dict[str, list]
    problems: list[str]


def run(root, ledger, count, seed):
    chance = random.Random(seed)
    with closing(Site(root, ledger)) as site, closing(Users(site, random.Random(seed))) as users:
        faults, strike_at, kill_at = Faults(site, chance), 0.0, 0.0
        while faults.done.total() < count:
            faults.tend()
            if time.monotonic() >= strike_at:
                faults.strike()
                strike_at = time.monotonic() + chance.expovariate(1 / 0.6)
            if time.monotonic() >= kill_at:
                pause = chance.expovariate(1 / 0.4) if faults.kill_a_worker() else 0.15
                kill_at = time.monotonic() + pause
            time.sleep(0.02)

        def settles(condition):
            deadline = time.monotonic() + _SECONDS_TO_SETTLE
            while time.monotonic() < deadline:
                faults.tend(heal_all=True)
                with suppress(Unavailable):
                    if condition():
                        return True
                time.sleep(0.05)
            return False

        with patch.dict(os.environ, site.user_env, clear=True):
            client = Client()
        problems = []
        if not settles(lambda: users.have_tried_everything() and users.are_done()):
            live = client.batches(0)
            problems += [f"it never ended: {client.why(each.address)}" for each in live]
            if not live:
                problems.append("a command never ended")
        elif not settles(lambda: client.nodes(False) and not _left_running(site)):
            problems += [f"{each} was left running" for each in _left_running(site)]
        executions = read_record(root / "record")
        processes = read_processes(root / "processes")
        calls = CallOracle(client, processes, faults.killed_workers, faults.full_disks)
        oracle = Oracle(client, executions, faults.killed_keepers, faults.silence.lost_at, calls)
        problems += [*oracle.problems(users.acknowledged), *faults.surprises, *users.complaints]
        problems += [
            f"{s.log} has a traceback" for s in site.services if "Traceback" in s.log.read_text()
        ]
        problems += _outliving_their_keepers(site)
        done = faults.done + Counter(kill.kind for kill in faults.killed_workers)
        return Outcome(dict(done), len(users.acknowledged), executions, problems)


def _left_running(site):
    """Only the idle workers of a keeper that is alive may stay."""
    idle = [worker.process for worker in site.workers() if not worker.is_busy]
    return [process for process in site.job_processes() if process not in idle]


def _outliving_their_keepers(site):
    """Kill every keeper, when no agent or server is left to clean up after it."""
    for service in site.services:
        service.stop(signal.SIGKILL)
    site.kill_keepers()
    with suppress(AssertionError):
        until(lambda: not site.job_processes(), _SECONDS_FOR_ORPHANS)
    return [f"{each} outlived its keeper" for each in site.job_processes()]


def _report_faults(root, ledger, arguments):
    faults, batches, executions, problems = run(root, ledger, arguments.faults, arguments.seed)
    _print_counts(faults)
    runs = sum(map(len, executions.values()))
    print(f"  {batches} batches; {len(executions)} jobs ran, {runs} times in all")
    print(f"  {sum('/work.' in job for job in executions)} of those jobs were function calls")
    return problems


def _report_cuts(root, file_system, has_agent, arguments):
    outcome = cuts.run(root, file_system, has_agent, arguments.cuts, arguments.seed)
    _print_counts({f"power cut {moment}": count for moment, count in outcome.cuts.items()})
    print(
        f"  {outcome.batches} batches; users wrote {outcome.own_files} files among the outputs; "
        f"the cuts left {outcome.torn_objects} torn objects"
    )
    return outcome.problems


def _print_counts(counts):
    print(*(f"  {count:>5} x {kind}" for kind, count in sorted(counts.items())), sep="\n")


def _parts(arguments):
    """List the name of each part of the run, and the function that runs it in a directory."""
    for ledger in LEDGERS:
        if arguments.faults and arguments.ledger in (None, ledger):
            yield ledger, partial(_report_faults, ledger=ledger)
    for file_system, has_agent in product(FILE_SYSTEMS, (False, True)):
        if arguments.cuts and arguments.file_system in (None, file_system):
            name = f"{file_system}, with an agent" if has_agent else f"{file_system}, one machine"
            yield name, partial(_report_cuts, file_system=file_system, has_agent=has_agent)


def main():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=...", description=__doc__)
    parser.add_argument("--faults", type=int, default=500, help="on each ledger; 0 for none")
    parser.add_argument("--ledger", choices=LEDGERS, help="deal faults on this one only")
    parser.add_argument(
        "--cuts", type=int, default=24, help="on each file system, with and without an agent"
    )
    parser.add_argument("--file-system", choices=FILE_SYSTEMS, help="cut power on this one only")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    for name, report in _parts(arguments):
        root = Path(tempfile.mkdtemp(prefix="surefoot-chaos-"))
        print(f"{name}, seed {arguments.seed}, in {root}", flush=True)
        try:
            problems = report(root, arguments=arguments)
        except pytest.skip.Exception as lacking:
            shutil.rmtree(root)
            sys.exit(f"This part cannot run: it {lacking.msg}")
        if problems:
            sys.exit("\n".join([*problems, f"{len(problems)} problems. The logs are in {root}"]))
        shutil.rmtree(root)


if __name__ == "__main__":
    main()
