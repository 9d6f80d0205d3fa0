"""Handle the dashboard's buttons. The API decides whether the user is allowed to act."""

from starlette.datastructures import FormData
from starlette.responses import Response

from surefoot.errors import BadInput
from surefoot.protocol.overviews import Overview
from surefoot.protocol.pools import PoolView
from surefoot.protocol.states import DONE_IN_WORDS, Action
from surefoot.protocol.views import NodeView, Steer, Steered
from surefoot.spec.text import counted, quoted
from surefoot.web.dashboard.controls import retries
from surefoot.web.dashboard.request_context import RequestContext, form_of


async def _action(context: RequestContext, *known: str) -> tuple[str, FormData]:
    form = await form_of(context.request)
    if (action := str(form.get("action"))) not in known:
        raise BadInput(f"{quoted(action)} is not a valid action. Use one of {', '.join(known)}.")
    return action, form


async def jobs(context: RequestContext) -> Response:
    action, form = await _action(context, *Action)
    if action == Action.RETRY:
        return await retries.pressed(context, form)
    if action == Action.SET:
        return await _set_priority(context, str(form.get("priority", "")).strip())
    done = await context.api.post(f"{action}/{context.path_param('address')}", Steered, Steer())
    path = f"/ui/b/{done.status.address}"
    if not done.changed:
        return context.redirect(path, f"There was nothing to {action}.")
    outcome = f"{DONE_IN_WORDS[Action(action)].capitalize()} {counted(done.changed, 'job')}."
    state = done.status.shown_state if action == Action.PAUSE else ""
    return context.redirect(path, outcome, done.warnings, state)


async def _set_priority(context: RequestContext, typed: str) -> Response:
    """Set the typed priority. An empty box, as when the steps' priorities differ, sets nothing."""
    overview = await context.api.get(f"overview/{context.path_param('address')}", Overview)
    address = overview.summary.status.address
    if not typed or {str(step.priority) for step in overview.steps} == {typed}:
        return context.redirect(f"/ui/b/{address}", "No priority was changed.")
    await context.api.post(f"set/{address}", Steered, Steer({"priority": typed}))
    which = " of every step" if len(overview.steps) > 1 else ""
    return context.redirect(f"/ui/b/{address}", f"Changed the priority{which} to {typed}.")


async def node(context: RequestContext) -> Response:
    action, _ = await _action(context, "drain", "resume")
    view = await context.api.post(f"nodes/{context.path_param('node')}/{action}", NodeView)
    outcome = f"Node {view.id} is {view.state}."
    return context.redirect(f"/ui/nodes/{view.id}", outcome, state=view.state)


async def pool(context: RequestContext) -> Response:
    await _action(context, "resume")
    pools = await context.api.get("pools", list[PoolView])
    view = await context.api.post(f"pools/{context.path_param('pool')}/resume", PoolView)
    before = next((each for each in pools if each.name == view.name), view)
    outcome = f"Pool {view.name} is {view.state}."
    if before.state == view.state and before.failed_starts:
        outcome = f"Pool {view.name} has forgotten its failed starts."
    elif before.state == view.state and before.is_measured:
        outcome = f"Pool {view.name} will measure its next node."
    return context.redirect(f"/ui/pools/{view.name}", outcome, state=view.state)
