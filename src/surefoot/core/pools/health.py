"""Track what resources a pool's nodes really have, and whether the nodes work.

Failures are counted in waves: a failure counts only if its node was launched after the previous
failure was counted. So twenty bad machines among a hundred that were launched together are one
failure, but five bad launches one after another are five.
"""

from surefoot.core.model.nodes import NO_TIME_LIMIT
from surefoot.core.model.pools import Launch, Pool, Seen, Stage
from surefoot.core.model.state import State
from surefoot.protocol.resources import Resources
from surefoot.protocol.states import NodeState, PoolState, Reason
from surefoot.spec.text import counted

_PROVEN_AFTER_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 600.0
_TRUSTED_SECONDS = 1800.0
_AVOID_HOST_SECONDS = 3600.0
# An agent that has sent its final message needs time to clear its scratch space. It then exits by
# itself.
_OWN_EXIT_SECONDS = 3.0
_LAST_WORDS = (Reason.SHUT_DOWN, Reason.KEEPER_DIED, Reason.START_STEP_FAILED)


def advance_to(state: State, launch: Launch, stage: Stage) -> None:
    if launch.stage < stage:
        launch.stage = stage
        state.changes.launches[launch] = None


def on_linked(state: State, launch: Launch, age_seconds: float) -> None:
    advance_to(state, launch, Stage.JOINED)
    if lifetime := launch.pool.spec.node.lifetime_seconds:
        launch.own_end = state.now + lifetime - age_seconds
    launch.needed_at = state.now
    launch.pool.has_news |= launch.engine_end is None
    on_time_passed(state, launch)


def on_time_passed(state: State, launch: Launch) -> None:
    node, shape, ends_at = launch.node, launch.pool.spec.node, launch.ends_at
    if ends_at is None:
        # The time limit is not known yet, so no job with a timeout is sure to fit.
        node.seconds_left = 0.0
    elif ends_at < NO_TIME_LIMIT:
        drain = shape.drain_before(shape.lifetime_seconds or launch.limit_seconds)
        node.seconds_left = ends_at - drain - state.now
    else:
        node.seconds_left = NO_TIME_LIMIT
    launch.had_time |= node.seconds_left > 0
    if node.state is not NodeState.READY or node.reason or node.seconds_left < 0:
        return
    if launch.ready_at is None:
        launch.ready_at = state.now
    if not launch.is_measured and launch.engine_end is not None:
        _measure(state, launch, launch.ready_at)
    if state.now - launch.ready_at > _PROVEN_AFTER_SECONDS:
        on_proven(state, launch)


def _measure(state: State, launch: Launch, ready_at: float) -> None:
    launch.is_measured = True
    node, pool, before = launch.node, launch.pool, launch.pool.seen
    if launch.revision != pool.revision:
        return
    seconds = min(NO_TIME_LIMIT, node.seconds_left + state.now - ready_at)
    seen = Seen(node.capacity, node.traits.runtimes, seconds, ready_at - launch.made_at)
    if before:
        seen = Seen(
            Resources(*map(max, before.capacity.amounts(), seen.capacity.amounts())),
            tuple(dict.fromkeys(before.runtimes + seen.runtimes)),
            max(before.seconds_for_jobs, seconds),
            (before.start_seconds + seen.start_seconds) / 2,
        )
    pool.seen = seen
    state.changes.pools[pool] = None


def let_measures_age(state: State, pool: Pool) -> None:
    """Forget a pool's measurements once it has had no nodes for a while.

    Otherwise one unusual node could rule out the pool for ever.
    """
    if pool.launches:
        pool.occupied_at = state.now
    elif pool.seen and state.now - pool.occupied_at > _TRUSTED_SECONDS:
        pool.forget_measures()
        state.changes.pools[pool] = None


def on_proven(state: State, launch: Launch) -> None:
    pool = launch.pool
    if launch.stage is not Stage.PROVEN and pool.failures and launch.revision == pool.revision:
        if pool.state is PoolState.PAUSED:
            state.record_pool(pool, "resumed", f"node {launch.node.id} started successfully")
        pool.failures = pool.failed_up_to = 0
        pool.retry_at = 0.0
        state.changes.pools[pool] = None
    advance_to(state, launch, Stage.PROVEN)


def on_ended(state: State, launch: Launch, reason: Reason) -> None:
    node, pool = launch.node, launch.pool
    pool.has_news = True
    launch.stop_at = state.now + _OWN_EXIT_SECONDS * (reason in _LAST_WORDS)
    if launch.retiring and reason is Reason.SHUT_DOWN:
        return
    launch.owes_account = reason is not Reason.START_STEP_FAILED
    is_preempted = launch.stage is Stage.JOINED and pool.spec.move_after is not None
    state.record_pool(pool, node.state, f"node {node.id}: {node.evidence}")
    if launch.stage is not Stage.PROVEN and not is_preempted and not launch.retiring:
        on_failed(state, launch, node.evidence)


def on_out_of_time(state: State, launch: Launch) -> None:
    if launch.stage is Stage.JOINED and not launch.had_time:
        cause = (
            "the node was already close to its time limit when it finished starting. Give the "
            "pool's nodes a longer lifetime"
        )
        on_failed(state, launch, cause)


def on_failed(state: State, launch: Launch, cause: str | None) -> None:
    pool, node = launch.pool, launch.node
    if launch.host and node.reason not in (None, Reason.SHUT_DOWN):
        pool.avoided_until[launch.host] = state.now + _AVOID_HOST_SECONDS
    if launch.revision != pool.revision or pool.state is not PoolState.ACTIVE:
        return
    pool.cause, pool.failed_node = cause, node.id
    state.changes.pools[pool] = None
    if launch.number > pool.failed_up_to:
        pool.failures += 1
        pool.failed_up_to = pool.launched
        # An engine's refusal comes at once, so the pauses must grow faster. Otherwise a brief
        # outage would use up the few tries that are allowed.
        growth = 4 if node.reason is Reason.LAUNCH_FAILED else 2
        pause = growth ** min(pool.failures, 20) / 2
        pool.retry_at = state.now + min(_LONGEST_PAUSE_SECONDS, pause)
        if pool.failures >= pool.spec.scale.max_failed_starts:
            failures = counted(pool.failures, "failed start")
            state.record_pool(pool, PoolState.PAUSED, f"after {failures} in a row: {pool.cause}")
