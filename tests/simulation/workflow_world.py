"""The seeded world with random workflows in it, and a user who retries, omits and moves work.

The workflows have conditions, returns, temporary outputs, resources for each job and late scatters.

python -m tests.simulation.workflow_world FIRST [LAST]
"""

from copy import deepcopy
from functools import partial
from hashlib import sha256
from random import Random

from surefoot.protocol import link
from surefoot.protocol.projects import ProjectChange
from surefoot.protocol.states import Action
from surefoot.protocol.views import Move
from surefoot.server.auth.permissions import Permissions
from surefoot.server.batches import made_tables
from surefoot.server.batches.move import move
from surefoot.server.caller import OWNER
from surefoot.server.maintenance import temporary_sweep
from surefoot.server.maintenance.gc_sweep import settle_tombstones
from surefoot.server.routes.projects import change_project
from surefoot.spec.files import File
from tests.simulation.workflow_oracle import WorkflowOracle
from tests.simulation.world import World, main
from tests.support.random_workflows import memory_mb, random_steps, work, written

_UNFINISHED, _UNSUCCESSFUL = ("waiting", "ready", "running"), ("failed", "skipped", "cancelled")
_PROJECTS = ("default", "other")
_COMMANDS = {
    Action.CANCEL: (1, _UNFINISHED),
    Action.OMIT: (3, (*_UNFINISHED, *_UNSUCCESSFUL)),
    Action.RETRY: (3, _UNSUCCESSFUL),
    Action.REDO: (5, ("succeeded", "omitted")),
}
"""The weight of each command, and the states of the jobs that it is aimed at."""


class Background:
    """Stands in for the server's tasks that read made sheets and drop temporary outputs.

    They post the real decisions, but take a while over each, and die with their server.
    """

    def __init__(self, world):
        self._world = world
        self._tables = []
        self._sweep = None
        self._may_have_files = True

    @property
    def is_idle(self):
        return not (self._sweep or self._may_have_files)

    def on_committed(self, effects, _state):
        self._tables += effects.tables_to_read
        self._may_have_files |= bool(effects.has_released_files or effects.ended_batches)

    def on_reloaded(self):
        self._tables.clear()

    def tick(self):
        world = self._world
        while self._tables and world.chance.random() < 0.3:
            wanted = self._tables.pop(world.chance.randrange(len(self._tables)))
            data = world.objects.get(wanted.file.digest)
            rows = data and made_tables.parse_table(wanted.spec, wanted.file, data.encode())
            world.post(partial(made_tables.on_read, wanted, rows))
        if self._may_have_files and not self._sweep:
            self._sweep, self._may_have_files = self._drop(), False
        if self._sweep and world.chance.random() < 0.5 and next(self._sweep, None) is None:
            self._sweep = None

    def _drop(self):
        world = self._world
        if due := sorted(set(world.ledger.reader.temporary_files.due(1000))):
            unused = yield from self._commit(partial(temporary_sweep.write_tombstones, due, ()))
            for digest in unused or ():
                world.objects.pop(digest, None)
                world.oracle.trace.append(("dropped", digest))
            if unused:
                yield from self._commit(partial(temporary_sweep.finish, unused))

    def _commit(self, decide):
        """Return the answer, or None if the round failed. The sweep is then tried again."""
        world, answers = self._world, []
        rounds = world.rounds
        world.request(lambda tx: answers.append(decide(tx)))
        while world.rounds == rounds:
            yield True
        self._may_have_files |= rounds in world.failed_rounds
        return None if rounds in world.failed_rounds else answers[0]


