"""Decide where a run of a form publishes, so that no run replaces another member's outputs."""

from typing import NamedTuple

from surefoot.protocol.workflows import OutputPlace


class EarlierRun(NamedTuple):
    """The last run that published to the place that a workflow names."""

    is_same_user: bool
    has_same_values: bool
    is_live: bool


def preferred_place(is_for_all_users: bool, is_users_own_form: bool) -> OutputPlace:
    """A user's own form is one that the user registered, or one in the user's personal project.

    Such a form publishes where `surefoot run` would, because its user expects the outputs there.
    """
    if is_for_all_users or is_users_own_form:
        return OutputPlace.SHARED
    return OutputPlace.SHARED_IF_CHOSEN


def is_held_by_another_run(earlier: EarlierRun | None) -> bool:
    """Return whether a different run is still publishing to the place that a workflow names.

    This is the only reason why a form from an earlier release publishes anywhere else.
    """
    if earlier is None or not earlier.is_live:
        return False
    return not (earlier.is_same_user and earlier.has_same_values)


def must_use_own_folder(earlier: EarlierRun | None, has_used_own_folder: bool) -> bool:
    """Return whether a run must keep out of the place that its workflow names."""
    if has_used_own_folder:
        return True  # The same values always lead to the same results, and never to a stale copy.
    if earlier is None:
        return False
    return not earlier.is_same_user or is_held_by_another_run(earlier)
