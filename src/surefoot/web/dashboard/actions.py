"""Handle the dashboard's buttons. The API decides whether the user is allowed to act."""

from starlette.responses import Response

from surefoot.errors import BadInput
from surefoot.protocol.files import InputsPage
from surefoot.protocol.pools import PoolView
from surefoot.protocol.states import DONE_IN_WORDS, Action
from surefoot.protocol.views import NodeView, Steer, Steered
from surefoot.spec.text import counted, quoted
from surefoot.web.dashboard.request_context import RequestContext, form_of


async def _action(context: RequestContext, *known: str) -> tuple[str, str]:
    form = await form_of(context.request)
    if (action := str(form.get("action"))) not in known:
        raise BadInput(f"{quoted(action)} is not a valid action. Use one of {', '.join(known)}.")
    return action, str(form.get("priority", ""))


async def jobs(context: RequestContext) -> Response:
    action, priority = await _action(context, *Action)
    steer = Steer({"priority": priority} if action == Action.SET else {})
    done = await context.api.post(f"{action}/{context.path_param('address')}", Steered, steer)
    notice_text = f"{DONE_IN_WORDS[Action(action)].capitalize()} {counted(done.changed, 'job')}."
    if done.changed and action in (Action.RETRY, Action.REDO):
        notice_text = "\n".join(
            [notice_text, *map(_sentence, done.warnings), *await _about_inputs(context, done)]
        )
    path = f"/ui/b/{done.status.address}"
    if not done.changed:
        return context.redirect(path, f"There was nothing to {action}.")
    state = done.status.shown_state if action == Action.PAUSE else ""
    return context.redirect(path, notice_text, state)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


async def _about_inputs(context: RequestContext, done: Steered) -> list[str]:
    """Return a notice about which version of their inputs the jobs will read.

    The server does not read users' files, so it cannot tell whether the inputs have changed.
    """
    page = await context.api.get(f"inputs/{done.status.address}", InputsPage)
    if not page.inputs:
        return []
    if any(each.is_read_in_project for each in page.inputs):
        return [
            "A step with no outputs reads the current files in the project directory. Other steps "
            "read their inputs as they were at submission."
        ]
    return [
        "The jobs read their inputs as they were at submission. To use inputs that have changed "
        "since, submit the work again."
    ]


async def node(context: RequestContext) -> Response:
    action, _ = await _action(context, "drain", "resume")
    view = await context.api.post(f"nodes/{context.path_param('node')}/{action}", NodeView)
    return context.redirect(f"/ui/nodes/{view.id}", f"Node {view.id} is {view.state}.", view.state)


async def pool(context: RequestContext) -> Response:
    await _action(context, "resume")
    view = await context.api.post(f"pools/{context.path_param('pool')}/resume", PoolView)
    return context.redirect(
        f"/ui/pools/{view.name}", f"Pool {view.name} is {view.state}.", view.state
    )
