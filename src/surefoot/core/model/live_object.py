"""The base class of the objects in the live state."""

import msgspec


class LiveObject(msgspec.Struct, eq=False):
    """A mutable object that is compared and hashed by identity.

    This class is a `Struct`, because defining many dataclasses slows the server's start. `Job` and
    `Attempt` are dataclasses instead, because their fields are set many times for each job, and
    setting a field is slower on a `Struct`.
    """

    def __repr__(self) -> str:
        """Leave out the fields, because they lead to almost every other object in the state."""
        return object.__repr__(self)
