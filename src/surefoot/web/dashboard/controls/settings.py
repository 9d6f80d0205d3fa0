"""Handle the buttons with which an explanation changes a step's settings, such as its memory."""

from starlette.responses import RedirectResponse, Response

from surefoot.protocol.addresses import parse_address
from surefoot.protocol.views import Steer, Steered
from surefoot.web.dashboard.request_context import RequestContext, form_of

_PREFIX = "setting."


async def change(context: RequestContext) -> Response:
    form = await form_of(context.request)
    settings = {
        name.removeprefix(_PREFIX): str(value).strip()
        for name, value in form.items()
        if name.startswith(_PREFIX)
    }
    if job := str(form.get("job", "")):
        parse_address(job)
    done = await context.api.post(f"set/{context.path_param('address')}", Steered, Steer(settings))
    if job:
        # The browser sends the same form to the job's own Retry button, with all of its checks.
        return RedirectResponse(f"/ui/b/{job}", 307)
    changes = " and ".join(f"{name} to {value}" for name, value in settings.items())
    address = done.status.address
    return context.redirect(f"/ui/b/{address}", f"You set {changes} for {address}.")
