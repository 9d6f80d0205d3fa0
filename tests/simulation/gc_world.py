"""The seeded world with a store, prices and a budget in it, and a slow `gc` that is always at work.

python -m tests.simulation.gc_world FIRST [LAST]
"""

import json
import types
from hashlib import sha256
from math import inf

from surefoot.core.costs import budgets
from surefoot.protocol import link
from surefoot.protocol.projects import Budget, ProjectChange
from surefoot.server.maintenance import gc_plan, gc_sweep
from surefoot.server.routes.projects import change_project
from surefoot.spec.files import File
from tests.simulation.oracle import Oracle
from tests.simulation.world import World, main

OF_BATCHES = (
    "batch submission step step_spec edge input output result cache_entry job_files published "
    "first_jobs step_error span job job_action attempt history note reference tombstone"
)
_MADE_FOR_LIVE_BATCHES = """
    SELECT files FROM batch JOIN step ON step.batch = batch.id
      JOIN job_files ON job_files.step = step.id JOIN result ON result.id = job_files.result
     WHERE batch.ended_at IS NULL AND stands
"""


class Store:
    """All of a `Store` that `gc` uses. It has files, and no logs or directories."""

    bucket = None

    def __init__(self):
        self.objects = {}
        self.object_store = self
        self.logs = self.local = types.SimpleNamespace(
            inventory=list, leftovers=list, symlinks=types.SimpleNamespace(notes=list)
        )

    def other_ledgers(self, ledger):
        return []

    def inventory(self):
        return [(digest, 10, at) for digest, at in sorted(self.objects.items())]

    def remove(self, digests):
        for digest in digests:
            self.objects.pop(digest, None)


class GcOracle(Oracle):
    def __init__(self, world):
        super().__init__(world)
        self._charged = {}
        self._may_lack = set()
        self._newest, self._was_spent = 0, False

    def on_start(self, attempt, job):
        self.trace.append(("start", attempt, job))

    def on_kill(self, attempt, reason):
        self.trace.append(("kill", attempt, reason))

    def check(self, state):
        self.audit(state)
        self._check_store()
        self._check_money(state)

    def _check_store(self):
        """A cache hit may find that the bytes had been condemned already, and nothing else may."""
        buried = {row[0] for row in self._rows("SELECT digest FROM tombstone")}
        needed = set()
        for (files,) in self._rows(_MADE_FOR_LIVE_BATCHES):
            for _, digest, *_ in json.loads(files):
                needed.add(digest)
                assert digest in self._world.store.objects or digest in buried, (
                    "a result was accepted without its bytes"
                )
        newly = buried - self._may_lack
        assert not newly & needed & self._world.needed_before, "gc took what a live batch needs"
        self._may_lack, self._world.needed_before = buried, needed

    def _check_money(self, state):
        rows = self._rows("SELECT id, cost_millionths, reason FROM attempt")
        self._charged.update((id_, (cost, bool(reason))) for id_, cost, reason in rows)
        cost, count = map(sum, zip((0, 0), *self._charged.values(), strict=True))
        totals = "SELECT total(cost_millionths), total(count) FROM usage WHERE project <> ''"
        assert tuple(self._rows(totals)[0]) == (cost, count), "usage is not the attempts' sum"
        ((budget,),) = self._rows("SELECT budget FROM project") or [[None]]
        is_spent = bool(budget) and cost >= json.loads(budget)["millionths"]
        newest = max(self._charged, default=0)
        assert not (is_spent and self._was_spent and newest > self._newest), "a budget was passed"
        self._newest, self._was_spent = newest, is_spent
        if is_spent:
            self.trace.append(("spent", cost))

    def check_the_end(self, acknowledged):
        left = [t for t in OF_BATCHES.split() if self._rows(f"SELECT 1 FROM {t}")]
        assert (left, self._world.store.objects) == ([], {}), "something has no end of life"


class Stopped(Exception):
    pass


@types.coroutine
def _a_tick():
    yield


class GcWorld(World):
    steps = {  # noqa: RUF012
        "make": {"run": "x", "each": {"range": "1-3"}, "outputs": ["a/{i}"], "retries": 1},
        "gather": {"run": "x", "inputs": ["a/*"], "outputs": ["all"]},
    }

    def __init__(self, seed):
        super().__init__(seed)
        self.oracle, self.store = GcOracle(self), Store()
        self.needed_before = set()
        self._sweep = None
        self._is_clean = False
        with self.ledger.transaction() as writer:
            writer.settings.save("id", b"only")

    def version_of(self, request):
        return str(self.chance.randrange(3))

    def files_of(self, manifest, outputs):
        """The same path always gets the same bytes, so the store often has them already."""
        files = [File(each.path, sha256(each.path.encode()).hexdigest()) for each in outputs]
        for file in files:
            self.store.objects.setdefault(file.digest, self.time())
        return files

    def stage(self, manifest):
        return self.lacking(manifest.inputs)

    def lacking(self, files):
        return [file for file in files if file.digest not in self.store.objects]

    def publish(self, order):
        outcomes = (
            link.PublicationResult(
                p.id, damaged=[f for f in self.lacking(p.files) if not p.may_lack(f)]
            )
            for p in order.publications
        )
        return [each for each in outcomes if each.damaged]

    def _disturb(self):
        super()._disturb()
        if self._commits and self.chance.randrange(50) == 0:
            self._submit()
        if self._commits and self.chance.randrange(60) == 0:
            self._set_terms(self.chance.choice([200, 2000, 10**9, 10**9]))

    def _set_terms(self, millionths):
        def decide(tx):
            budgets.set_price(tx.state, "p", self.chance.choice([360_000, 1_000_001]))
            change = ProjectChange(budget=Budget(millionths, "total"))
            change_project(tx, "default", change)

        self.request(decide)

    def _tick(self):
        super()._tick()
        if self._commits is None:
            self._sweep = self._sweep and self._sweep.close()
            return
        if (
            not self.has_faults
            and self._commits.view.state.project("default").budget_state == "spent"
        ):
            self._set_terms(10**9)
        self._sweep = self._sweep or self._collect()
        try:
            self._sweep.send(None)
        except (StopIteration, Stopped):
            self._sweep = None

    async def _collect(self):
        await self.commit(gc_sweep.settle_tombstones)
        state, chance = self._commits.view.state, self.chance
        policy = gc_plan.Policy(
            chance.choice([0, 30, 1e9]), 0, chance.choice([0, 20, inf]), chance.random() < 0.3
        )
        if is_last := not self.has_faults and super()._is_quiet():
            self._wall_offset += 86400
            policy = gc_plan.Policy(0, 0)
        moment = gc_plan.Moment(self.time(), state.last_id, ())
        plan = gc_plan.plan(self.store, policy, moment, self.ledger.reader)
        done = await gc_sweep.GcSweep(self, self.store, plan).run(policy)
        self.oracle.trace.append(("gc", done.batches, done.files))
        self._is_clean = is_last

    async def _dawdle(self):
        for _ in range(self.chance.choice([0, 0, 2, 12]) * self.has_faults):
            await _a_tick()

    async def commit(self, decide):
        await self._dawdle()
        answers = []
        self.request(lambda tx: answers.append(decide(tx)))
        rounds = self.rounds
        while self.rounds == rounds:
            await _a_tick()
        if not self.was_committed:
            raise Stopped
        return answers[0]

    async def read(self, ask):
        return ask(self.ledger.reader)

    async def work(self, do):
        await self._dawdle()
        return do()

    def _is_quiet(self):
        return self._is_clean


if __name__ == "__main__":
    main(GcWorld)
