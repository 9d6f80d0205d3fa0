"""Act on jobs of any number of batches: show a preview, and then change only what it counted.

The preview travels in the confirmation form, so the server keeps nothing between the two pages.
"""

import asyncio
import base64
import re
import time
import zlib
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict
from starlette.datastructures import ImmutableMultiDict
from starlette.responses import RedirectResponse, Response

from surefoot.errors import BadInput, TooLarge
from surefoot.protocol import codec
from surefoot.protocol.retries import InputCheck, RetryPreview
from surefoot.protocol.selection import (
    ACTIONS_WITH_SELECTORS,
    ActionPreview,
    BatchPreview,
    SelectionQuery,
    verb_of,
)
from surefoot.protocol.states import DONE_IN_WORDS, UNSUCCESSFUL, Action
from surefoot.protocol.views import Steered
from surefoot.server.http.internal_client import Refused
from surefoot.spec.text import quoted
from surefoot.web.dashboard.pages.queue_filters import QueueFilters
from surefoot.web.dashboard.request_context import RequestContext, form_of, new_idempotency_key
from surefoot.web.dashboard.sign_in import safe_redirect_path
from surefoot.web.next_steps import without_command

_QUEUE = "/ui/queue"
_FORM_BYTES = 1 << 20
_PACKED_PREVIEW_BYTES = 900 << 10
_PREVIEW_BYTES = 8 << 20
_ROWS_SHOWN = 500
_BATCHES_WITH_INPUTS_CHECKED = 10
_Fields = ImmutableMultiDict[str, str]


class _Outcome(NamedTuple):
    """What happened to one batch. Either `done` or `refusal` is set."""

    batch: BatchPreview
    done: Steered | None = None
    refusal: str | None = None

    def warnings(self) -> list[str]:
        given = [*self.batch.warnings, *self.done.warnings] if self.done else []
        return [*dict.fromkeys(map(without_command, given))]


async def confirm(context: RequestContext) -> Response:
    """Preview an `action` on some `address` fields, or on `all` that the Queue's filters match."""
    fields = await _fields(context)
    if not fields:  # A browser that had to sign in again comes back without its form.
        return RedirectResponse(_QUEUE, 303)
    action = _action(fields)
    query = _selectors(action, fields)
    preview = await context.api.get(f"selection/{action}", ActionPreview, **asdict(query))
    steps = [(batch, step) for batch in preview.batches for step in batch.steps if step.jobs]
    warnings = [without_command(each) for batch in preview.batches for each in batch.warnings]
    return context.page(
        "queue_confirm",
        0,
        action=action,
        verb=verb_of(action),
        preview=preview,
        changed=preview.jobs_by_user(),
        skipped=preview.skipped_by_user(),
        steps=steps[:_ROWS_SHOWN],
        steps_left_out=len(steps[_ROWS_SHOWN:]),
        warnings=warnings[:_ROWS_SHOWN],
        inputs=await _inputs_of(context, preview.batches) if action is Action.RETRY else {},
        retried_states=query.state.split(",") if query.state and action is Action.RETRY else [],
        addresses=fields.getlist("address"),
        packed=_packed(preview.in_order_for(action)),
        key=new_idempotency_key(),
        back=_way_back(fields.get("back") or context.request.headers.get("referer", "")),
    )


async def _inputs_of(
    context: RequestContext, batches: list[BatchPreview]
) -> dict[int, InputCheck] | None:
    """Check whether the inputs of each batch have changed. Return None if there are too many."""
    if len(batches) > _BATCHES_WITH_INPUTS_CHECKED:
        return None
    checks = (context.api.get(f"retry-preview/{batch.id}", RetryPreview) for batch in batches)
    found = await asyncio.gather(*checks)
    return {batch.id: each.inputs for batch, each in zip(batches, found, strict=True)}


async def act(context: RequestContext) -> Response:
    """Apply a confirmed action. One batch that refuses does not keep the others from changing."""
    fields = await _fields(context)
    action, outcomes = _action(fields), []
    for batch in _unpacked(fields.get("preview", "")):
        try:
            # With the key, a second click or a reload reports the first outcome and does nothing.
            done = await context.api.post(
                f"selection/{action}/{batch.id}", Steered, batch, fields.get("key", "")
            )
            outcomes.append(_Outcome(batch, done))
        except Refused as refusal:
            outcomes.append(_Outcome(batch, refusal=without_command(str(refusal))))
    outcomes.sort(key=lambda each: (each.refusal is None, each.batch.id))
    changes = [each.done.changed for each in outcomes if each.done and each.done.changed]
    return context.page(
        "queue_outcome",
        0,
        done_in_words=DONE_IN_WORDS[action],
        jobs=sum(changes),
        batches=len(changes),
        refused=sum(each.refusal is not None for each in outcomes),
        outcomes=outcomes[:_ROWS_SHOWN],
        left_out=len(outcomes[_ROWS_SHOWN:]),
        back=_way_back(fields.get("back", "")),
    )


async def _fields(context: RequestContext) -> _Fields:
    if context.request.method != "POST":
        return context.request.query_params
    form = await form_of(context.request, _FORM_BYTES)
    return ImmutableMultiDict([(name, str(value)) for name, value in form.multi_items()])


def _action(fields: _Fields) -> Action:
    if (action := fields.get("action", "")) not in ACTIONS_WITH_SELECTORS:
        known = ", ".join(ACTIONS_WITH_SELECTORS)
        raise BadInput(f"{quoted(action)} is not a valid action. Use one of {known}.")
    return Action(action)


def _selectors(action: Action, fields: _Fields) -> SelectionQuery:
    if "all" in fields:
        return msgspec.convert(dict(fields), QueueFilters).to_change(action, time.time())
    if not (addresses := ",".join(fields.getlist("address"))):
        raise BadInput("nothing is selected. Go back, and select at least one batch or job.")
    if action is not Action.RETRY:
        return SelectionQuery(addresses=addresses)
    # Without states, a retry would also take the jobs that fail after the preview.
    return SelectionQuery(addresses=addresses, state=fields.get("state") or ",".join(UNSUCCESSFUL))


def _way_back(link: str) -> str:
    """Return the path and query of a link to a list in the dashboard, or else the Queue page."""
    path = re.sub(r"^https?://[^/]*", "", link)
    return _QUEUE if path.startswith(f"{_QUEUE}/") else safe_redirect_path(path, _QUEUE)


def _packed(batches: list[BatchPreview]) -> str:
    encoded = codec.encode(batches)
    if len(encoded) <= _PREVIEW_BYTES:
        packed = base64.urlsafe_b64encode(zlib.compress(encoded, 1)).decode()
        if len(packed) <= _PACKED_PREVIEW_BYTES:
            return packed
    raise TooLarge(
        "these jobs are in too many batches, or are too scattered, to confirm on one page. Go "
        "back, and narrow the filters or select fewer batches. Nothing was changed."
    )


def _unpacked(packed: str) -> list[BatchPreview]:
    try:
        encoded = zlib.decompressobj().decompress(base64.urlsafe_b64decode(packed), _PREVIEW_BYTES)
        return codec.decode(encoded, list[BatchPreview])
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise BadInput("the form does not contain a preview, so nothing was changed.") from None
