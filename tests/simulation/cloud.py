"""An engine in the simulation, and the server's rounds with it. What they decide is real."""

from functools import partial

from surefoot.core.model.pools import LaunchStage
from surefoot.core.pools import launches
from surefoot.protocol import link
from surefoot.protocol.pools import Allocation, StepReport
from surefoot.protocol.states import Reason
from tests.simulation.machine import Machine

LIMIT_SECONDS = 400


class LaunchedMachine(Machine):
    """One allocation. It waits in a queue, starts up, and has a single keeper."""

    def __init__(self, world, node):
        self.node = node
        super().__init__(world, node)
        self.keeper.node, chance = node, world.chance
        self.state, self.is_stopped = "queued", False
        self.listed_at = world.now + chance.choice([0, 0, 0, 8])
        self.starts_at = world.now + chance.choice([0.5, 2, 20])
        fates = ["works"] * 5 + ["fails a step", "is mute", "is a black hole"]
        self.fate = chance.choice(fates) if world.has_faults else "works"
        self.keeper.fails_everything = self.fate == "is a black hole"
        self.is_ill = self._said_ill = False

    def _hear(self, message):
        if isinstance(message, link.NodeRemoved):
            self.die()
        else:
            super()._hear(message)

    def die(self):
        self.keeper.die()
        self._disconnect()
        self.state, self.attempt_io = "ended", None

    def tick(self):
        world = self._world
        if self.state == "queued" and world.now >= self.starts_at:
            self.state = "running"
        if self.state != "running":
            return
        if world.now > self.starts_at + LIMIT_SECONDS:
            self.die()
        elif self.fate == "fails a step":
            report = StepReport(
                number=1, step="s", verdict="failed", succeeded=False, is_fatal=True
            )
            world.on_launch(self.node, partial(launches.on_step, report=report))
            self.die()
        elif self.fate != "is mute":
            super().tick()

    def _dial(self):
        self._said_ill = None
        if self._world.has_given_up(self.node):
            self.die()
        else:
            super()._dial()

    def _speak(self):
        if self.is_ill != self._said_ill:
            self._said_ill = self.is_ill
            self.wire.up.put(link.Health(Reason.CHECK_FAILED if self.is_ill else None, "ill"))
        super()._speak()


class Cloud:
    def __init__(self, world):
        self.machines = {}
        self.down_until = 0.0
        self._world = world
        self._rounds = {}

    def listing(self, pool):
        now = self._world.now
        return {
            node: Allocation(node, m.state, seconds_left=m.starts_at + LIMIT_SECONDS - now)
            for node, m in self.machines.items()
            if node.startswith(pool.prefix) and not m.is_stopped and now >= m.listed_at
        }

    def forget_rounds(self):
        self._rounds.clear()

    def tick(self, view):
        """A round stops wherever the server does, and goes on only once it has committed."""
        for name in view.state.pools:
            if name not in self._rounds:
                self._rounds[name] = self._round(view, name)
            if next(self._rounds[name], "over") == "over":
                del self._rounds[name]

    def _round(self, view, name):
        world = self._world

        def decide(decision):
            outcome = []
            world.request(lambda tx: outcome.append(decision(tx.state, tx.state.pools[name])))
            yield
            return outcome[0] if outcome and world.was_committed else None

        def on_node(node, decision):
            return decide(
                lambda s, pool: node in pool.launches and decision(s, pool.launches[node])
            )

        for _ in range(world.chance.choice([1, 4, 12])):
            yield
        trouble = "it is down" if world.now < self.down_until else None
        yield from decide(partial(launches.on_engine_error, error=trouble))
        if trouble:
            return
        listed = self.listing(view.state.pools[name])
        wanted = launches.nodes_to_diagnose(view.state, view.state.pools[name], listed)
        accounts = dict.fromkeys(wanted, "its last words")
        for each in (
            yield from decide(partial(launches.on_listed, listed=listed, diagnoses=accounts))
        ) or ():
            world.oracle.on_stopped(machine := self.machines[each.node])
            machine.die()
            machine.is_stopped = True
        owed = [e.node.id for e in view.state.pools[name].live() if e.stage is LaunchStage.RECORDED]
        for node in owed:
            if (yield from on_node(node, launches.on_requesting)):
                yield
                answer = self._launch(node)
                yield
                yield from on_node(node, answer)

    def _launch(self, node):
        world = self._world
        fates = ["done"] * 4 + ["refused", "refused, and done", "unsure", "unsure, and done"]
        fate = world.chance.choice(fates) if world.has_faults else "done"
        if fate.endswith("done"):
            world.oracle.on_launched(node)
            self.machines[node] = LaunchedMachine(world, node)
        if fate.startswith("refused"):
            return partial(launches.on_refused, detail=fate)
        return partial(launches.on_answer, detail=fate, is_sure=fate == "done")
