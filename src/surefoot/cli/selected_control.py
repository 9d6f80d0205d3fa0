"""Act on the jobs that selectors match: show them, ask if they are others' work, and then act."""

import sys

from surefoot.cli import display, selectors
from surefoot.client.api import Client
from surefoot.client.selection import Selection
from surefoot.errors import BadInput, Forbidden
from surefoot.protocol.selection import ActionPreview, BatchPreview, SelectionQuery, verb_of
from surefoot.protocol.states import DONE_IN_WORDS, Action
from surefoot.spec.text import counted, printable, shortened

_USERS_NAMED = 20


def control_selected(
    action: Action, query: SelectionQuery, dry_run: bool, yes: bool, as_json: bool
) -> None:
    selection = Selection(Client(), query)
    preview = selection.preview(action)
    if preview.left_out:
        display.note(preview.left_out)
    if not preview.batches:
        display.note(
            f"nothing to {verb_of(action)}: {_candidates(action, query)} matches "
            f"{selectors.no_match_in_words(query)}"
        )
    elif dry_run:
        _print_preview(action, preview, as_json)
    else:
        if query.has_selectors:
            _confirm(action, preview, yes)
        _act(action, selection, preview.batches, as_json)


def _candidates(action: Action, query: SelectionQuery) -> str:
    if action is Action.RETRY and (query.state or query.cause):
        return "no job"
    if action is Action.RETRY:
        return "no failed job" if query.has_selectors else "no failed, cancelled or skipped job"
    return {
        Action.CANCEL: "no unfinished job",
        Action.REQUEUE: "no running job",
        Action.PAUSE: "no running step",
        Action.RESUME: "no paused step",
    }[action]


def _summary(action: Action, preview: ActionPreview) -> tuple[str, bool]:
    """Say how much work the action affects, and whose. Also return whether any is others' work."""
    by_user = preview.jobs_by_user() + preview.skipped_by_user()
    others = [(user, n) for user, n in by_user.most_common() if user != preview.caller]
    changed = sum(batch.jobs for batch in preview.batches)
    text = (
        f"{verb_of(action)} {counted(changed, 'job')} in {counted(len(preview.batches), 'batch')}"
    )
    if skipped := by_user.total() - changed:
        depend = "depends" if skipped == 1 else "depend"
        them = "it" if changed == 1 else "them"
        text += f", and skip {counted(skipped, 'job')} that {depend} on {them}"
    if not others:
        return text, False
    shares = [f"{printable(user)}: {count:,}" for user, count in others[:_USERS_NAMED]]
    if len(others) > _USERS_NAMED:
        shares.append(f"and {counted(len(others) - _USERS_NAMED, 'more user')}")
    theirs = sum(count for _, count in others)
    return f"{text}. Other users own {theirs:,} of them ({', '.join(shares)})", True


def _print_preview(action: Action, preview: ActionPreview, as_json: bool) -> None:
    batches = sorted(preview.batches, key=lambda batch: batch.id)
    rows = (
        (
            f"{batch.id}/{step.name}",
            shortened(printable(batch.name), 30),
            printable(batch.project),
            printable(step.user),
            f"{step.jobs:,}",
            " ".join(step.examples) + (" ..." if step.jobs > len(step.examples) else ""),
        )
        for batch in batches
        for step in batch.steps
        if step.jobs
    )
    headers = ("STEP", "NAME", "PROJECT", "USER", "JOBS", "WHICH")
    display.print_listing(batches, as_json, headers, rows)
    if not as_json:
        print(f"This would {_summary(action, preview)[0]}. Nothing was changed.", flush=True)
    for batch in batches:
        for warning in batch.warnings:
            display.note(warning)


def _confirm(action: Action, preview: ActionPreview, yes: bool) -> None:
    summary, has_others = _summary(action, preview)
    if not has_others:
        return
    if yes:
        display.note(f"this will {summary}.")
    elif not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise BadInput(
            f"this would {summary}. Nothing was changed. Add --dry-run to see the jobs, or --yes "
            "to go ahead."
        )
    else:
        print(f"This will {summary}. Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
        answer = ""
        try:
            answer = sys.stdin.readline()
        finally:
            if not answer.endswith("\n"):  # Ctrl-C and Ctrl-D leave the cursor on the question.
                print(file=sys.stderr)
        if answer.strip().lower() not in ("y", "yes"):
            raise BadInput("nothing was changed.")


def _act(action: Action, selection: Selection, batches: list[BatchPreview], as_json: bool) -> None:
    """Act on each batch. One batch that refuses does not keep the others from being changed."""
    exit_status = 0
    for batch in batches:
        try:
            result = selection.act(action, batch)
        except (BadInput, Forbidden) as refusal:
            display.note(f"batch {batch.id} was not changed: {refusal}")
            exit_status = refusal.exit_status
            continue
        result.warnings = [*dict.fromkeys(result.warnings + batch.warnings)]
        for warning in result.warnings:
            display.note(warning)
        if as_json:
            display.print_json(result)
            continue
        status, done = result.status, f"{DONE_IN_WORDS[action]} {counted(result.changed, 'job')}"
        print(
            f"{done}; {status.address} is {status.shown_state}: {display.tally(status)}", flush=True
        )
    if exit_status:
        sys.exit(exit_status)
