"""Handle the dashboard's buttons. The API decides whether the user is allowed to act."""

from starlette.responses import Response

from surefoot.errors import BadInput
from surefoot.protocol.files import InputsPage
from surefoot.protocol.pools import PoolView
from surefoot.protocol.states import DONE_IN_WORDS, Action
from surefoot.protocol.views import NodeView, Steer, Steered
from surefoot.spec.text import counted, quoted
from surefoot.web.dashboard.request_context import RequestContext, form_of


async def _action(visit: RequestContext, *known: str) -> tuple[str, str]:
    form = await form_of(visit.request)
    if (action := str(form.get("action"))) not in known:
        raise BadInput(f"{quoted(action)} is not one of {', '.join(known)}.")
    return action, str(form.get("priority", ""))


async def jobs(visit: RequestContext) -> Response:
    action, priority = await _action(visit, *Action)
    steer = Steer({"priority": priority} if action == Action.SET else {})
    done = await visit.api.post(f"{action}/{visit.part('address')}", Steered, steer)
    said = f"{DONE_IN_WORDS[Action(action)].capitalize()} {counted(done.changed, 'job')}."
    if done.changed and action in (Action.RETRY, Action.REDO):
        said = " ".join([said, *map(_sentence, done.warnings), *await _about_inputs(visit, done)])
    path = f"/ui/b/{done.status.address}"
    return visit.then(path, said if done.changed else f"There was nothing to {action}.")


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


async def _about_inputs(visit: RequestContext, done: Steered) -> list[str]:
    """Return a notice about which version of their inputs the jobs will read.

    The server does not read users' files, so it cannot tell whether the inputs have changed.
    """
    page = await visit.api.get(f"inputs/{done.status.address}", InputsPage)
    if not page.inputs:
        return []
    if any(each.is_read_in_project for each in page.inputs):
        return ["A step with no outputs reads the project as it is now, and other steps do not."]
    return ["They read their inputs as those were submitted. To use changed ones, submit again."]


async def node(visit: RequestContext) -> Response:
    action, _ = await _action(visit, "drain", "resume")
    view = await visit.api.post(f"nodes/{visit.part('node')}/{action}", NodeView)
    return visit.then(f"/ui/nodes/{view.id}", f"Node {view.id} is {view.state}.")


async def pool(visit: RequestContext) -> Response:
    await _action(visit, "resume")
    view = await visit.api.post(f"pools/{visit.part('pool')}/resume", PoolView)
    return visit.then(f"/ui/pools/{view.name}", f"Pool {view.name} is {view.state}.")