class WorkflowWorld(World):
    job_seconds = (0.1, 0.1, 0.1, 0.1, 1, 1, 1, 1, 4, 4, 15, 40)
    faulty_seconds = 100

    def __init__(self, seed):
        super().__init__(seed)
        self.oracle = WorkflowOracle(self)
        self.objects = {}
        self.workflows = {}
        self.failed_rounds = set()
        self._steps = random_steps(self.chance, self.chance.randint(4, 7), noise=0.25)
        self._staged, self._results = {}, {}
        self._retried_in = None
        self._moves = Random(seed)
        # A move takes results out of the cache that later batches use, so half the seeds have none.
        self._has_moves = seed % 2 == 0

    def steps_of(self, request):
        """Each submission is the last one with an edit, so that some of its jobs are cached."""
        self._steps = self.workflows[f"/p{request}"] = deepcopy(self._steps)
        self.chance.choice(self._steps).salt += 1
        return {name: keys | {"retries": 1} for name, keys in written(self._steps).items()}

    def listeners(self):
        self.request(settle_tombstones)
        self._background = Background(self)
        return [self._background]

    def post(self, decide):
        self._commits.queue.post(decide)

    def lacking(self, files):
        return [file for file in files if file.digest and file.digest not in self.objects]

    def stage(self, manifest):
        inputs = {file.path: self.objects.get(file.digest) for file in manifest.inputs}
        self._staged[manifest.attempt] = inputs
        return self.lacking(manifest.inputs)

    def execute(self, order):
        assert not order.refusal, order.refusal
        words = [word.decode() for word in order.argv]
        end = words.index("--")
        kind, salt, digits, output, sample, is_noisy, memory, *returns = words[2:end]
        if memory != "0":
            wanted = memory_mb(returns, int(order.variables[b"SUREFOOT_ATTEMPT"]))
            assert int(memory) == order.memory_bytes >> 20 == wanted, "a job got the wrong memory"
        contents = [self._staged[order.attempt][path] for path in words[end + 1 :]]
        noise = str(order.attempt) if is_noisy == "1" else ""
        self._results[order.attempt] = work(
            kind, int(salt), int(digits), output, sample, returns, contents, noise
        )

    def returns_of(self, attempt):
        return {"n": self._results[attempt].returned}

    def files_of(self, manifest, outputs):
        made = self._results[manifest.attempt].files if outputs else {}
        files = [File(each.path, mode=0o755) for each in outputs if made and each.path[-1] == "/"]
        for path, text in made.items():
            files.append(File(path, sha256(text.encode()).hexdigest(), len(text)))
            self.objects[files[-1].digest] = text
        return files

    def publish(self, order):
        outcomes = []
        for each in order.publications:
            if damaged := [file for file in self.lacking(each.files) if not each.may_lack(file)]:
                outcomes.append(link.PublicationResult(each.id, damaged=damaged))
            else:
                self.oracle.on_publish(each)
        return outcomes

    def _disturb(self):
        super()._disturb()
        if self._commits and self._acknowledged and self.chance.randrange(10) == 0:
            self._interfere(self.chance.choice(self._acknowledged[-2:]))
        if self._has_moves and self._commits and self._acknowledged and self._moves.random() < 0.03:
            self._move(self._moves.choice(self._acknowledged), self._moves.choice(_PROJECTS))

    def _move(self, batch, project):
        def decide(tx):
            change_project(tx, project, ProjectChange())
            move(tx, batch, Move(project), Permissions(tx.ledger, OWNER), None)

        self.request(decide)

    def _interfere(self, batch):
        """Aim a command at a job that it applies to, or sometimes at that job's step or batch."""
        (action,) = self.chance.choices([*_COMMANDS], [weight for weight, _ in _COMMANDS.values()])
        if jobs := self.oracle.jobs_in(batch, _COMMANDS[action][1]):
            step, number = self.chance.choice(jobs)
            parts = [f"/{step}/{number}"] * 6 + [f"/{step}"] + [""] * 4 * (action is Action.RETRY)
            self._steer(batch, action, self.chance.choice(parts))

    def _steer(self, batch, action, part):
        self.oracle.on_command(batch, action, part)
        super()._steer(batch, action, part)

    def _tick(self):
        rounds = self.rounds
        super()._tick()
        if self.rounds > rounds and not self.was_committed:
            self.failed_rounds.add(rounds)
        if self._commits and not self._commits.view.health.needs_reload:
            self._background.tick()

    def _is_quiet(self):
        """Once everything has ended, one retry without faults must make every batch succeed."""
        if not (super()._is_quiet() and self._background.is_idle):
            return False
        if self._retried_in is not None:
            return self.rounds > self._retried_in
        self.database.next_fault, self.database.reads_until_failure = None, 0
        self._retried_in = self.rounds
        for batch in self.oracle.batches():
            self._steer(batch, Action.RETRY, "")
        return False


if __name__ == "__main__":
    main(WorkflowWorld)
