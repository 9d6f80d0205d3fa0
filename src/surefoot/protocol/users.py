"""API types for users and their Unix accounts."""

import msgspec


class UserChange(msgspec.Struct, forbid_unknown_fields=True):
    """A request to give a user a Unix account. A null takes the account away."""

    account: str | None


class UserView(msgspec.Struct):
    """A user, and the Unix account under which the user's jobs run."""

    name: str
    account: str | None


class AccountCheck(msgspec.Struct):
    """Whether the caller lacks a Unix account that a submission would need."""

    refusal: str | None
    """The message with which the submission would be refused, if it would be."""
